/* The options of a script, as -x, `#pragma D option` and setopt() name them. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct error;

#define D_VERSION(major, minor, micro) ((uint64_t)(major) << 24 | (minor) << 12 | (micro))

#define SCRIPT_FRAME_LIMIT 1024 /* of a stack */

enum buffer_policy {
	BUFFER_SWITCH,
	BUFFER_FILL,
	BUFFER_RING
};

enum syscalls_by {
	SYSCALLS_AUTO,
	SYSCALLS_JUMPS,
	SYSCALLS_STOPS
};

enum script_engine {
	SCRIPT_ENGINE_AUTO,
	SCRIPT_ENGINE_TRAP,
	SCRIPT_ENGINE_KERNEL
};

/* Sizes are bytes, and rates are periods in nanoseconds. */
struct script_options {
	bool argref, cpp, defaultargs, destructive, empty, errtags, flowindent, follow, noresolve;
	bool ustacklines, systemwide;
	/* The script is for the kernel engine, and has the kernel's types, variables and providers.
	 * It must be settled before the script is parsed. */
	bool in_kernel;
	bool pspec, quiet, rawbytes, zdefs, aggsortkey, aggsortrev;
	bool agghist, aggpack, aggzoom;
	uint64_t is_json; /* the choice of oformat */
	uint64_t aggsortkeypos, aggsortpos;
	uint64_t aggsize, bufsize, dynvarsize, printsize, scratchsize, specsize, strsize;
	uint64_t nspec, stackframes, stackindent, ustackframes, jstackframes;
	uint64_t switchrate;
	uint64_t bufpolicy; /* enum buffer_policy */
	uint64_t syscalls;  /* enum syscalls_by */
	uint64_t engine;    /* enum script_engine */
	uint64_t given;     /* see below */
	uint64_t version;
	char *cpppath; /* or NULL */
	VEC(char *) cpp_arguments;
	VEC(char *) loads; /* the paths of libraries that the target will load */
};

/* Whether a size, a rate or a choice was set, and does not just have its usual value. */
#define SCRIPT_OPTION_IS_GIVEN(options, member)                                                    \
	((options)->given >> offsetof(struct script_options, member) / 8 & 1)

/* The moments at which an option can be set, in order. Some options must be set early. */
enum option_moment {
	OPTION_COMMAND_LINE,
	OPTION_PRAGMA,
	OPTION_RUNNING
};

void script_options_init(struct script_options *options);
void script_options_free(struct script_options *options);

/* Sets in_kernel. Memory in the kernel is taken whether it is used or not, so there is less. */
void script_options_choose_kernel(struct script_options *options);

/* value is NULL if none was given. */
bool script_option_set(struct script_options *options, const char *name, const char *value,
                       enum option_moment moment, struct error *err);

/* The same for "name" or "name=value". */
bool script_option_assign(struct script_options *options, const char *text,
                          enum option_moment moment, struct error *err);

/* Reads "10hz", "10" (also hertz), "100ms", "1sec" and the like. */
bool script_parse_period(const char *text, uint64_t *ns);
