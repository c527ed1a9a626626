/* A command of sonde, such as `sonde locks`: what it accepts, and its help. It is plain data, so
 * that an analysis can declare its own. ui/cli reads the command line by it. */
#pragma once
#include "base/option.h"

struct options;

/* Groups of shared options, for command.shared. Each name is followed by a space. */
#define SHARED_REPORT "output format json "
#define SHARED_PROCESSES SHARED_REPORT "pid name "
#define SHARED_TRACE SHARED_PROCESSES "follow duration interval "
#define SHARED_STACKS "lines tree focus ignore thread "
#define SHARED_PROBES "engine trust-seccomp "

struct command {
	const char *name;
	const char *usage;    /* what follows the name: "[OPTIONS] FUNCTION... TARGET" */
	const char *summary;  /* one line, for `sonde --help` */
	const char *details;  /* lines for its own --help, or NULL */
	const char *examples; /* lines, each indented by two spaces */

	/* The names of the shared options that it takes (ui/cli/shared_options.c). With these
	 * come --ascii and --help. It is NULL for D mode, whose own table has all its flags. */
	const char *shared;
	const struct option_table *options; /* its own, or NULL */

	/* The name of the row in `options` that gets the words which are no options, or NULL. */
	const char *operands;
	bool needs_operand, needs_target;
	bool launches; /* the target may be `-- COMMAND ARG...` */

	/* Returns the exit status. It is NULL for the command of an analysis, which runs a trace
	 * with that analysis and writes its report. */
	int (*run)(const struct options *options);
};
