/* Tokens, read only when they are asked for: between clauses the parser looks at the raw text,
 * since a probe description is not made of tokens. */
#pragma once
#include "d/compiler/syntax/compiler.h"

#define WHITE_SPACE " \t\n\f\v"

#define KEYWORDS                                                                                   \
	"auto break case char const continue default do double else enum extern float for goto "   \
	"if inline int long offsetof register restrict return self short signed sizeof static "    \
	"string stringof struct switch this translator typedef union unsigned userland void "      \
	"volatile while xlate"

/* The text ends with a NUL, and outlives the compiler. */
void lexer_start(struct compiler *c, const char *file, const char *text, size_t size);

/* Starts again inside a clause that has been parsed. Later declarations must not change its syntax,
 * so its types are those found the first time, and its pragmas are not obeyed again. */
void lexer_replay(struct compiler *c, const struct clause_syntax *syntax);

/* Skips blanks, comments and directives, and returns the text that follows. No token is pending. */
const char *lexer_skip(struct compiler *c);

const struct token *peek(struct compiler *c); /* also sets c->position */
const char *peek_beyond(struct compiler *c);  /* the text after that token and any blanks */
struct token take(struct compiler *c);
bool at_symbol(struct compiler *c, const char *symbol);
bool take_if(struct compiler *c, const char *symbol);
void expect(struct compiler *c, const char *symbol);
const char *expect_name(struct compiler *c);
_Noreturn void fail_expecting(struct compiler *c, const char *wanted);

/* Whether the pending "/" closes a predicate. */
bool at_predicate_end(struct compiler *c);

size_t identifier_length(const char *text);

/* The text of the macro named at *text, just past its "$" or "$$", which it steps over. NULL if
 * it has no value and the defaultargs option is set. */
const char *macro_value(struct compiler *c, const char **text);

/* directive.c: obeys a line that starts with "#", given without it. */
void obey_directive(struct compiler *c, char *line);
