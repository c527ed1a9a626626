#include "ui/cli/dtrace_flags.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "ui/client/say.h"

const struct option_spec dtrace_flag_table[] = {
        {.letter = 'n', .value = "PROGRAM", .help = "clauses, whose descriptions end at the name"},
        {.letter = 'f', .value = "PROGRAM", .help = "the same, ending at the function"},
        {.letter = 'm', .value = "PROGRAM", .help = "the same, ending at the module"},
        {.letter = 'P', .value = "PROGRAM", .help = "the same, ending at the provider"},
        {.letter = 'i', .value = "PROGRAM", .help = "the same, for a probe's id"},
        {.letter = 's', .value = "FILE", .help = "clauses from a file; - is standard input"},
        {.letter = 'c', .value = "COMMAND", .help = "launch it, given as one word: -c 'ls -l'"},
        {OPTION_PID, 'p', "pid", "PID", .help = "running processes, as one word: -p 7,8"},
        {OPTION_NAME, 0, "name", "PROGRAM", .help = "your running processes of that name"},
        {OPTION_FOLLOW, 0, "follow", .help = "trace children too, across fork and exec"},
        {OPTION_DURATION, 'd', "duration", "TIME",
         .help = "detach after that long: 10, 1.5s, 200ms, 2m"},
        {OPTION_OUTPUT, 'o', "output", "FILE", .help = "append the output to a file"},
        {OPTION_ENGINE, 0, "engine", "auto|trap", .help = "trap plants int3 only, and no jumps"},
        {OPTION_TRUST_SECCOMP, 0, "trust-seccomp",
         .help = "go ahead under an unreadable seccomp filter"},
        {.letter = 'l', .help = "list the probes that match, or all"},
        {.letter = 'e', .help = "compile only"},
        {.letter = 'q', .help = "print only what the script prints"},
        {.letter = 'F', .help = "indent by function entry and return"},
        {.letter = 'w', .help = "allow destructive actions"},
        {.letter = 'Z', .help = "allow descriptions that match nothing yet"},
        {.letter = 'b', .value = "SIZE", .help = "the size of each thread's buffer"},
        {.letter = 'x', .value = "OPTION[=VALUE]", .help = "set an option"},
        {.letter = 'C', .help = "preprocess files with cpp"},
        {.letter = 'D', .value = "NAME[=VALUE]", .help = "with -C, define a macro"},
        {.letter = 'U', .value = "NAME", .help = "with -C, undefine one"},
        {.letter = 'I', .value = "FOLDER", .help = "with -C, look for headers there"},
        {.letter = 'H', .help = "with -C, print the path of each header"},
        {.letter = 'V', .help = "print the versions of sonde and of D"},
        {OPTION_HELP, 0, "help", .help = "show this help"},
        {0},
};

/* Enough of a command for say_usage. */
static const struct command d_mode = {
        .name = "-n", .usage = "PROGRAM | -s FILE | -l  [OPTIONS] [TARGET] [ARGUMENT...]"};

void dtrace_flags_help(struct buffer *out)
{
	buffer_printf(
	        out,
	        "usage: sonde %s %s\n\n"
	        "Runs a D script, as dtrace(1) does. ARGUMENTs are its $1, $2 and so on.\n"
	        "TARGET is -c, -p or --name: it is $target, and the only thing that is traced.\n"
	        "\nOptions:\n",
	        d_mode.name, d_mode.usage);
	option_foreach (spec, dtrace_flag_table)
		option_add_help(spec, out);
	buffer_printf(
	        out,
	        "\nExamples:\n"
	        "  sonde -n 'syscall:::entry { @[probefunc] = count(); }' -c ls\n"
	        "  sonde -n 'pid$target:libc:malloc:entry { @ = quantize(arg0); }' -c 'ls -l'\n"
	        "  sonde -l -n 'pid$target:libc:str*:entry' -c ls\n");
}

/* The row for "--name" or "--name=value", or NULL. */
static const struct option_spec *find_long(const char *word)
{
	char *name = mem_strndup(word + 2, strcspn(word + 2, "="));
	const struct option_spec *spec = option_by_name(dtrace_flag_table, name);

	free(name);
	return spec;
}

bool dtrace_flags_begin_with(const char *word)
{
	return word[0] == '-' && (word[1] != '-' || find_long(word));
}

static int misused(const char *format, ...) __attribute__((format(printf, 1, 2)));
static int misused(const char *format, ...)
{
	struct buffer text = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	say_usage(&d_mode, "%s", buffer_text(&text));
	buffer_free(&text);
	return EXIT_USAGE;
}

static char *own(struct dtrace_flags *flags, char *text)
{
	vec_push(&flags->owned, text);
	return text;
}

/* Splits at blanks. Quotes and backslashes work as in a shell, and nothing is expanded. */
static int set_command(struct dtrace_flags *flags, const char *text)
{
	if (flags->command.count)
		return misused("-c can be given once; with --follow, that command's children are "
		               "traced too");
	while (*(text += strspn(text, " \t\n"))) {
		struct buffer word = {0};
		char quote = 0;

		for (; *text && (quote || !strchr(" \t\n", *text)); text++) {
			if (*text == '\\' && quote != '\'' && text[1] &&
			    (!quote || strchr("\"\\$`", text[1])))
				buffer_add(&word, ++text, 1);
			else if (*text == quote || (!quote && strchr("'\"", *text)))
				quote = (char)(quote ? 0 : *text);
			else
				buffer_add(&word, text, 1);
		}
		vec_push(&flags->command, own(flags, buffer_take(&word)));
		if (quote)
			return misused("the command of -c has no closing %c", quote);
	}
	if (!flags->command.count)
		return misused("-c needs a command");
	vec_push(&flags->command, NULL);
	flags->target.launch = flags->command.items;
	return 0;
}

static int add_file(struct dtrace_flags *flags, const char *path)
{
	struct buffer text = {0};
	bool read = strcmp(path, "-") == 0 ? file_read_fd(STDIN_FILENO, SCRIPT_SOURCE_LIMIT, &text)
	                                   : file_read(path, SCRIPT_SOURCE_LIMIT, &text);
	int code = errno;
	struct script_source source = {.name = path, .size = text.size, .last_part = VM_NAME};

	source.text = own(flags, buffer_take(&text));
	vec_push(&flags->sources, source);
	if (read)
		return 0;
	say("cannot read the script %s: %s%s", path,
	    code == EFBIG ? "it is over the limit of 4 MB" : strerror(code),
	    strchr(path, '{') ? "; a script on the command line goes after -n" : "");
	return EXIT_FAILURE;
}

static int set_option(struct dtrace_flags *flags, const char *name, const char *value)
{
	struct error err;
	bool done = name ? script_option_set(&flags->script_options, name, value,
	                                     OPTION_COMMAND_LINE, &err)
	                 : script_option_assign(&flags->script_options, value, OPTION_COMMAND_LINE,
	                                        &err);

	return done ? 0 : say_failure(&err);
}

static int obey_shared(struct dtrace_flags *flags, const struct option_spec *spec,
                       const char *spelling, const char *value)
{
	struct error err;

	/* Here, unlike in the commands, a duration of 0 is allowed and sets no limit. */
	if (spec->bit == OPTION_DURATION)
		return text_parse_duration(value, &flags->target.duration_ns, &err)
		               ? 0
		               : misused("%s: %s", spelling, err.message);
	if (!spec_set(option_by_name(option_table, spec->name), spelling, value, &flags->target,
	              &err))
		return misused("%s", err.message);
	return spec->bit & (OPTION_FOLLOW | OPTION_ENGINE) ? set_option(flags, spec->name, value)
	                                                   : 0;
}

static int obey_switch(struct dtrace_flags *flags, char letter)
{
	static const char letters[] = "CFHqwZ";
	static const char *const options[] = {"cpp",   "flowindent",  "cpphdrs",
	                                      "quiet", "destructive", "zdefs"};
	const char *option = strchr(letters, letter);

	flags->list |= letter == 'l';
	flags->only_compile |= letter == 'e';
	flags->version |= letter == 'V';
	return option ? set_option(flags, options[option - letters], NULL) : 0;
}

static int obey(struct dtrace_flags *flags, char letter, const char *value)
{
	static const char option_letters[] = "bDIUx", part_letters[] = "Pmfni";
	static const char *const options[] = {"bufsize", "define", "incdir", "undef", NULL};
	const char *option = strchr(option_letters, letter), *part = strchr(part_letters, letter);

	if (option)
		return set_option(flags, options[option - option_letters], value);
	if (!part)
		return letter == 's' ? add_file(flags, value) : set_command(flags, value);
	vec_push(&flags->sources,
	         (struct script_source){NULL, value, strlen(value),
	                                MIN_OF(part - part_letters, VM_NAME), letter == 'i'});
	return 0;
}

/* `attached` is the value in "--name=value" or "-nvalue", or NULL. */
static int read_value(struct dtrace_flags *flags, const struct option_spec *spec,
                      const char *spelling, const char *attached, char ***words)
{
	const char *value = attached;

	if (!spec->value && value)
		return misused("%s takes no value", spelling);
	if (spec->value && !value) {
		if (!**words)
			return misused("%s needs a value: %s", spelling, spec->value);
		value = *(*words)++;
	}
	if (spec->name)
		return obey_shared(flags, spec, spelling, value);
	return value ? obey(flags, spec->letter, value) : obey_switch(flags, spec->letter);
}

/* This and read_long read one word, and the next too if that is a value. A "#!" line gives all its
 * flags as one word, with their spaces and, if the file has one, a carriage return. */
static int read_letters(struct dtrace_flags *flags, char ***words)
{
	int status = 0;

	for (const char *at = *(*words)++ + 1; *at && !status; at++) {
		const struct option_spec *spec = option_by_letter(dtrace_flag_table, *at);
		const char spelling[] = {'-', *at, '\0'};
		bool is_joined = at[1] && strcmp(at + 1, "\r") != 0;

		if (*at == ' ' || *at == '-')
			continue;
		if (!spec)
			return strchr("aAGhSv", *at)
			               ? misused("sonde does not have dtrace's %s", spelling)
			               : misused("unknown option %s", spelling);
		if (spec->value)
			return read_value(flags, spec, spelling, is_joined ? at + 1 : NULL, words);
		status = read_value(flags, spec, spelling, NULL, words);
	}
	return status;
}

static int read_long(struct dtrace_flags *flags, char ***words)
{
	const char *word = *(*words)++, *equals = strchr(word, '=');
	const char *spelling = own(flags, mem_strndup(word, strcspn(word, "=")));
	const struct option_spec *spec = find_long(word);

	if (spec)
		return read_value(flags, spec, spelling, equals ? equals + 1 : NULL, words);
	return option_by_name(option_table, spelling + 2)
	               ? misused("%s does not apply to D scripts", spelling)
	               : misused("unknown option %s", spelling);
}

static bool is_negative_number(const char *word)
{
	return word[0] == '-' && word[1] >= '0' && word[1] <= '9';
}

static int check(struct dtrace_flags *flags)
{
	const struct options *target = &flags->target;

	if (flags->sources.count && flags->sources.items[0].name)
		flags->macros.items[0] = (char *)flags->sources.items[0].name;
	if (!flags->sources.count && flags->list)
		return obey(flags, 'n', ":::");
	if (!flags->sources.count && !flags->version)
		return misused(
		        "there is no script: give one with -n or -s, or list probes with -l");
	if (target->launch && (target->pids.count || target->names.count))
		return misused("give running processes or a command to launch, not both");
	return 0;
}

int dtrace_flags_parse(char **argv, struct dtrace_flags *flags)
{
	bool flags_ended = false;
	int status = 0;

	*flags = (struct dtrace_flags){0};
	script_options_init(&flags->script_options);
	vec_push(&flags->macros, argv[0]);
	for (char **word = argv + 1; *word && strcmp(*word, "--") != 0; word++)
		flags->target.help |= strcmp(*word, "--help") == 0;
	for (char **words = argv + 1; *words && !status && !flags->target.help;) {
		if (flags_ended || (*words)[0] != '-' || !(*words)[1] ||
		    is_negative_number(*words)) {
			vec_push(&flags->macros, *words++);
		} else if (strcmp(*words, "--") == 0) {
			flags_ended = true;
			words++;
		} else {
			status = (*words)[1] == '-' ? read_long(flags, &words)
			                            : read_letters(flags, &words);
		}
	}
	return status || flags->target.help ? status : check(flags);
}

void dtrace_flags_free(struct dtrace_flags *flags)
{
	script_options_free(&flags->script_options);
	options_free(&flags->target);
	vec_foreach (text, &flags->owned)
		free(*text);
	vec_free(&flags->owned);
	vec_free(&flags->sources);
	vec_free(&flags->macros);
	vec_free(&flags->command);
}
