/* The objects of a script's targets, found before anything is traced, to compile it against. */
#pragma once
#include "daemon/script/probes.h"

struct error;
struct layout;

struct dtrace_targets {
	struct probe_targets known;
	VEC(struct layout *) layouts;
};

/* Adds the objects of the processes in known.pids. */
bool dtrace_targets_read(struct dtrace_targets *targets, struct error *err);

/* Adds those that a command will start with. What cannot be found is left for the trace to meet. */
void dtrace_targets_predict(struct dtrace_targets *targets, const char *command);

/* Adds the processes that descriptions name by number, as in pid1234:::entry. */
void dtrace_targets_from_script(struct dtrace_targets *targets, const struct script *script);

void dtrace_targets_free(struct dtrace_targets *targets);
