/* What is checked anew at each use: inlines, the members of translators, and args[]. */
#include <stdio.h>

#include "base/error.h"
#include "d/compiler/check.h"

#define NAME_SIZE 216

static struct expr *check_with(struct compiler *c, const struct ast *body, struct binding *bindings,
                               bool at_use)
{
	struct binding *outer = c->bindings;

	c->bindings = bindings;
	c->expanding += at_use;
	struct expr *value = check(c, body);

	c->expanding -= at_use;
	c->bindings = outer;
	return value;
}

static struct binding *bind(struct compiler *c, struct binding *next, const char *name,
                            struct expr *value)
{
	return NEW_TREE(c, struct binding, .next = next, .name = name, .value = value);
}

/* A value of that type, for checking an expression that will not be run. */
static struct expr *unknown_value(struct compiler *c, struct dtype *type)
{
	return instruction(c, type, OP(.op = VM_PUSH), NULL, 0);
}

static const struct translator *find_translator(struct compiler *c, const struct dtype *output,
                                                const struct expr *input)
{
	const struct translator *compatible = NULL;

	if (output->kind == DTYPE_POINTER)
		output = output->target;
	for (const struct translator *each = output->translators; each; each = each->next) {
		count_steps(c, 1);
		if (same_type(each->input, input->type))
			return each;
		if (!compatible && is_compatible(each->input, input))
			compatible = each;
	}
	return compatible;
}

struct expr *translate(struct compiler *c, struct dtype *output, struct expr *input)
{
	input = materialize(c, input);
	const struct translator *translator = find_translator(c, output, input);

	if (!translator)
		fail(c, "D_XLATE_NONE", "there is no translator from %s to %s", input->type->name,
		     output->name);
	struct expr *value = sequence(c, LIST(convert(c, input, translator->input)));
	char *name = tree_allocate(c, NAME_SIZE);

	snprintf(name, NAME_SIZE, "translated %.200s", output->name);
	value->type =
	        NEW_TREE(c, struct dtype, .kind = DTYPE_TRANSLATED, .target = output, .name = name);
	value->translator = translator;
	return value;
}

static struct expr *as_inline(struct compiler *c, struct dtype *type, struct expr *value)
{
	if (value->type->kind == DTYPE_TRANSLATED && same_type(type, value->type->target))
		return value;
	if (is_compatible(type, value))
		return convert(c, value, type);
	if (!find_translator(c, type, value))
		fail(c, "D_OP_INCOMPAT", "an inline of type %s cannot have a value of type %s",
		     type->name, value->type->name);
	return translate(c, type, value);
}

struct expr *check_inline(struct compiler *c, struct dtype *type, const struct ast *body)
{
	bool keyed = type->kind == DTYPE_ASSOCIATIVE;
	struct binding *bindings = NULL;

	for (struct dtype_member *key = keyed ? type->members : NULL; key; key = key->next)
		bindings = bind(c, bindings, key->name, unknown_value(c, key->type));
	return as_inline(c, keyed ? type->target : type, check_with(c, body, bindings, false));
}

struct expr *expand_inline(struct compiler *c, const struct name *name, struct call *keys)
{
	struct binding *bindings = NULL;
	size_t index = 0;

	if (keys)
		match_keys(c, name->type, keys, true);
	for (struct dtype_member *key = keys ? name->type->members : NULL; key; key = key->next)
		bindings = bind(c, bindings, key->name, keys->arguments[index++]);
	struct expr *value = as_inline(c, keys ? name->type->target : name->type,
	                               check_with(c, name->body, bindings, true));
	struct expr *copy = retyped(c, value, value->type);

	copy->literal = value->literal;
	copy->is_read_only = true;
	return copy;
}

static struct expr *translate_member(struct compiler *c, const struct translator *translator,
                                     const struct translation *translation, struct expr *input,
                                     bool at_use)
{
	struct expr *value = check_with(c, translation->body,
	                                bind(c, NULL, translator->parameter, input), at_use);
	struct dtype_member member;

	find_member(c, translator->output, translation->member, &member);
	if (!is_compatible(member.type, value))
		fail(c, "D_XLATE_INCOMPAT",
		     "member %s is of type %s, and its translation of type %s", member.name,
		     member.type->name, value->type->name);
	value = convert(c, value,
	                is_text(member.type) && member.type->kind == DTYPE_ARRAY ? c->string_type
	                                                                         : member.type);
	return retyped(c, value, value->type);
}

void check_translation(struct compiler *c, const struct translator *translator,
                       const struct translation *member)
{
	translate_member(c, translator, member, unknown_value(c, translator->input), false);
}

struct expr *translated_member(struct compiler *c, const struct expr *translated, const char *name)
{
	const struct translator *translator = translated->translator;

	for (const struct translation *each = translator->members; each; each = each->next) {
		if (same(each->member, name))
			return translate_member(c, translator, each, translated->operands[0], true);
		count_steps(c, 1);
	}
	fail(c, "D_XLATE_NOCONV", "the translator to %s gives no value for %s",
	     translator->output->name, name);
}

struct expr *materialize(struct compiler *c, struct expr *value)
{
	if (value->type->kind != DTYPE_TRANSLATED)
		return value;
	const struct translator *translator = value->translator;
	struct dtype *type = translator->output;
	struct expr *whole =
	        constant(c, type, VM_ADDRESS(VM_REGION_TEMPORARY, add_temporary(c, type->size)));
	struct expr *input = value->operands[0], *steps = save_value(c, &input);

	steps = sequence(c, LIST(steps, subroutine(c, c->void_type, VM_CLEAR, 0,
	                                           LIST(whole, number(c, type->size)))));
	for (const struct translation *each = translator->members; each; each = each->next) {
		struct dtype_member member;

		find_member(c, type, each->member, &member);
		struct expr *target =
		        load_part(c, whole, member.type, number(c, member.offset), &member);

		steps = sequence(
		        c, LIST(steps, store(c, target,
		                             translate_member(c, translator, each, input, true))));
	}
	return sequence(c, LIST(steps, retyped(c, whole, value->type->target)));
}

struct expr *check_text(struct compiler *c, const char *text)
{
	struct lexer outer = c->lexer;

	c->expanding++;
	lexer_start(c, library_file, text, strlen(text));
	const struct ast *ast = at_symbol(c, "{") ? parse_block(c) : parse_expression(c);

	c->lexer = outer;
	c->expanding--;
	return check_with(c, ast, NULL, true);
}

struct expr *typed_argument(struct compiler *c, struct expr *index)
{
	const struct script_environment *environment = c->environment;
	struct script_argument argument = {0};
	struct error err;

	if (!is_constant(index))
		fail(c, "D_ARGS_TYPE", "the index of args[] must be a constant");
	if (!c->current.clause)
		fail(c, "D_ARGS_NONE", "args[] means something only inside a clause");
	const char *tag = environment->argument(environment->context, c->current.clause,
	                                        index->value, &argument, &err);

	if (tag)
		fail(c, tag, "%s", err.message);
	if (!argument.type)
		return check_text(c, argument.expression);
	struct dtype *type = import_type(c, argument.type);

	if (!is_scalar(type) && (type->kind != DTYPE_FLOAT || type->size > 8))
		fail(c, "D_ARGS_TYPE",
		     "this argument is of type %s, and only numbers and pointers can be read",
		     type->name);
	return host_variable(c, type, VM_ARGUMENT, number(c, argument.slot));
}
