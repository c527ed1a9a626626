/* Names, members, subscripts, casts and statements. */
#include <inttypes.h>

#include "d/compiler/check.h"

void set_position(struct compiler *c, const struct ast *ast)
{
	if (!c->expanding)
		c->position = ast->position;
}

void check_list(struct compiler *c, const struct ast *list, struct call *out)
{
	struct script_position position = c->position;

	for (out->count = 0; list; list = list->next)
		out->arguments[out->count++] = check(c, list);
	c->position = position;
}

static void refuse_kernel_name(struct compiler *c, const char *name)
{
	if (!is_one_of(name, "curthread chip lgrp pset root"))
		return;
	c->script->wants_kernel = true;
	fail(c, "D_IDENT_UNDEF",
	     "%s needs the kernel engine; without it, the nearest are tid, cpu, curpsinfo and "
	     "curlwpsinfo",
	     name);
}

static _Noreturn void fail_undefined(struct compiler *c, const struct ast *name)
{
	struct near_search near = {.wanted = name->text};

	set_position(c, name);
	if (!c->is_quiet)
		names_offer(c, name->space, &near);
	if (name->space != NAMES_GLOBAL)
		fail(c, "D_VAR_UNDEF", "%s->%s has not yet been declared or assigned%s",
		     name->space == NAMES_SELF ? "self" : "this", name->text, suggestion(c, &near));
	refuse_kernel_name(c, name->text);
	if (!c->is_quiet)
		builtins_offer(&near, false);
	fail(c, "D_IDENT_UNDEF", "%s has not yet been declared or assigned%s", name->text,
	     suggestion(c, &near));
}

static struct expr *find_binding(struct compiler *c, const struct ast *ast)
{
	for (struct binding *binding = c->bindings; binding; binding = binding->next) {
		if (ast->space == NAMES_GLOBAL && same(binding->name, ast->text))
			return binding->value;
		count_steps(c, 1);
	}
	return NULL;
}

static struct expr *check_name(struct compiler *c, const struct ast *ast)
{
	struct expr *value = find_binding(c, ast);

	if (ast->space == NAMES_GLOBAL && strchr(ast->text, '`'))
		return scoped_variable(c, ast->text);
	if (!value && ast->space == NAMES_GLOBAL)
		import_enumerator(c, ast->text);
	struct name *name = name_find(c, ast->space, ast->text);

	if (!value && !name && ast->space == NAMES_GLOBAL)
		value = builtin_variable(c, ast->text);
	if (value)
		return value;
	if (!name)
		fail_undefined(c, ast);
	if (name->kind == NAME_EXTERN)
		fail(c, "D_IDENT_UNDEF", "%s is declared extern, and a script cannot link to it",
		     name->text);
	if (name->type->kind == DTYPE_ASSOCIATIVE)
		fail(c, "D_IDENT_BADREF", "%s is an associative array, and needs its keys",
		     name->text);
	if (name->kind == NAME_ENUMERATOR)
		return constant(c, name->type, (uint64_t)name->value);
	return name->kind == NAME_INLINE ? expand_inline(c, name, NULL) : load_variable(c, name);
}

struct expr *dereference(struct compiler *c, struct expr *pointer)
{
	struct dtype *type = pointer->type;

	if (type->kind == DTYPE_TRANSLATED && type->target->kind == DTYPE_POINTER)
		return translate(c, type->target->target, pointer->operands[0]);
	if (!is_address(type))
		fail(c, "D_DEREF_NONPTR", "a value of type %s is not a pointer", type->name);
	if (!points_to_sized(type))
		fail(c, type->target->kind == DTYPE_VOID ? "D_DEREF_VOID" : "D_DEREF_FUNC",
		     "a pointer to %s cannot be followed; cast it first", type->target->name);
	complete_type(c, type->target);
	if (type->kind == DTYPE_ARRAY)
		return load_part(c, pointer, type->target, number(c, 0), NULL);
	return load(c, type->target, (struct lvalue){.address = pointer});
}

static struct dtype_member require_member(struct compiler *c, struct dtype *record,
                                          const char *name, const char *tag)
{
	struct dtype_member member;

	if (!complete_type(c, record))
		fail(c, "D_OP_INCOMPLETE", "%s is not defined; %s", record->name,
		     c->options->in_kernel
		             ? "define it in the script, or load the kernel's module that has it"
		             : "define it in the script, or give the target debug information");
	if (!find_member(c, record, name, &member))
		fail(c, tag, "%s is not a member of %s%s", name, record->name,
		     suggest_member(c, record, name));
	return member;
}

static struct expr *check_member(struct compiler *c, const struct ast *ast)
{
	struct expr *whole = check(c, ast->left);
	bool translated = whole->type->kind == DTYPE_TRANSLATED;
	struct dtype *type = translated ? whole->type->target : whole->type;

	set_position(c, ast);
	if (ast->kind == AST_POINTED) {
		if (type->kind != DTYPE_POINTER)
			fail(c, "D_OP_PTR", "-> needs a pointer, and this is %s%s", type->name,
			     is_integer(type) ? "; cast it, or use args[] in place of argN" : "");
		type = type->target;
	}
	if (!is_record(type))
		fail(c, "D_OP_SOU", "only a struct or union has members, and this is %s",
		     type->name);
	struct dtype_member member = require_member(c, type, ast->text, "D_TYPE_MEMBER");

	if (translated)
		return translated_member(c, whole, ast->text);
	if (ast->kind == AST_POINTED)
		whole = dereference(c, whole);
	return load_part(c, whole, member.type, number(c, member.offset), &member);
}

static struct expr *index_array(struct compiler *c, struct expr *array, struct expr *index)
{
	struct dtype *type = array->type, *word = integer_type(c, 8, true);

	/* An array of no elements or one, at the end of a struct, stands for one of any size. */
	if (type->count > 1 || (array->lvalue && array->lvalue->is_static)) {
		if (is_constant(index) && index->value >= type->count)
			fail(c, "D_ARR_BOUNDS", "index %" PRId64 " is outside an array of %u",
			     (int64_t)index->value, type->count);
		if (!is_constant(index))
			index = instruction(c, word, OP(.op = VM_BOUND, .c = type->count),
			                    LIST(index));
	}
	return load_part(c, array, type->target,
	                 operate(c, word, VM_MUL, index, number(c, type->target->size)), NULL);
}

static struct expr *check_index(struct compiler *c, const struct ast *ast)
{
	const struct ast *left = ast->left;
	struct call *keys = NEW_TREE(c, struct call, .name = left->text);
	struct expr *base;

	check_list(c, ast->list, keys);
	if (left->kind == AST_AGGREGATION)
		return check(c, left);
	if (left->kind == AST_NAME && !find_binding(c, left)) {
		struct name *name = name_find(c, left->space, left->text);

		if (name && name->kind != NAME_EXTERN && name->type->kind == DTYPE_ASSOCIATIVE)
			return name->kind == NAME_INLINE ? expand_inline(c, name, keys)
			                                 : load_element(c, name, keys);
		if (!name && left->space == NAMES_GLOBAL &&
		    (base = builtin_element(c, left->text, keys)))
			return base;
	}
	base = check(c, left);
	if (base->aggregation)
		fail(c, "D_AGG_MDIM", "an aggregation takes one list of keys: write [a, b]");
	if (keys->count > 1)
		fail(c, "D_ARR_BADREF", "only an associative array takes more than one key");
	if (base->type->kind == DTYPE_ARRAY && is_integer(keys->arguments[0]->type))
		return index_array(c, base, keys->arguments[0]);
	return dereference(c, binary(c, "+", base, keys->arguments[0]));
}

static struct expr *check_cast(struct compiler *c, const struct ast *ast)
{
	struct expr *value = check(c, ast->left);
	struct dtype *type = ast->type, *from = value->type;
	bool from_word = is_scalar(from) || is_address(from);

	set_position(c, ast);
	if (type->is_enum)
		complete_type(c, type);
	if (type->kind == DTYPE_VOID)
		return sequence(c, LIST(materialize(c, value), nothing(c)));
	if (from_word && (is_scalar(type) || type->kind == DTYPE_STRING))
		return convert(c, value, type);
	if (!same_type(type, from) || is_dynamic(from))
		fail(c, "D_CAST_INVAL", "%s cannot be cast to %s", from->name, type->name);
	return value;
}

static struct expr *check_offsetof(struct compiler *c, const struct ast *ast)
{
	if (!is_record(ast->type) || !complete_type(c, ast->type))
		fail(c, "D_OFFSETOF_TYPE",
		     "offsetof needs a struct or union that is defined, and %s is not",
		     ast->type->name);
	struct dtype_member member = require_member(c, ast->type, ast->text, "D_UNKNOWN");

	if (member.bit_size)
		fail(c, "D_OFFSETOF_BITFIELD", "%s is a bit-field, which has no offset", ast->text);
	return constant(c, integer_type(c, 8, false), member.offset);
}

static struct expr *check_node(struct compiler *c, const struct ast *ast)
{
	switch (ast->kind) {
	case AST_INTEGER:
		return constant(c, ast->type, ast->value);
	case AST_STRING:
		return string_constant(c, ast->text);
	case AST_NAME:
		return check_name(c, ast);
	case AST_AGGREGATION:
		return name_aggregation(c, ast->text);
	case AST_UNARY:
	case AST_SIZEOF_TYPE:
		return is_one_of(ast->text, "++ --") ? check_step(c, ast) : check_unary(c, ast);
	case AST_POSTFIX:
		return check_step(c, ast);
	case AST_BINARY:
		return check_binary(c, ast);
	case AST_ASSIGN:
		return check_assignment(c, ast);
	case AST_CONDITION:
		return check_condition(c, ast, check);
	case AST_MEMBER:
	case AST_POINTED:
		return check_member(c, ast);
	case AST_INDEX:
		return check_index(c, ast);
	case AST_CALL:
		return check_call(c, ast);
	case AST_CAST:
		return check_cast(c, ast);
	case AST_XLATE:
		return translate(c, ast->type, check(c, ast->left));
	case AST_BLOCK:
		return check_statement(c, ast);
	default:
		return check_offsetof(c, ast);
	}
}

/* A long name or string costs more steps. */
static size_t steps_for(const struct ast *ast)
{
	bool names_left = ast->kind == AST_INDEX || ast->kind == AST_CALL;

	return 1 + strlen(names_left ? ast->left->text : ast->text) / 64;
}

struct expr *check(struct compiler *c, const struct ast *ast)
{
	set_position(c, ast);
	count_steps(c, steps_for(ast));
	enter_nesting(c);
	struct expr *value = check_node(c, ast);

	c->depth--;
	return value;
}

bool constant_value(struct compiler *c, const struct ast *ast, int64_t *value)
{
	struct script_position position = c->position;
	bool was_dry = c->dry_run;

	c->dry_run = true;
	const struct expr *result = check(c, ast);

	c->dry_run = was_dry;
	c->position = position;
	*value = (int64_t)result->value;
	return is_constant(result);
}

static struct expr *check_block(struct compiler *c, const struct ast *block)
{
	size_t count = 0;

	for (const struct ast *statement = block->list; statement; statement = statement->next)
		count++;
	struct expr **steps = tree_allocate(c, (count + 1) * sizeof(*steps)), **step = steps;

	for (const struct ast *statement = block->list; statement; statement = statement->next)
		*step++ = check_statement(c, statement);
	*step = nothing(c);
	return sequence(c, steps, count + 1);
}

/* The branches exclude each other, so the actions of one do not restrict those of the other. */
static struct expr *check_if(struct compiler *c, const struct ast *ast)
{
	struct expr *test = check(c, ast->test);
	unsigned before = c->current.effects;

	if (!is_scalar(test->type))
		fail(c, "D_PRED_SCALAR",
		     "a condition must be an integer or a pointer, and this is %s",
		     test->type->name);
	struct expr *then = check_statement(c, ast->left);
	unsigned after = c->current.effects;

	c->current.effects = before;
	struct expr *otherwise = check_statement(c, ast->right);

	c->current.effects |= after;
	return choice(c, c->void_type, test, then, otherwise);
}

struct expr *check_statement(struct compiler *c, const struct ast *ast)
{
	if (!ast)
		return nothing(c);
	if (ast->kind == AST_BLOCK)
		return check_block(c, ast);
	if (ast->kind == AST_IF)
		return check_if(c, ast);
	if (ast->kind == AST_CONDITION)
		return check_condition(c, ast, check_statement);
	if (ast->kind == AST_ASSIGN && same(ast->text, "=")) {
		const struct ast *target =
		        ast->left->kind == AST_INDEX ? ast->left->left : ast->left;

		if (target->kind == AST_AGGREGATION)
			return check_aggregate(c, ast);
	}
	struct expr *value = check(c, ast);

	set_position(c, ast);
	if (value->aggregation)
		fail(c, "D_AGG_NULL",
		     "an aggregation must be assigned a function, as in %s = count()",
		     value->aggregation->text);
	if (value->type->kind == DTYPE_AGGREGATING)
		fail(c, "D_CG_EXPR",
		     "an aggregating function must be assigned, as in @name = count()");
	if (is_dynamic(value->type))
		fail(c, "D_CG_DYN", "a translation must be used: take a member, or assign it");
	if (ast->kind == AST_CALL &&
	    (value->type->kind == DTYPE_STACK || value->type->kind == DTYPE_SYMBOL))
		return trace_value(c, value);
	return value;
}
