#include "ui/cli/scanner.h"

#include <string.h>

#include "base/error.h"

/* getopt_long returns this for an operand, and FIRST_ROW plus its index for a row's long name. */
enum {
	OPERAND = 1,
	FIRST_ROW = 256
};

void scanner_start(struct scanner *scanner, const option_row_vec *rows, char **argv)
{
	*scanner = (struct scanner){.rows = rows, .argv = argv};
	while (argv[scanner->argc])
		scanner->argc++;
	/* Operands are to come in order, and a missing value is to be reported as ':'. */
	buffer_printf(&scanner->letters, "-:");
	for (size_t i = 0; i < rows->count; i++) {
		const struct option_row *row = rows->items[i];
		int argument = row->value ? required_argument : no_argument;

		if (row->letter)
			buffer_printf(&scanner->letters, "%c%s", row->letter,
			              row->value ? ":" : "");
		if (row->name)
			vec_push(&scanner->names,
			         (struct option){row->name, argument, NULL, FIRST_ROW + (int)i});
	}
	vec_push(&scanner->names, (struct option){0});
	/* Scanning an empty line from index 0 resets getopt, and leaves optind at 1. */
	optind = 0;
	getopt_long(1, argv, scanner->letters.data, scanner->names.items, NULL);
}

void scanner_free(struct scanner *scanner)
{
	vec_free(&scanner->names);
	buffer_free(&scanner->letters);
	buffer_free(&scanner->spelling);
}

static const struct option_row *identify(struct scanner *scanner, const char *word, int code)
{
	scanner->spelling.size = 0;
	if (word[1] == '-') {
		const struct option_row *row = code ? scanner->rows->items[code - FIRST_ROW] : NULL;

		buffer_add(&scanner->spelling, word, strcspn(word, "="));
		return row && strcmp(row->name, buffer_text(&scanner->spelling) + 2) == 0 ? row
		                                                                          : NULL;
	}
	buffer_printf(&scanner->spelling, "-%c", code);
	vec_foreach (row, scanner->rows)
		if ((*row)->letter == code)
			return *row;
	return NULL;
}

struct token scanner_next(struct scanner *scanner)
{
	struct token token = {.word = *scanner_rest(scanner)};
	int code = getopt_long(scanner->argc, scanner->argv, scanner->letters.data,
	                       scanner->names.items, NULL);

	if (code == -1 || code == OPERAND) {
		token.kind = code == OPERAND ? TOKEN_OPERAND : TOKEN_END;
		return token;
	}
	token.row = identify(scanner, token.word, code == '?' || code == ':' ? optopt : code);
	token.spelling = buffer_text(&scanner->spelling);
	token.value = optarg;
	token.kind = !token.row    ? TOKEN_UNKNOWN
	             : code == ':' ? TOKEN_NO_VALUE
	             : code == '?' ? TOKEN_EXTRA_VALUE
	                           : TOKEN_OPTION;
	return token;
}

char **scanner_rest(const struct scanner *scanner)
{
	return scanner->argv + optind;
}

char *scanner_take(struct scanner *scanner)
{
	return scanner->argv[optind++];
}

bool token_check_value(const struct token *token, struct error *err)
{
	if (token->kind == TOKEN_NO_VALUE)
		return error_set(err, "%s needs a value: %s", token->spelling, token->row->value);
	return token->kind != TOKEN_EXTRA_VALUE ||
	       error_set(err, "%s takes no value", token->spelling);
}
