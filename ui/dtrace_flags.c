#include "ui/dtrace_flags.h"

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
#include "ui/say.h"

#define TAKE_VALUES "bcDfIimnoPpsUx"

const char dtrace_help[] =
        "usage: sonde [FLAGS] (-n PROGRAM | -s FILE | -l)... [TARGET] [ARGUMENT...]\n\n"
        "Runs a D script, as dtrace(1) does. ARGUMENTs are its $1, $2 and so on.\n\n"
        "  -n PROGRAM   clauses, with descriptions that end at the probe's name\n"
        "  -f PROGRAM   ... at its function; -m at its module; -P at its provider; -i by its id\n"
        "  -s FILE      clauses from a file, or from standard input for -\n"
        "  -l           list the probes that match, or all, and run nothing\n"
        "  -e           compile only\n"
        "  -q           print only what the script prints\n"
        "  -F           indent by function entry and return\n"
        "  -w           allow destructive actions\n"
        "  -Z           allow descriptions that match nothing yet\n"
        "  -o FILE      append the output to a file\n"
        "  -b SIZE      the size of each thread's buffer\n"
        "  -x OPTION[=VALUE]   set an option; -x follow traces children too\n"
        "  -C           preprocess files with cpp; it gets -D NAME[=VALUE], -U NAME and -I FOLDER\n"
        "  --duration TIME     end after that long\n\n"
        "TARGET is $target, and the only thing that is traced:\n"
        "  -c 'COMMAND ARG...'   -p PID   --name PROGRAM\n\n"
        "Examples:\n"
        "  sonde -n 'syscall:::entry { @[probefunc] = count(); }' -c ls\n"
        "  sonde -n 'pid$target:libc:malloc:entry { @ = quantize(arg0); }' -c 'ls -l'\n"
        "  sonde -l -n 'pid$target:libc:str*:entry' -c ls\n";

static int misused(const char *format, ...) __attribute__((format(printf, 1, 2)));
static int misused(const char *format, ...)
{
	struct buffer text = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	say("%s; see 'sonde -s --help'", buffer_text(&text));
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
		return misused("-c can be given once; with -x follow, that command's children are "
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

static int obey(struct dtrace_flags *flags, char letter, const char *value)
{
	static const char option_letters[] = "bCDFHIqUwxZ", part_letters[] = "Pmfni";
	static const char *const options[] = {"bufsize",     "cpp",    "define", "flowindent",
	                                      "cpphdrs",     "incdir", "quiet",  "undef",
	                                      "destructive", NULL,     "zdefs"};
	const char *option = strchr(option_letters, letter), *part = strchr(part_letters, letter);
	struct error err;

	if (option)
		return set_option(flags, options[option - option_letters],
		                  strchr(TAKE_VALUES, letter) ? value : NULL);
	if (part) {
		vec_push(&flags->sources,
		         (struct script_source){NULL, value, strlen(value),
		                                MIN_OF(part - part_letters, VM_NAME),
		                                letter == 'i'});
		return 0;
	}
	switch (letter) {
	case 's':
		return add_file(flags, value);
	case 'c':
		return set_command(flags, value);
	case 'p':
		return options_parse_pids(value, &flags->target.pids, &err)
		               ? 0
		               : misused("%s", err.message);
	case 'o':
		flags->output = value;
		return 0;
	case 'l':
		flags->list = true;
		return 0;
	case 'e':
		flags->only_compile = true;
		return 0;
	case 'V':
		flags->version = true;
		return 0;
	default:
		return strchr("aAGhSv", letter)
		               ? misused("sonde does not have dtrace's -%c", letter)
		               : misused("unknown flag -%c", letter);
	}
}

/* This and read_long read one word, and the next too if that is a value. A "#!" line gives all its
 * flags as one word, with their spaces and, if the file has one, a carriage return. */
static int read_letters(struct dtrace_flags *flags, char ***words)
{
	for (const char *at = *(*words)++ + 1; *at; at++) {
		if (strchr(TAKE_VALUES, *at)) {
			bool is_joined = at[1] && strcmp(at + 1, "\r") != 0;
			const char *value = is_joined ? at + 1 : **words;

			if (!value)
				return misused("-%c needs a value", *at);
			*words += !is_joined;
			return obey(flags, *at, value);
		}
		int status = *at == ' ' || *at == '-' ? 0 : obey(flags, *at, "");

		if (status)
			return status;
	}
	return 0;
}

static bool is_flag(const char *word, const char *flag)
{
	return strcspn(word, "=") == strlen(flag) && strncmp(word, flag, strlen(flag)) == 0;
}

static int read_long(struct dtrace_flags *flags, char ***words)
{
	const char *word = *(*words)++, *equals = strchr(word, '='),
	           *value = equals ? equals + 1 : **words;
	bool is_name = is_flag(word, "--name"), is_engine = is_flag(word, "--engine");
	struct error err;

	if (strcmp(word, "--follow") == 0)
		return set_option(flags, "follow", NULL);
	if (!is_name && !is_engine && !is_flag(word, "--duration"))
		return misused("unknown flag %s", word);
	if (!value)
		return misused("%s needs a value", word);
	*words += !equals;
	if (is_engine)
		return set_option(flags, "engine", value);
	if (is_name)
		vec_push(&flags->target.names, value);
	else if (!text_parse_duration(value, &flags->target.duration_ns, &err))
		return misused("%s", err.message);
	return 0;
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
		return misused("-c cannot be combined with -p or --name");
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
		flags->help |= strcmp(*word, "--help") == 0;
	for (char **words = argv + 1; *words && !status && !flags->help;) {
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
	return status || flags->help ? status : check(flags);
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
