/* The command line of D mode. */
#pragma once
#include "d/script.h"
#include "ui/cli/commands.h"

struct dtrace_flags {
	struct script_options script_options;
	VEC(struct script_source) sources;
	const char *program;   /* as it was invoked; $0 may be the script's name instead */
	VEC(char *) macros;    /* $0 and on */
	struct options target; /* and the other flags that D mode shares with the commands */
	bool list, verbose, only_compile, version;
	VEC(char *) command; /* the words of -c, and NULL */
	VEC(char *) owned;
};

/* Returns 0, or says what is wrong and returns the exit status. Free the flags either way. */
int dtrace_flags_parse(char **argv, struct dtrace_flags *flags);
void dtrace_flags_free(struct dtrace_flags *flags);

/* Whether a command line that starts with this word is one of D mode. */
bool dtrace_flags_begin_with(const char *word);

/* D mode's help and flags. It is not among commands(). */
extern const struct command dtrace_command;
