/* What the command line has asked for: the options that commands share, and the processes that
 * they name. ui/cli fills it in. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "tracer/proc/process.h"
#include "ui/client/output.h"

struct command;
struct error;

/* Strings are borrowed from argv. What was not given is zero. */
struct options {
	const struct command *command;
	void *config;   /* the command's own options, as its table describes them */
	word_vec given; /* the names of the options that were given, shared or not */

	pid_vec pids; /* without repeats */
	word_vec names;
	char **launch; /* the command to run, ending with NULL */

	bool system, follow, no_follow, no_agent, trust_seccomp;
	bool workers_only;  /* the viewer has set `follow` by itself; see struct engine_options */
	unsigned trap_only; /* the choice of --engine: 0 for auto, 1 for trap */
	uint64_t duration_ns, interval_ns;

	const char *output;
	uint64_t keep; /* how many files, if `output` is a folder */
	enum format format;
	struct narrowing narrowing;
	bool lines, tree, ascii, help;
};

bool options_given(const struct options *options, const char *name);

static inline bool options_have_target(const struct options *options)
{
	return options->pids.count || options->names.count || options->launch || options->system;
}

/* Appends the pids in text, which are as pidof and pgrep print them, or have commas between. */
bool options_parse_pids(const char *text, pid_vec *pids, struct error *err);

/* Appends the processes of that name, or all for NULL: every user's if sonde may trace those, else
 * the user's own. Returns how many it has left out. */
size_t options_find_named(const char *name, pid_vec *pids);

/* A warning, which the caller frees, if --name leaves out another user's processes; else NULL. */
char *options_left_out(const struct options *options);

/* Appends the processes that -p and --name stand for, in that order. */
bool options_find_targets(const struct options *options, pid_vec *pids, struct error *err);
