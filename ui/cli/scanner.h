/* Splits a command line into options and operands, with getopt_long over rows of options. A long
 * option may not be abbreviated. getopt's state is global, so only one scan can run at a time. */
#pragma once
#include <getopt.h>

#include "base/buffer.h"
#include "base/option.h"

typedef VEC(const struct option_row *) option_row_vec;

struct scanner {
	const option_row_vec *rows;
	char **argv;
	int argc;
	VEC(struct option) names;
	struct buffer letters, spelling;
};

enum token_kind {
	TOKEN_END, /* no word is left, or "--" was read */
	TOKEN_OPERAND,
	TOKEN_OPTION,
	TOKEN_UNKNOWN,
	TOKEN_NO_VALUE,    /* the option needs a value, and no word is left */
	TOKEN_EXTRA_VALUE, /* a flag is written as --flag=value */
};

struct token {
	enum token_kind kind;
	const char *word;             /* the word that it starts in; NULL if none was left */
	const struct option_row *row; /* NULL unless it is a known option */
	const char *spelling;         /* "-p" or "--pid"; valid until the next token */
	const char *value;            /* or NULL */
};

/* Begins at argv[1]; argv ends with NULL. The scanner borrows both arguments. */
void scanner_start(struct scanner *scanner, const option_row_vec *rows, char **argv);
void scanner_free(struct scanner *scanner);

struct token scanner_next(struct scanner *scanner);

/* The words that are left, starting with the one that the next token is in. */
char **scanner_rest(const struct scanner *scanner);

/* Takes the next word as it is. */
char *scanner_take(struct scanner *scanner);

/* For TOKEN_NO_VALUE and TOKEN_EXTRA_VALUE, fills err and returns false. */
bool token_check_value(const struct token *token, struct error *err);
