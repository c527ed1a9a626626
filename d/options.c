#include "d/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/near.h"
#include "base/text.h"

#define KB UINT64_C(1024)
#define MB (KB * KB)
#define NEWEST_VERSION D_VERSION(2, 0, 4095)

enum option_kind {
	FLAG,
	SIZE,
	RATE,
	CHOICE,
	VERSION,
	CPP_FLAG,
	CPP_PATH,
	LIBRARY,
	ANYTHING
};

struct option {
	const char *name;
	enum option_kind kind;
	enum option_moment latest;
	size_t offset;
	uint64_t least, most; /* bounds of a size; for text, least is 1 if it may not be empty */
	const char *words;    /* the choices, or the preprocessor's flag */
};

/* DTrace's options that tune what sonde does not have are checked, and have no effect. */
#define NOWHERE SIZE_MAX
#define AT(field) offsetof(struct script_options, field)
#define OPTION(name, kind, latest, ...)                                                            \
	{                                                                                          \
#name, kind, OPTION_##latest, AT(name), __VA_ARGS__                                \
	}
#define IGNORED(name, kind, latest)                                                                \
	{                                                                                          \
#name, kind, OPTION_##latest, NOWHERE, 0, INT64_MAX, NULL                          \
	}

static const struct option option_table[] = {
        OPTION(agghist, FLAG, RUNNING, 0, 0, NULL),
        OPTION(aggpack, FLAG, RUNNING, 0, 0, NULL),
        OPTION(aggzoom, FLAG, RUNNING, 0, 0, NULL),
        OPTION(aggsize, SIZE, PRAGMA, 1, 256 * MB, NULL),
        OPTION(aggsortkey, FLAG, RUNNING, 0, 0, NULL),
        OPTION(aggsortkeypos, SIZE, RUNNING, 0, INT32_MAX, NULL),
        OPTION(aggsortpos, SIZE, RUNNING, 0, INT32_MAX, NULL),
        OPTION(aggsortrev, FLAG, RUNNING, 0, 0, NULL),
        OPTION(argref, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(bufpolicy, CHOICE, PRAGMA, 0, 0, "switch fill ring"),
        OPTION(bufsize, SIZE, PRAGMA, 1, INT64_MAX, NULL),
        OPTION(cpp, FLAG, COMMAND_LINE, 0, 0, NULL),
        OPTION(cpppath, CPP_PATH, COMMAND_LINE, 0, 0, NULL),
        OPTION(defaultargs, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(destructive, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(dynvarsize, SIZE, PRAGMA, 1, INT64_MAX, NULL),
        OPTION(empty, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(errtags, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(flowindent, FLAG, RUNNING, 0, 0, NULL),
        OPTION(follow, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(jstackframes, SIZE, PRAGMA, 1, SCRIPT_FRAME_LIMIT, NULL),
        OPTION(noresolve, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(ustacklines, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(nspec, SIZE, PRAGMA, 0, 65536, NULL),
        OPTION(printsize, SIZE, RUNNING, 0, INT32_MAX, NULL),
        OPTION(pspec, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(quiet, FLAG, RUNNING, 0, 0, NULL),
        OPTION(rawbytes, FLAG, RUNNING, 0, 0, NULL),
        OPTION(scratchsize, SIZE, PRAGMA, 0, 16 * MB, NULL),
        OPTION(specsize, SIZE, PRAGMA, 0, 256 * MB, NULL),
        OPTION(stackframes, SIZE, PRAGMA, 1, SCRIPT_FRAME_LIMIT, NULL),
        OPTION(stackindent, SIZE, RUNNING, 0, 1024, NULL),
        OPTION(strsize, SIZE, PRAGMA, 2, 64 * KB, NULL),
        OPTION(switchrate, RATE, RUNNING, 0, 0, NULL),
        OPTION(syscalls, CHOICE, PRAGMA, 0, 0, "auto jumps stops"),
        OPTION(systemwide, FLAG, PRAGMA, 0, 0, NULL),
        OPTION(ustackframes, SIZE, PRAGMA, 1, SCRIPT_FRAME_LIMIT, NULL),
        OPTION(version, VERSION, PRAGMA, 0, 0, NULL),
        OPTION(zdefs, FLAG, PRAGMA, 0, 0, NULL),
        {"engine", CHOICE, OPTION_PRAGMA, AT(engine), 0, 0, "auto trap kernel"},
        {"oformat", CHOICE, OPTION_PRAGMA, AT(is_json), 0, 0, "text json"},
        {"loads", LIBRARY, OPTION_PRAGMA, NOWHERE, 1, 0, NULL},
        {"cpphdrs", CPP_FLAG, OPTION_COMMAND_LINE, NOWHERE, 0, 0, "-H"},
        {"cppargs", CPP_FLAG, OPTION_COMMAND_LINE, NOWHERE, 1, 0, ""},
        {"define", CPP_FLAG, OPTION_COMMAND_LINE, NOWHERE, 1, 0, "-D"},
        {"incdir", CPP_FLAG, OPTION_COMMAND_LINE, NOWHERE, 1, 0, "-I"},
        {"undef", CPP_FLAG, OPTION_COMMAND_LINE, NOWHERE, 1, 0, "-U"},
        {"bufresize", CHOICE, OPTION_PRAGMA, NOWHERE, 0, 0, "auto manual"},
        {"evaltime", CHOICE, OPTION_PRAGMA, NOWHERE, 0, 0, "exec preinit postinit main"},
        {"late", CHOICE, OPTION_PRAGMA, NOWHERE, 0, 0, "dynamic static"},
        {"linkmode", CHOICE, OPTION_PRAGMA, NOWHERE, 0, 0, "dynamic kernel static"},
        {"linktype", CHOICE, OPTION_PRAGMA, NOWHERE, 0, 0, "dof elf"},
        {"stdc", CHOICE, OPTION_COMMAND_LINE, NOWHERE, 0, 0, "a c s t"},
        IGNORED(aggrate, RATE, RUNNING),
        IGNORED(cleanrate, RATE, PRAGMA),
        IGNORED(statusrate, RATE, RUNNING),
        IGNORED(encoding, ANYTHING, PRAGMA),
        IGNORED(amin, ANYTHING, PRAGMA),
        IGNORED(btfpath, ANYTHING, COMMAND_LINE),
        IGNORED(ctfpath, ANYTHING, COMMAND_LINE),
        IGNORED(droptags, FLAG, PRAGMA),
        IGNORED(iregs, SIZE, PRAGMA),
        IGNORED(jstackstrsize, SIZE, PRAGMA),
        IGNORED(kdefs, FLAG, PRAGMA),
        IGNORED(knodefs, FLAG, PRAGMA),
        IGNORED(lazyload, FLAG, PRAGMA),
        IGNORED(ldpath, ANYTHING, COMMAND_LINE),
        IGNORED(lockmem, ANYTHING, PRAGMA),
        IGNORED(maxframes, SIZE, PRAGMA),
        IGNORED(modpath, ANYTHING, COMMAND_LINE),
        IGNORED(nolibs, FLAG, COMMAND_LINE),
        IGNORED(pcapsize, SIZE, PRAGMA),
        IGNORED(pgmax, SIZE, PRAGMA),
        IGNORED(procfspath, ANYTHING, COMMAND_LINE),
        IGNORED(quietresize, FLAG, RUNNING),
        IGNORED(syslibdir, ANYTHING, COMMAND_LINE),
        IGNORED(temporal, FLAG, RUNNING),
        IGNORED(tregs, SIZE, PRAGMA),
        IGNORED(udefs, FLAG, PRAGMA),
        IGNORED(unodefs, FLAG, PRAGMA),
};

void script_options_init(struct script_options *options)
{
	*options = (struct script_options){
	        .aggsize = 8 * MB,
	        .bufsize = 4 * MB,
	        .dynvarsize = 64 * MB,
	        .printsize = 1024,
	        .scratchsize = 32 * KB,
	        .specsize = 512 * KB,
	        .strsize = 256,
	        .nspec = 16,
	        .stackframes = 100,
	        .stackindent = 14,
	        .ustackframes = 100,
	        .jstackframes = 100,
	        .switchrate = 50 * NS_PER_MS,
	        .version = NEWEST_VERSION,
	};
}

void script_options_free(struct script_options *options)
{
	vec_free_with_items(&options->cpp_arguments);
	vec_free_with_items(&options->loads);
	free(options->cpppath);
}

void script_options_choose_kernel(struct script_options *options)
{
	options->in_kernel = true;
	if (!SCRIPT_OPTION_IS_GIVEN(options, dynvarsize))
		options->dynvarsize = 16 * MB;
}

/* The position of word in a list that spaces separate, or -1. */
static int word_index(const char *words, const char *word)
{
	for (int index = 0; *words; index++) {
		size_t length = strcspn(words, " ");

		if (length == strlen(word) && strncasecmp(words, word, length) == 0)
			return index;
		words += length + (words[length] == ' ');
	}
	return -1;
}

static bool parse_digits(const char *text, int base, uint64_t *value, const char **rest)
{
	char *end;

	errno = 0;
	*value = strtoull(text, &end, base);
	*rest = end;
	return isdigit((unsigned char)*text) && !errno;
}

bool script_parse_period(const char *text, uint64_t *ns)
{
	static const uint64_t units[] = {1,
	                                 NS_PER_US,
	                                 NS_PER_MS,
	                                 NS_PER_S,
	                                 60 * NS_PER_S,
	                                 3600 * NS_PER_S,
	                                 86400 * NS_PER_S};
	const char *suffix;
	uint64_t count;

	if (!parse_digits(text, 10, &count, &suffix))
		return false;
	if (!*suffix || strcasecmp(suffix, "hz") == 0) {
		*ns = count ? NS_PER_S / count : 0;
		return true;
	}
	int unit = word_index("ns nsec us usec ms msec s sec m min h hour d day", suffix);

	return unit >= 0 && !__builtin_mul_overflow(count, units[unit / 2], ns) && *ns <= INT64_MAX;
}

static bool parse_version(const char *text, uint64_t *version)
{
	uint64_t parts[3] = {0};

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (!parse_digits(text, 10, &parts[i], &text) || parts[i] > 255)
			return false;
		if (*text != '.' || i == 2)
			break;
		text++;
	}
	*version = D_VERSION(parts[0], parts[1], parts[2]);
	return !*text && parts[0] && *version <= NEWEST_VERSION;
}

static bool parse_value(const struct option *option, const char *text, uint64_t *value,
                        struct error *err)
{
	int index;

	switch (option->kind) {
	case FLAG:
		index = word_index("no yes false true off on disable enable disabled enabled "
		                   "unset set",
		                   text);
		if (index < 0 && text_parse_size(text, value))
			index = *value != 0;
		*value = index % 2;
		return index >= 0 || error_set(err, "it takes no value, or yes or no");
	case SIZE:
		return (text_parse_size(text, value) && *value >= option->least &&
		        *value <= option->most) ||
		       (option->most == INT64_MAX
		                ? error_set(err, "it takes a size, such as 4096, 512k or 16m")
		                : error_set(err, "it takes a number from %" PRIu64 " to %" PRIu64,
		                            option->least, option->most));
	case RATE:
		return script_parse_period(text, value) ||
		       error_set(err, "it takes a rate or a period, such as 10hz or 100ms");
	case CHOICE:
		index = word_index(option->words, text);
		*value = (uint64_t)index;
		return index >= 0 || error_set(err, "it takes one of: %s", option->words);
	case VERSION:
		return parse_version(text, value) ||
		       error_set(err, "the versions of D that sonde compiles are 1.0 to 2.0");
	default:
		return *text || !option->least || error_set(err, "it needs a value");
	}
}

static const struct option *find_option(const char *name, struct error *err)
{
	struct near_search near = {.wanted = name};

	for (size_t i = 0; i < ARRAY_SIZE(option_table); i++) {
		if (strcmp(option_table[i].name, name) == 0)
			return &option_table[i];
		near_offer(&near, option_table[i].name);
	}
	error_set(err, "there is no such option");
	if (near.best)
		error_append(err, "; did you mean %s?", near.best);
	return NULL;
}

static bool set_option(struct script_options *options, const char *name, const char *text,
                       enum option_moment moment, struct error *err)
{
	const struct option *option = find_option(name, err);
	uint64_t value = 1;

	if (!option)
		return false;
	if (moment > option->latest)
		return error_set(err, option->latest == OPTION_PRAGMA
		                              ? "it cannot change while the script runs"
		                              : "it can only be set on the command line, with -x");
	if ((text || option->kind != FLAG) && !parse_value(option, text ? text : "", &value, err))
		return false;
	if (option->kind == CPP_FLAG) {
		vec_push(&options->cpp_arguments,
		         mem_printf("%s%s", option->words, text ? text : ""));
	} else if (option->kind == LIBRARY) {
		vec_push(&options->loads, mem_strdup(text ? text : ""));
	} else if (option->kind == CPP_PATH) {
		free(options->cpppath);
		options->cpppath = mem_strdup(text ? text : "");
	} else if (option->offset != NOWHERE && option->kind == FLAG) {
		*((bool *)options + option->offset) = value;
	} else if (option->offset != NOWHERE) {
		memcpy((char *)options + option->offset, &value, sizeof(value));
		options->given |= UINT64_C(1) << option->offset / 8;
	}
	return true;
}

bool script_option_set(struct script_options *options, const char *name, const char *value,
                       enum option_moment moment, struct error *err)
{
	struct error why;

	if (set_option(options, name, value, moment, &why))
		return true;
	if (!value)
		return error_set(err, "failed to set option '%.100s': %s", name, why.message);
	return error_set(err, "failed to set option '%.100s' to '%.100s': %s", name, value,
	                 why.message);
}

bool script_option_assign(struct script_options *options, const char *text,
                          enum option_moment moment, struct error *err)
{
	const char *equals = strchr(text, '=');
	char *name = mem_strndup(text, strcspn(text, "="));
	bool done = script_option_set(options, name, equals ? equals + 1 : NULL, moment, err);

	free(name);
	return done;
}
