/* Expressions and statements. */
#include <ctype.h>

#include "base/strings.h"
#include "d/compiler/syntax/parser.h"
#include "d/compiler/syntax/types.h"

static struct ast *parse_unary(struct compiler *c);

static struct ast *node(struct compiler *c, enum ast_kind kind, const struct token *token)
{
	struct ast *ast = (c->keeps_syntax ? lasting_allocate : tree_allocate)(c, sizeof(*ast));

	*ast = (struct ast){.kind = kind,
	                    .position = token->position,
	                    .text = token->text,
	                    .value = token->value,
	                    .type = token->type};
	return ast;
}

static bool at_replayed_type(struct compiler *c)
{
	const char *at = peek(c)->position.at;

	return c->lexer.next_type < c->parsed_types.count &&
	       c->parsed_types.items[c->lexer.next_type].start == at;
}

/* A type name in an expression. It is worked out once, since it may define a struct. */
static struct dtype *parse_type_operand(struct compiler *c)
{
	struct parsed_type parsed = {.start = peek(c)->position.at};
	size_t index = c->parsed_types.count;

	if (c->lexer.is_replay) {
		parsed = c->parsed_types.items[c->lexer.next_type++];
		while (peek(c)->position.at < parsed.end)
			take(c);
		return parsed.type;
	}
	parsed.type = parse_type_name(c);
	parsed.end = peek(c)->position.at;
	c->parsed_types.count = index; /* a replay skips those inside this one too */
	if (!c->expanding)
		vec_push(&c->parsed_types, parsed);
	return parsed.type;
}

static void note_assigned(struct compiler *c, const struct ast *target)
{
	const struct ast *name = target->kind == AST_INDEX ? target->left : target;

	if (name->kind == AST_NAME && name->space == NAMES_GLOBAL && !c->lexer.is_replay)
		words_add(c, WORDS_ASSIGNED, name->text);
}

/* A member may have the name of a keyword: the target's structs were not written for D. */
static const char *expect_member(struct compiler *c)
{
	if (peek(c)->kind == TOKEN_SYMBOL && identifier_length(peek(c)->text))
		return take(c).text;
	return expect_name(c);
}

/* offsetof ( type-name , member ) */
static struct ast *parse_offsetof(struct compiler *c, const struct token *token)
{
	struct ast *ast = node(c, AST_OFFSETOF, token);

	expect(c, "(");
	ast->type = parse_type_operand(c);
	expect(c, ",");
	ast->text = expect_member(c);
	expect(c, ")");
	return ast;
}

/* xlate < type-name > ( expression ) */
static struct ast *parse_xlate(struct compiler *c, const struct token *token)
{
	struct ast *ast = node(c, AST_XLATE, token);

	expect(c, "<");
	ast->type = parse_type_operand(c);
	expect(c, ">");
	expect(c, "(");
	ast->left = parse_expression(c);
	expect(c, ")");
	return ast;
}

static struct ast *parse_primary(struct compiler *c)
{
	struct token token = *peek(c);
	struct ast *ast;

	if (take_if(c, "offsetof"))
		return parse_offsetof(c, &token);
	if (take_if(c, "xlate"))
		return parse_xlate(c, &token);
	if (take_if(c, "self") || take_if(c, "this")) {
		ast = node(c, AST_NAME, &token);
		ast->space = same(token.text, "self") ? NAMES_SELF : NAMES_THIS;
		expect(c, "->");
		ast->text = expect_member(c);
		return ast;
	}
	if (!c->lexer.is_replay && at_type(c))
		fail(c, "D_SYNTAX", "syntax error near \"%s\": declarations go outside clauses",
		     token.text);
	if (token.kind == TOKEN_END || token.kind == TOKEN_SYMBOL)
		fail_expecting(c, "an expression");
	take(c);
	if (token.kind == TOKEN_NAME)
		return node(c, AST_NAME, &token);
	if (token.kind == TOKEN_AGGREGATION)
		return node(c, AST_AGGREGATION, &token);
	return node(c, token.kind == TOKEN_INTEGER ? AST_INTEGER : AST_STRING, &token);
}

static struct ast *parse_list(struct compiler *c, const char *close)
{
	struct ast *first = NULL, **link = &first;
	unsigned count = 0;

	do {
		if (++count > SCRIPT_TUPLE_LIMIT)
			fail(c, "D_PROTO_LEN", "the limit is %d arguments or keys",
			     SCRIPT_TUPLE_LIMIT);
		*link = parse_assignment(c);
		link = &(*link)->next;
	} while (take_if(c, ","));
	expect(c, close);
	return first;
}

static struct ast *parse_postfix(struct compiler *c, struct ast *operand)
{
	for (;;) {
		struct token token = *peek(c);
		struct ast *ast;

		if (take_if(c, "[")) {
			ast = node(c, AST_INDEX, &token);
			ast->position = operand->position;
			ast->list = parse_list(c, "]");
		} else if (take_if(c, "(")) {
			if (operand->kind != AST_NAME || operand->space != NAMES_GLOBAL)
				fail(c, "D_FUNC_IDENT",
				     "only the name of a function can be called");
			ast = node(c, AST_CALL, &token);
			ast->position = operand->position;
			ast->list = take_if(c, ")") ? NULL : parse_list(c, ")");
		} else if (take_if(c, ".") || take_if(c, "->")) {
			ast = node(c, same(token.text, ".") ? AST_MEMBER : AST_POINTED, peek(c));
			ast->text = expect_member(c);
		} else if (take_if(c, "++") || take_if(c, "--")) {
			ast = node(c, AST_POSTFIX, &token);
			note_assigned(c, operand);
		} else {
			return operand;
		}
		ast->left = operand;
		operand = ast;
	}
}

/* Whether the text after "(" and a name would make sense if the name were a type's. */
static bool may_end_type(const char *text, bool in_sizeof)
{
	text += strspn(text, "*" WHITE_SPACE);
	if (*text != ')')
		return starts_with(text, "const ");
	text += 1 + strspn(text + 1, WHITE_SPACE);
	return in_sizeof || isalnum((unsigned char)*text) ||
	       (*text && strchr("_$\"'(~!+-*&", *text));
}

/* Whether that text makes sense only if the name is a type's. */
static bool must_end_type(const char *text)
{
	size_t stars = strspn(text, "*" WHITE_SPACE);

	if (text[stars] != ')')
		return false;
	const char *operand = text + stars + 1 + strspn(text + stars + 1, WHITE_SPACE);

	return stars || isalnum((unsigned char)*operand);
}

static bool at_type_operand(struct compiler *c, bool in_sizeof)
{
	if (c->lexer.is_replay)
		return at_replayed_type(c);
	bool at_name = peek(c)->kind == TOKEN_NAME;

	if (at_name && may_end_type(peek_beyond(c), in_sizeof))
		import_typedef(c, peek(c)->text);
	return at_type(c) || (at_name && must_end_type(peek_beyond(c)));
}

/* What follows "(": a cast, the type of a sizeof, or an expression. */
static struct ast *parse_parenthesized(struct compiler *c, const struct token *open, bool in_sizeof)
{
	struct ast *ast;

	if (!at_type_operand(c, in_sizeof)) {
		ast = parse_expression(c);
		expect(c, ")");
		return parse_postfix(c, ast);
	}
	ast = node(c, in_sizeof ? AST_SIZEOF_TYPE : AST_CAST, open);
	ast->type = parse_type_operand(c);
	expect(c, ")");
	if (!in_sizeof)
		ast->left = parse_unary(c);
	return ast;
}

static struct ast *parse_unary(struct compiler *c)
{
	struct token token = *peek(c);
	struct ast *ast;

	enter_nesting(c);
	if (take_if(c, "(")) {
		ast = parse_parenthesized(c, &token, false);
	} else if (token.kind == TOKEN_SYMBOL &&
	           is_one_of(token.text, "+ - ~ ! * & ++ -- sizeof stringof")) {
		take(c);
		ast = node(c, AST_UNARY, &token);
		ast->left = same(token.text, "sizeof") && take_if(c, "(")
		                    ? parse_parenthesized(c, &token, true)
		                    : parse_unary(c);
		if (is_one_of(token.text, "++ --"))
			note_assigned(c, ast->left);
		if (ast->left->kind == AST_SIZEOF_TYPE &&
		    ast->left->position.at == token.position.at)
			ast = ast->left;
	} else {
		ast = parse_postfix(c, parse_primary(c));
	}
	c->depth--;
	return ast;
}

/* How tightly the next token binds as a binary operator; 0 if it is not one. */
static unsigned precedence(struct compiler *c)
{
	if (peek(c)->kind != TOKEN_SYMBOL || at_predicate_end(c))
		return 0;
	return (unsigned)peek(c)->value;
}

static struct ast *parse_binary(struct compiler *c, unsigned weakest)
{
	struct ast *left = parse_unary(c);

	for (unsigned level; (level = precedence(c)) >= weakest;) {
		struct token token = take(c);
		struct ast *ast = node(c, AST_BINARY, &token);

		ast->left = left;
		ast->right = parse_binary(c, level + 1);
		left = ast;
	}
	return left;
}

struct ast *parse_conditional(struct compiler *c)
{
	struct ast *test = parse_binary(c, 1), *ast;

	if (!at_symbol(c, "?"))
		return test;
	ast = node(c, AST_CONDITION, peek(c));
	take(c);
	enter_nesting(c);
	ast->test = test;
	ast->left = parse_expression(c);
	expect(c, ":");
	ast->right = parse_conditional(c);
	c->depth--;
	return ast;
}

struct ast *parse_assignment(struct compiler *c)
{
	struct ast *left = parse_conditional(c), *ast;

	/* Comparisons have been parsed by now, so any symbol with "=" is an assignment. */
	if (peek(c)->kind != TOKEN_SYMBOL || !strchr(peek(c)->text, '='))
		return left;
	note_assigned(c, left);
	ast = node(c, AST_ASSIGN, peek(c));
	take(c);
	enter_nesting(c);
	ast->left = left;
	ast->right = parse_assignment(c);
	c->depth--;
	return ast;
}

struct ast *parse_expression(struct compiler *c)
{
	struct ast *left = parse_assignment(c);

	while (at_symbol(c, ",")) {
		struct ast *ast = node(c, AST_BINARY, peek(c));

		take(c);
		ast->left = left;
		ast->right = parse_assignment(c);
		left = ast;
	}
	return left;
}

/* statement: block | if ( expression ) statement [else statement] | [expression] ;
 * The last ";" of a block may be left out. Returns NULL for an empty statement. */
static struct ast *parse_statement(struct compiler *c)
{
	struct token token = *peek(c);
	struct ast *ast = NULL;

	enter_nesting(c);
	if (at_symbol(c, "{")) {
		ast = parse_block(c);
	} else if (take_if(c, "if")) {
		ast = node(c, AST_IF, &token);
		expect(c, "(");
		ast->test = parse_expression(c);
		expect(c, ")");
		ast->left = parse_statement(c);
		if (take_if(c, "else"))
			ast->right = parse_statement(c);
	} else if (!take_if(c, ";")) {
		ast = parse_expression(c);
		if (!at_symbol(c, "}"))
			expect(c, ";");
	}
	c->depth--;
	return ast;
}

/* Takes the "}" of the block that opened at that line, if it is next. */
static bool take_close(struct compiler *c, uint32_t line)
{
	if (peek(c)->kind == TOKEN_END)
		fail_expecting(c, lasting_printf(c, "\"}\" to close the \"{\" of line %u", line));
	return take_if(c, "}");
}

struct ast *parse_block(struct compiler *c)
{
	struct ast *block = node(c, AST_BLOCK, peek(c)), **link = &block->list;

	expect(c, "{");
	while (!take_close(c, block->position.line)) {
		*link = parse_statement(c);
		if (*link)
			link = &(*link)->next;
	}
	return block;
}

struct ast *parse_predicate(struct compiler *c)
{
	if (!take_if(c, "/"))
		return NULL;
	c->lexer.in_predicate = true;
	struct ast *predicate = parse_expression(c);

	if (!take_if(c, "/"))
		fail_expecting(c, "the \"/\" that ends the predicate");
	c->lexer.in_predicate = false;
	return predicate;
}

size_t parse_body(struct compiler *c, void (*use)(struct compiler *c, const struct ast *statement))
{
	uint32_t line = peek(c)->position.line;
	size_t count = 0;

	if (!take_if(c, "{"))
		return 0;
	while (!take_close(c, line)) {
		const struct ast *statement = parse_statement(c);

		count += statement != NULL;
		if (statement && use)
			use(c, statement);
		pool_empty(&c->trees);
	}
	return count;
}
