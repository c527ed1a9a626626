#include "ui/cli/dtrace_flags.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "ui/cli/command_line.h"
#include "ui/client/say.h"

/* A row with a name stands for the shared option of that name, and is stored as that is. The
 * functions below obey the others by their letters. */
static const struct option_row rows[] = {
        {.letter = 'n',
         .value = "PROGRAM",
         .help = "clauses, whose descriptions end at the name",
         .manual = "Clauses of the script. Give as many of `-n` and `-s` as you like."},
        {.letter = 'f',
         .value = "PROGRAM",
         .help = "the same, ending at the function",
         .manual = "As `-n`, with descriptions that end at the function."},
        {.letter = 'm',
         .value = "PROGRAM",
         .help = "the same, ending at the module",
         .manual = "As `-n`, with descriptions that end at the module."},
        {.letter = 'P',
         .value = "PROGRAM",
         .help = "the same, ending at the provider",
         .manual = "As `-n`, with descriptions that end at the provider."},
        {.letter = 'i',
         .value = "PROGRAM",
         .help = "the same, for a probe's id",
         .manual = "As `-n`, with descriptions that are a probe's id."},
        {.letter = 's', .value = "FILE", .help = "clauses from a file; - is standard input"},
        {.letter = 'c',
         .value = "COMMAND",
         .help = "launch it, given as one word: -c 'ls -l'",
         .manual = "Launch the target, `$target`. The command is one word, which sonde splits at "
                   "blanks. It obeys quotes, but runs no shell."},
        {"pid", 'p', .value = "PID", .help = "running processes, as one word: -p 7,8"},
        {"name", .value = "PROGRAM", .help = "the running processes of that name"},
        {"follow", .help = "trace children too, across fork and exec"},
        {"duration", 'd', .value = "TIME", .help = "detach after that long: 10, 1.5s, 200ms, 2m",
         .manual = "End after that long; 0 is no limit."},
        {"output", 'o', .value = "FILE", .help = "append the output to a file"},
        {"engine", .value = "auto|trap", .help = "trap plants int3 only, and no jumps",
         .manual = "With `trap`, plant int3 only, and no jumps."},
        {"trust-seccomp", .help = "go ahead under an unreadable seccomp filter"},
        {.letter = 'l',
         .help = "list the probes that match, or all",
         .manual = "List the probes that match, or all, instead of enabling them."},
        {.letter = 'v', .help = "with -l, show the types of each probe's args[]"},
        {.letter = 'e', .help = "compile only"},
        {.letter = 'q', .help = "print only what the script prints"},
        {.letter = 'F', .help = "indent by function entry and return"},
        {.letter = 'w', .help = "allow destructive actions"},
        {.letter = 'Z', .help = "allow descriptions that match nothing yet"},
        {.letter = 'b', .value = "SIZE", .help = "the size of each thread's or processor's buffer"},
        {.letter = 'x',
         .value = "OPTION[=VALUE]",
         .help = "set an option",
         .manual = "Set any [option](d-language.md#options)."},
        {.letter = 'C', .help = "preprocess files with cpp"},
        {.letter = 'D', .value = "NAME[=VALUE]", .help = "with -C, define a macro"},
        {.letter = 'U',
         .value = "NAME",
         .help = "with -C, undefine one",
         .manual = "With -C, undefine a macro."},
        {.letter = 'I', .value = "FOLDER", .help = "with -C, look for headers there"},
        {.letter = 'H', .help = "with -C, print the path of each header"},
        {.letter = 'V', .help = "print the versions of sonde and of D"},
        {"help", .help = "show this help", .manual = "Print the flags."},
};

static const struct option_table table = {.rows = rows, .count = ARRAY_SIZE(rows)};

const struct command dtrace_command = {
        .name = "-n",
        .usage = "PROGRAM | -s FILE | -l  [OPTIONS] [TARGET] [ARGUMENT...]",
        .details =
                "Runs a D script, as dtrace(1) does. ARGUMENTs are its $1, $2 and so on.\n"
                "TARGET is -c, -p or --name: it is $target, and the only thing that is traced.\n"
                "With none, or run as dtrace, a script sees the whole system, which needs root.\n",
        .examples = "  sonde -n 'syscall:::entry { @[probefunc] = count(); }' -c ls\n"
                    "  sonde -n 'pid$target:libc:malloc:entry { @ = quantize(arg0); }' -c 'ls -l'\n"
                    "  sonde -l -n 'pid$target:libc:str*:entry' -c ls\n",
        .options = &table,
};

bool dtrace_flags_begin_with(const char *word)
{
	if (!starts_with(word, "--"))
		return word[0] == '-';
	char *name = mem_strndup(word + 2, strcspn(word + 2, "="));
	bool is_known = option_find(&table, name);

	free(name);
	return is_known;
}

#define misused(...) say_usage(&dtrace_command, __VA_ARGS__)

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

/* Two of the shared options are also options of the script, which a pragma can set. */
static int obey_shared(struct dtrace_flags *flags, const struct token *token)
{
	const char *name = token->row->name;
	struct error err;

	if (!command_line_set(token, &flags->target, &err))
		return misused("%s", err.message);
	if (strcmp(name, "follow") == 0 || strcmp(name, "engine") == 0)
		return set_option(flags, name, token->value);
	return 0;
}

static int obey_switch(struct dtrace_flags *flags, char letter)
{
	static const char letters[] = "CFHqwZ";
	static const char *const options[] = {"cpp",   "flowindent",  "cpphdrs",
	                                      "quiet", "destructive", "zdefs"};
	const char *option = strchr(letters, letter);

	flags->list |= letter == 'l';
	flags->verbose |= letter == 'v';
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
	vec_push(&flags->sources, (struct script_source){NULL, value, strlen(value),
	                                                 MIN_OF(part - part_letters, VM_NAME),
	                                                 letter == 'i', false});
	return 0;
}

static int refuse_unknown(const char *spelling)
{
	if (spelling[1] == '-' && commands_have_option(0, spelling + 2))
		return misused("%s does not apply to D scripts", spelling);
	if (strchr("aAGhS", spelling[1]))
		return misused("sonde does not have dtrace's %s", spelling);
	return misused("unknown option %s", spelling);
}

static int obey_token(struct dtrace_flags *flags, const struct token *token)
{
	struct error err;

	if (token->kind == TOKEN_UNKNOWN)
		return refuse_unknown(token->spelling);
	if (!token_check_value(token, &err))
		return misused("%s", err.message);
	if (token->row->name)
		return obey_shared(flags, token);
	return token->value ? obey(flags, token->row->letter, token->value)
	                    : obey_switch(flags, token->row->letter);
}

static bool takes_value(char letter)
{
	option_foreach (row, &table)
		if (row->letter == letter)
			return row->value;
	return false;
}

/* The kernel passes all the flags of a "#!" line as one word, with their spaces and with the line's
 * carriage return if it has one. This rewrites "-q -s\r" as "-qs", which getopt can split. What
 * follows a letter that takes a value is that value, and stays as it is. */
static void tidy_letters(char *word)
{
	char *from = word + 1, *to = from;

	for (; *from && !takes_value(*from); from++)
		if (*from != ' ' && *from != '-')
			*to++ = *from;
	if (*from && strcmp(from + 1, "\r") == 0)
		from[1] = '\0';
	memmove(to, from, strlen(from) + 1);
}

/* A negative number is an argument of the script. */
static bool is_flag(const char *word)
{
	return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

static int scan(struct dtrace_flags *flags, struct scanner *scanner)
{
	bool flags_ended = false;
	int status = 0;

	for (char *word; !status && (word = *scanner_rest(scanner));) {
		if (!flags_ended && is_flag(word) && word[1] != '-')
			tidy_letters(word);
		if (flags_ended || !is_flag(word)) {
			vec_push(&flags->macros, scanner_take(scanner));
			continue;
		}
		struct token token = scanner_next(scanner);

		flags_ended = token.kind == TOKEN_END;
		status = flags_ended ? 0 : obey_token(flags, &token);
	}
	return status;
}

static int check(struct dtrace_flags *flags)
{
	const struct options *target = &flags->target;

	if (flags->sources.count && flags->sources.items[0].name)
		flags->macros.items[0] = (char *)flags->sources.items[0].name;
	if (flags->verbose && !flags->list)
		return misused("-v goes with -l; sonde makes no report of stability");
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
	option_row_vec all = {0};
	struct scanner scanner;

	*flags = (struct dtrace_flags){0};
	script_options_init(&flags->script_options);
	flags->program = argv[0];
	vec_push(&flags->macros, argv[0]);
	for (char **word = argv + 1; *word && strcmp(*word, "--") != 0; word++)
		flags->target.help |= strcmp(*word, "--help") == 0;
	if (flags->target.help)
		return 0;
	command_options(&dtrace_command, &all);
	scanner_start(&scanner, &all, argv);
	int status = scan(flags, &scanner);

	scanner_free(&scanner);
	vec_free(&all);
	return status || flags->target.help ? status : check(flags);
}

void dtrace_flags_free(struct dtrace_flags *flags)
{
	script_options_free(&flags->script_options);
	command_line_free(&flags->target);
	vec_free_with_items(&flags->owned);
	vec_free(&flags->sources);
	vec_free(&flags->macros);
	vec_free(&flags->command);
}
