/* Compiles a clause. Its text is parsed a second time for that, a statement at a time, so that only
 * one statement's trees are ever in memory. */
#include "base/buffer.h"
#include "base/error.h"
#include "d/compiler/check.h"

static void match_descriptions(struct compiler *c, const struct script_clause *clause)
{
	const struct script_environment *environment = c->environment;
	struct error err;

	for (struct script_description *each = clause->descriptions; each; each = each->next) {
		const char *tag = environment->match(environment->context, each, &err);

		c->position = each->position;
		if (tag)
			fail(c, tag, "%s", err.message);
	}
}

static void check_predicate(struct compiler *c, const void *ast)
{
	c->current.predicate = check(c, ast);
	set_position(c, ast);
	if (!is_scalar(c->current.predicate->type))
		fail(c, "D_PRED_SCALAR",
		     "a predicate must be an integer or a pointer, and this is %s%s",
		     c->current.predicate->type->name,
		     c->current.predicate->type->kind == DTYPE_STRING
		             ? "; compare it with NULL or \"\""
		             : "");
}

static void declare_in(struct compiler *c, const struct ast *statement)
{
	check_statement(c, statement);
}

/* A predicate may read a variable that only its own clause assigns. Then the statements are gone
 * through once beforehand, only to declare their variables. */
static void compile_predicate(struct compiler *c, const struct clause_syntax *syntax)
{
	lexer_replay(c, syntax);
	const struct ast *predicate = parse_predicate(c);

	if (!predicate || attempt_quietly(c, check_predicate, predicate))
		return;
	if (is_one_of(c->error_tag, "D_IDENT_UNDEF D_VAR_UNDEF")) {
		c->dry_run = true;
		parse_body(c, declare_in);
		c->dry_run = false;
		lexer_replay(c, syntax);
		predicate = parse_predicate(c);
	}
	check_predicate(c, predicate);
}

static const char *adaptation(struct compiler *c, int argument)
{
	const struct script_environment *environment = c->environment;
	struct buffer out = {0};

	if (environment->adapt)
		environment->adapt(environment->context, c->current.clause, argument, &out);
	const char *text = out.size ? lasting_printf(c, "%s", buffer_text(&out)) : NULL;

	buffer_free(&out);
	return text;
}

static void ask_for_adaptations(struct compiler *c)
{
	c->current.condition = adaptation(c, -1);
	for (size_t i = 0; c->current.condition && i < ARRAY_SIZE(c->current.arguments); i++)
		c->current.arguments[i] = adaptation(c, (int)i);
}

static void add_provider_condition(struct compiler *c)
{
	if (!c->current.condition)
		return;
	struct expr *condition = check_text(c, c->current.condition), *own = c->current.predicate;

	c->current.predicate = own ? binary(c, "&&", condition, own) : condition;
}

static void compile_statement(struct compiler *c, const struct ast *statement)
{
	emit_statement(c, check_statement(c, statement));
}

void compile_clause(struct compiler *c, struct script_clause *clause,
                    const struct clause_syntax *syntax)
{
	match_descriptions(c, clause);
	c->current = (struct clause_state){.clause = clause};
	ask_for_adaptations(c);
	compile_predicate(c, syntax);
	add_provider_condition(c);
	emit_clause_start(c);
	bool is_empty = !parse_body(c, compile_statement);

	c->position = clause->position;
	if (is_empty || c->current.effects == 1U << EFFECT_SPECULATE)
		emit_statement(c, default_action(c));
	emit_clause_end(c);
	pool_empty(&c->trees);
}
