/* The command line of D mode. */
#pragma once
#include "script/script.h"
#include "ui/options.h"

struct dtrace_flags {
	struct script_options script_options;
	VEC(struct script_source) sources;
	VEC(char *) macros; /* $0 and on */
	struct options target;
	const char *output;
	bool list, only_compile, help, version;
	VEC(char *) command; /* the words of -c, and NULL */
	VEC(char *) owned;
};

/* Returns 0, or says what is wrong and returns the exit status. Free the flags either way. */
int dtrace_flags_parse(char **argv, struct dtrace_flags *flags);
void dtrace_flags_free(struct dtrace_flags *flags);

extern const char dtrace_help[];
