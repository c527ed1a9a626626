#include "ui/cli/options.h"

#include <limits.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/near.h"
#include "symbols/pattern.h"
#include "tracer/proc/permission.h"
#include "ui/cli/option_table.h"

static const char digits[] = "0123456789";
static const char pid_separators[] = ", \t\r\n";

struct parser {
	char **next; /* the words still to read */
	struct options *options;
	struct error *err;
};

static void add_pid(pid_vec *pids, pid_t pid)
{
	vec_foreach (known, pids)
		if (*known == pid)
			return;
	vec_push(pids, pid);
}

bool options_parse_pids(const char *text, pid_vec *pids, struct error *err)
{
	const char *at = text + strspn(text, pid_separators);

	if (!*at)
		return error_set(err, "no pid is given; did pidof or pgrep find nothing?");
	while (*at) {
		size_t length = strcspn(at, pid_separators);
		if (strspn(at, digits) != length)
			return error_set(err,
			                 "'%.*s' is not a pid; did pidof or pgrep find nothing? "
			                 "To find a process by name, use --name",
			                 (int)length, at);
		long pid = strtol(at, NULL, 10);
		if (pid < 1 || pid > INT_MAX)
			return error_set(err, "%.*s is out of range for a pid", (int)length, at);
		add_pid(pids, (pid_t)pid);
		at += length;
		at += strspn(at, pid_separators);
	}
	return true;
}

bool options_check_patterns(const word_vec *patterns, struct error *err)
{
	vec_foreach (text, patterns) {
		struct pattern *pattern = pattern_parse(*text, err);

		if (!pattern)
			return false;
		pattern_free(pattern);
	}
	return true;
}

size_t options_find_named(const char *name, pid_vec *pids)
{
	pid_vec others = {0};

	process_find(name, pids, permission_is_capable() ? pids : &others);
	free(others.items);
	return others.count;
}

static char *explain_others(const char *name, size_t count)
{
	return mem_printf("%zu process%s named '%s' run%s as another user; run sonde with sudo, or "
	                  "give it CAP_SYS_PTRACE, to trace %s",
	                  count, count == 1 ? "" : "es", name, count == 1 ? "s" : "",
	                  count == 1 ? "it" : "them");
}

char *options_left_out(const struct options *options)
{
	vec_foreach (name, &options->names) {
		pid_vec found = {0};
		size_t others = permission_is_capable() ? 0 : options_find_named(*name, &found);

		vec_free(&found);
		if (others)
			return explain_others(*name, others);
	}
	return NULL;
}

bool options_find_targets(const struct options *options, pid_vec *pids, struct error *err)
{
	vec_foreach (pid, &options->pids)
		add_pid(pids, *pid);
	vec_foreach (name, &options->names) {
		pid_vec found = {0};
		size_t others = options_find_named(*name, &found);

		if (!found.count && others) {
			char *text = explain_others(*name, others);

			error_set(err, "%s", text);
			free(text);
			return false;
		}
		if (!found.count)
			return error_set(
			        err,
			        "no process is named '%s'; give the name that ps shows, or a "
			        "pid with -p",
			        *name);
		vec_foreach (pid, &found)
			add_pid(pids, *pid);
		vec_free(&found);
	}
	return true;
}

static bool looks_like_pids(const char *word)
{
	return word && strpbrk(word, digits) && word[strspn(word, "0123456789, \t\r\n")] == '\0';
}

/* `attached` is the value in "--name=value" or "-pvalue", or NULL. */
static bool apply(struct parser *parser, const struct option_spec *spec, const char *spelling,
                  const char *attached)
{
	struct options *options = parser->options;
	const char *value = attached;

	if (!command_takes(options->command, spec->bit))
		return error_set(parser->err, "%s does not apply to 'sonde %s'", spelling,
		                 options->command->name);
	if (!spec->value && value)
		return error_set(parser->err, "%s takes no value", spelling);
	if (spec->value && !value) {
		if (!*parser->next || strcmp(*parser->next, "--") == 0)
			return error_set(
			        parser->err, "%s needs a value: %s%s", spelling, spec->value,
			        spec->bit == OPTION_PID ? " (did pidof or pgrep find nothing?)"
			                                : "");
		value = *parser->next++;
	}
	while (spec_set(spec, spelling, value, options, parser->err)) {
		/* An unquoted $(pidof x) comes as several words. */
		if (spec->bit != OPTION_PID || !looks_like_pids(*parser->next))
			return true;
		value = *parser->next++;
	}
	return false;
}

static bool refuse_unknown(struct parser *parser, const char *spelling)
{
	const struct options *options = parser->options;
	struct near_search search = {.wanted = spelling + strspn(spelling, "-")};

	option_foreach (spec, option_table)
		if (command_takes(options->command, spec->bit))
			near_offer(&search, spec->name);
	error_set(parser->err, "unknown option %s", spelling);
	if (search.best)
		error_append(parser->err, "; did you mean --%s?", search.best);
	else if ((options->command->options & OPTION_COMMAND) && options->operands.count > 1)
		error_append(parser->err, "; a command to launch goes after --");
	return false;
}

static bool parse_long(struct parser *parser, const char *word)
{
	const char *equals = strchr(word, '=');
	char *spelling = mem_strndup(word, strcspn(word, "="));
	const struct option_spec *spec = option_by_name(option_table, spelling + 2);
	bool ok = spec ? apply(parser, spec, spelling, equals ? equals + 1 : NULL)
	               : refuse_unknown(parser, spelling);

	free(spelling);
	return ok;
}

static bool parse_letters(struct parser *parser, const char *word)
{
	/* Or "-output" would write to a file named "utput". */
	if (option_by_name(option_table, word + 1))
		return refuse_unknown(parser, word);
	for (const char *at = word + 1; *at; at++) {
		const struct option_spec *spec = option_by_letter(option_table, *at);
		const char spelling[] = {'-', *at, '\0'};

		if (!spec)
			return refuse_unknown(parser, word);
		if (spec->value)
			return apply(parser, spec, spelling, at[1] ? at + 1 : NULL);
		if (!apply(parser, spec, spelling, NULL))
			return false;
	}
	return true;
}

static bool parse_rest(struct parser *parser)
{
	struct options *options = parser->options;
	const struct command *command = options->command;

	if (command->options & OPTION_COMMAND) {
		options->given |= OPTION_COMMAND;
		options->launch = parser->next;
		return *parser->next || error_set(parser->err, "no command follows --");
	}
	if (command->needs_target && !(options->given & OPTIONS_TARGET))
		return error_set(parser->err, "'sonde %s' launches no command; give it -p PID",
		                 command->name);
	while (*parser->next)
		vec_push(&options->operands, *parser->next++);
	return true;
}

static bool check_whole(const struct options *options, struct error *err)
{
	const struct command *command = options->command;

	if (options->launch && (options->given & (OPTION_PID | OPTION_NAME)))
		return error_set(err, "give running processes or a command to launch, not both");
	if (!command->operand && options->operands.count > 0)
		return error_set(err, "unexpected '%s'%s", options->operands.items[0],
		                 command->options & OPTION_COMMAND
		                         ? "; a command to launch goes after --"
		                         : "; a process goes after -p or --name");
	if (command->needs_operand && options->operands.count == 0)
		return error_set(err, "no %s is given", command->operand);
	if (command->needs_target && !(options->given & OPTIONS_TARGET))
		return error_set(err, "no target is given; add %s",
		                 command->options & OPTION_COMMAND
		                         ? "-p PID, --name PROGRAM or -- COMMAND"
		                         : "-p PID");
	return true;
}

bool options_parse(const struct command *command, char **words, struct options *options,
                   struct error *err)
{
	struct parser parser = {words, options, err};

	*options = (struct options){.command = command};
	while (*parser.next && !options->help) {
		const char *word = *parser.next++;

		if (strcmp(word, "--") == 0)
			return parse_rest(&parser) && check_whole(options, err);
		if (word[0] != '-' || word[1] == '\0')
			vec_push(&options->operands, word);
		else if (!(word[1] == '-' ? parse_long : parse_letters)(&parser, word))
			return false;
	}
	return options->help || check_whole(options, err);
}

void options_free(struct options *options)
{
	vec_free(&options->operands);
	vec_free(&options->pids);
	vec_free(&options->names);
	vec_free(&options->acquire);
	vec_free(&options->release);
}

void options_help(const struct command *command, struct buffer *out)
{
	buffer_printf(out, "sonde %s: %s\n\nusage: sonde %s %s\n\n", command->name,
	              command->summary, command->name, command->usage);
	if (command->details)
		buffer_printf(out, "%s\n", command->details);
	if (command->operand && strstr(command->usage, "FUNCTION"))
		buffer_printf(out, "FUNCTION is [OBJECT:]GLOB, on raw or demangled names, or "
		                   "OBJECT:0xADDRESS.\n");
	if (command->options & OPTION_COMMAND)
		buffer_printf(out, "TARGET is -p PID..., --name PROGRAM or -- COMMAND ARG...\n");
	buffer_printf(out, "%sOptions:\n", out->data[out->size - 2] == '\n' ? "" : "\n");
	option_foreach (spec, option_table)
		if (command_takes(command, spec->bit))
			option_add_help(spec, out);
	if (command->examples)
		buffer_printf(out, "\nExamples:\n%s", command->examples);
}
