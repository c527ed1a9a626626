/* Private to d/compiler/: the syntax tree, and the parser's parts. Declarations take effect as they
 * are parsed, since a typedef changes the syntax of what follows. Clauses are checked later, in
 * clause.c. */
#pragma once
#include "d/compiler/syntax/lexer.h"

enum ast_kind {
	AST_INTEGER,
	AST_STRING,
	AST_NAME, /* in `space` */
	AST_AGGREGATION,
	AST_UNARY, /* sizeof and stringof too */
	AST_POSTFIX,
	AST_BINARY,
	AST_ASSIGN,
	AST_CONDITION,
	AST_MEMBER,  /* left.text */
	AST_POINTED, /* left->text */
	AST_INDEX,   /* left[list] */
	AST_CALL,    /* left(list) */
	AST_CAST,
	AST_XLATE,
	AST_SIZEOF_TYPE,
	AST_OFFSETOF,
	AST_IF,
	AST_BLOCK,
};

struct ast {
	enum ast_kind kind;
	struct script_position position;
	const char *text; /* an operator, a name or a string */
	enum name_space space;
	uint64_t value;
	struct dtype *type;
	struct ast *test, *left, *right;
	struct ast *list, *next;
};

/* parse_expression.c */
struct ast *parse_expression(struct compiler *c);
struct ast *parse_conditional(struct compiler *c); /* no comma or assignment at its top */
struct ast *parse_assignment(struct compiler *c);
struct ast *parse_block(struct compiler *c);
struct ast *parse_predicate(struct compiler *c); /* NULL if none comes next */

/* Parses a clause's block, if one comes next, and returns how many statements it has. Each is given
 * to `use`, which may be NULL, and then all trees are freed. */
size_t parse_body(struct compiler *c, void (*use)(struct compiler *c, const struct ast *statement));

/* parse_type.c */
struct specifiers {
	const char *storage; /* "self", "typedef" and so on; "" if none was given */
	struct dtype *type;
	bool has_tag;
};

struct declarator {
	const char *name; /* or NULL */
	struct dtype *type;
	bool is_open_array;
};

void add_type_words(struct compiler *c);
bool starts_type(struct compiler *c, const char *word);
bool at_type(struct compiler *c);
struct specifiers parse_specifiers(struct compiler *c);
struct declarator parse_declarator(struct compiler *c, struct dtype *base);
struct dtype *parse_type_name(struct compiler *c);
void skip_group(struct compiler *c, const char *open, const char *close);
void require_complete(struct compiler *c, struct dtype *type, const char *name);

/* parse_declaration.c */
void parse_declaration(struct compiler *c);
void require_unused_name(struct compiler *c, const char *name);

/* parse_program.c: parses all of the lexer's text. */
void parse_program(struct compiler *c, const struct script_source *source, size_t index);
