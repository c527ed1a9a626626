#include "ui/cli/command_line.h"

#include <string.h>

#include "base/error.h"
#include "base/mem.h"
#include "base/near.h"
#include "ui/cli/shared_options.h"

struct reader {
	const struct command *command;
	option_row_vec rows;
	struct scanner scanner;
	word_vec operands;
	struct options *options;
	struct error *err;
};

bool command_line_set(const struct token *token, struct options *options, struct error *err)
{
	const struct option_row *shared = option_find(&shared_options, token->row->name);
	struct error cause;

	vec_push(&options->given, token->row->name);
	return option_set(shared ?: token->row, token->value, shared ? options : options->config,
	                  &cause) ||
	       error_set(err, "%s: %s", token->spelling, cause.message);
}

static bool looks_like_pids(const char *word)
{
	return word && strpbrk(word, "0123456789") && !word[strspn(word, "0123456789, \t\r\n")];
}

static bool read_option(struct reader *reader, struct token *token)
{
	bool is_pid = strcmp(token->row->name, "pid") == 0;

	/* As a word of its own, "--" ends the options even where a value is due. */
	if (token->value == scanner_rest(&reader->scanner)[-1] && strcmp(token->value, "--") == 0)
		token->kind = TOKEN_NO_VALUE;
	if (!token_check_value(token, reader->err)) {
		if (is_pid)
			error_append(reader->err, " (did pidof or pgrep find nothing?)");
		return false;
	}
	while (command_line_set(token, reader->options, reader->err)) {
		/* An unquoted $(pidof x) comes as several words. */
		if (!is_pid || !looks_like_pids(*scanner_rest(&reader->scanner)))
			return true;
		token->value = scanner_take(&reader->scanner);
	}
	return false;
}

static bool refuse_unknown(struct reader *reader, const char *spelling)
{
	struct near_search search = {.wanted = spelling + strspn(spelling, "-")};

	vec_foreach (row, &reader->rows)
		near_offer(&search, (*row)->name);
	error_set(reader->err, "unknown option %s", spelling);
	if (search.best)
		error_append(reader->err, "; did you mean --%s?", search.best);
	else if (reader->command->launches && reader->operands.count > 1)
		error_append(reader->err, "; a command to launch goes after --");
	return false;
}

static bool read_token(struct reader *reader, struct token *token)
{
	if (token->kind == TOKEN_OPERAND) {
		vec_push(&reader->operands, token->word);
		return true;
	}
	bool is_long = token->word[1] == '-';

	/* A long name with one dash is refused, or "-output" would write to the file "utput". */
	if (!is_long && commands_have_option(0, token->word + 1))
		return refuse_unknown(reader, token->word);
	if (token->row)
		return read_option(reader, token);
	if (is_long ? commands_have_option(0, token->spelling + 2)
	            : commands_have_option(token->spelling[1], NULL))
		return error_set(reader->err, "%s does not apply to 'sonde %s'", token->spelling,
		                 reader->command->name);
	return refuse_unknown(reader, is_long ? token->spelling : token->word);
}

/* Reads the words after "--". */
static bool read_rest(struct reader *reader)
{
	const struct command *command = reader->command;
	char **words = scanner_rest(&reader->scanner);

	if (command->launches) {
		reader->options->launch = words;
		return *words || error_set(reader->err, "no command follows --");
	}
	if (command->needs_target && !options_have_target(reader->options))
		return error_set(reader->err, "'sonde %s' launches no command; give it -p PID",
		                 command->name);
	while (*words)
		vec_push(&reader->operands, *words++);
	return true;
}

/* Checks the line as a whole, and hands the operands over to the config. */
static bool finish(struct reader *reader)
{
	const struct command *command = reader->command;
	const struct option_row *operands = command_operands(command);
	const struct options *options = reader->options;
	struct error *err = reader->err;

	if (options->launch && (options->pids.count || options->names.count))
		return error_set(err, "give running processes or a command to launch, not both");
	if (options->system && (options->pids.count || options->names.count))
		return error_set(err, "give running processes or --system, not both");
	if (!operands && reader->operands.count)
		return error_set(err, "unexpected '%s'; %s", reader->operands.items[0],
		                 command->launches ? "a command to launch goes after --"
		                                   : "a process goes after -p or --name");
	if (operands && command->needs_operand && !reader->operands.count)
		return error_set(err, "no %s is given", operands->value);
	if (command->needs_target && !options_have_target(options))
		return error_set(err, "no target is given; add %s",
		                 command->launches ? "-p PID, --name PROGRAM or -- COMMAND"
		                                   : "-p PID");
	if (operands) {
		*(word_vec *)((char *)options->config + operands->offset) = reader->operands;
		reader->operands = (word_vec){0};
	}
	return !command->options || !command->options->check ||
	       command->options->check(options->config, err);
}

static bool read_all(struct reader *reader)
{
	for (;;) {
		struct token token = scanner_next(&reader->scanner);

		if (token.kind == TOKEN_END)
			return (!token.word || read_rest(reader)) && finish(reader);
		if (!read_token(reader, &token))
			return false;
		/* -h ends the reading, but only after its own word, which may be a mistake. */
		if (reader->options->help && *scanner_rest(&reader->scanner) != token.word)
			return true;
	}
}

bool command_line_read(const struct command *command, char **argv, struct options *options,
                       struct error *err)
{
	struct reader reader = {.command = command, .options = options, .err = err};

	*options = (struct options){.command = command};
	if (command->options)
		options->config = mem_zalloc(command->options->config_size);
	command_options(command, &reader.rows);
	scanner_start(&reader.scanner, &reader.rows, argv);
	bool ok = read_all(&reader);

	scanner_free(&reader.scanner);
	vec_free(&reader.rows);
	vec_free(&reader.operands);
	return ok;
}

void command_line_free(struct options *options)
{
	if (options->config)
		option_config_free(options->command->options, options->config);
	vec_free(&options->given);
	vec_free(&options->pids);
	vec_free(&options->names);
	vec_free(&options->narrowing.focus);
	vec_free(&options->narrowing.ignore);
	vec_free(&options->narrowing.threads);
}
