/* The objects of a script's targets, found before anything is traced, to compile it against. */
#pragma once
#include "analyses/script/probes.h"

struct error;
struct layout;

/* Zero it, then set `known` (but for its objects), `options` and `command`. */
struct dtrace_targets {
	struct probe_targets known;
	const struct script_options *options;
	const char *command; /* the command to launch, or NULL */

	VEC(struct layout *) layouts;
	size_t pids_read, loads_read;
};

/* For script_parse. It adds the processes that descriptions name, as in pid1234:::entry. */
struct script_target dtrace_targets_for_script(struct dtrace_targets *targets);

/* Adds the objects that are still missing: those of the processes or those that the command will
 * start with, and those of the option `loads`. Objects that cannot be predicted are found later,
 * during the trace. */
bool dtrace_targets_read(struct dtrace_targets *targets, struct error *err);

void dtrace_targets_free(struct dtrace_targets *targets);
