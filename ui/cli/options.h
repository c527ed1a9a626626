/* The command line of every sonde command but D mode. To add an option, add a bit, a field, and a
 * row to the table in option_table.c. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "report/report_diff.h"
#include "sampler/sampler.h"
#include "tracer/proc/process.h"
#include "ui/client/output.h"

struct buffer;
struct error;

enum {
	EXIT_USAGE = 2
};

enum option_bit {
	OPTION_PID = 1 << 0,
	OPTION_NAME = 1 << 1,
	OPTION_COMMAND = 1 << 2, /* -- COMMAND ARG... */
	OPTION_FOLLOW = 1 << 3,
	OPTION_DURATION = 1 << 4,
	OPTION_INTERVAL = 1 << 5,
	OPTION_OUTPUT = 1 << 6,
	OPTION_FORMAT = 1 << 7,
	OPTION_JSON = 1 << 8,
	OPTION_ENGINE = 1 << 9,
	OPTION_SLOWER = 1 << 10,
	OPTION_MAX_OVERHEAD = 1 << 11,
	OPTION_ASCII = 1 << 12,
	OPTION_ALL = 1 << 13,
	OPTION_ACQUIRE = 1 << 14,
	OPTION_RELEASE = 1 << 15,
	OPTION_HZ = 1 << 16,
	OPTION_WALL = 1 << 17,
	OPTION_DIFF = 1 << 18,
	OPTION_FAIL_OVER = 1 << 19,
	OPTION_BY = 1 << 20,
	OPTION_SAMPLER = 1 << 21,
	OPTION_HELP = 1 << 22, /* which every command takes */
	OPTION_NO_AGENT = 1 << 23,
	OPTION_TRUST_SECCOMP = 1 << 24,

	OPTIONS_TARGET = OPTION_PID | OPTION_NAME | OPTION_COMMAND,
	OPTIONS_REPORT = OPTION_OUTPUT | OPTION_FORMAT | OPTION_JSON | OPTION_ASCII,
	OPTIONS_TRACE =
	        OPTIONS_TARGET | OPTIONS_REPORT | OPTION_FOLLOW | OPTION_DURATION | OPTION_INTERVAL,
};

/* Strings are borrowed from argv. What was not given is zero. */
struct options {
	const struct command *command;
	unsigned given; /* option bits */
	bool help;
	word_vec operands; /* FUNCTION... or FILE... */

	pid_vec pids; /* without repeats */
	word_vec names;
	char **launch; /* the command to run, ending with NULL */

	bool follow, trap_only, no_agent, trust_seccomp, ascii;
	uint64_t duration_ns, interval_ns, slower_ns;
	double max_overhead_percent; /* 0 is no limit */
	const char *output;
	enum format format;

	bool all; /* locks */
	word_vec acquire, release;
	uint64_t hz; /* profile */
	bool wall;
	enum sampler_method sampler;
	bool diff; /* report */
	double fail_over_percent;
	enum diff_measure measure;
};

struct command {
	const char *name;
	const char *usage;    /* what follows the name: "[OPTIONS] FUNCTION... TARGET" */
	const char *summary;  /* one line, for `sonde --help` */
	const char *details;  /* lines for its own --help, or NULL */
	const char *examples; /* lines, each indented by two spaces */
	unsigned options;     /* the bits that it accepts */
	const char *operand;  /* what its other words are: "FUNCTION", "FILE", or NULL for none */
	bool needs_operand, needs_target;
	int (*run)(const struct options *options); /* returns the exit status */
};

static inline bool command_takes(const struct command *command, enum option_bit bit)
{
	return (command->options | OPTION_HELP) & bit;
}

/* Reads the words after the command's name, which end with NULL. Failure is a usage error. Free
 * the options either way. */
bool options_parse(const struct command *command, char **words, struct options *options,
                   struct error *err);
void options_free(struct options *options);

/* Appends a command's --help. */
void options_help(const struct command *command, struct buffer *out);

/* Appends the pids in text as pidof and pgrep print them, or with commas. */
bool options_parse_pids(const char *text, pid_vec *pids, struct error *err);

/* Whether each word is a well-formed FUNCTION. Failure is a usage error. */
bool options_check_patterns(const word_vec *patterns, struct error *err);

/* Appends the processes of that name, or all for NULL: every user's if sonde may trace those, else
 * the user's own. Returns how many it has left out. */
size_t options_find_named(const char *name, pid_vec *pids);

/* A warning, which the caller frees, if --name leaves out another user's processes; else NULL. */
char *options_left_out(const struct options *options);

/* Appends the processes that -p and --name stand for, in that order. */
bool options_find_targets(const struct options *options, pid_vec *pids, struct error *err);
