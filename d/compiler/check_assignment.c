/* Assignment, ++ and --. Assigning to a name that is new declares it. */
#include "d/compiler/check.h"

static const struct ast *new_name(struct compiler *c, const struct ast *target)
{
	const struct ast *name = target->kind == AST_INDEX ? target->left : target;

	if (name->kind != AST_NAME || name_find(c, name->space, name->text) || c->bindings)
		return NULL;
	if (name->space == NAMES_GLOBAL && (is_builtin(c, name->text) || strchr(name->text, '`')))
		return NULL;
	return name;
}

/* Checks the target of an assignment. A new variable is declared with the given type. */
static struct expr *check_target(struct compiler *c, const struct ast *target, struct dtype *type)
{
	const struct ast *name = new_name(c, target);

	if (target->kind == AST_NAME && strchr(target->text, '`') && check(c, target))
		fail(c, "D_OP_WRITE", "%s is read-only; copyout() writes to the target, with -w",
		     target->text);
	if (!name)
		return check(c, target);
	if (type->kind == DTYPE_STRING)
		type = c->string_type;
	if (type->kind == DTYPE_VOID || is_dynamic(type) || type->incomplete)
		fail(c, type->kind == DTYPE_VOID ? "D_OP_INCOMPAT" : "D_OP_DYN",
		     "%s cannot hold a value of type %s", name->text, type->name);
	if (name == target)
		return load_variable(c,
		                     name_define(c, name->space, NAME_VARIABLE, name->text, type));
	if (name->space == NAMES_THIS)
		fail(c, "D_ARR_LOCAL", "an associative array cannot be clause-local; use self->%s",
		     name->text);
	struct call *keys = NEW_TREE(c, struct call, .name = name->text);

	check_list(c, target->list, keys);
	return load_element(
	        c,
	        name_define(c, name->space, NAME_VARIABLE, name->text, keyed_type(c, type, keys)),
	        keys);
}

struct expr *check_operand(struct compiler *c, const struct ast *ast)
{
	bool is_plain_name = ast->kind == AST_NAME && ast->space == NAMES_GLOBAL;

	if (is_plain_name || c->is_quiet || c->expanding || !c->current.clause)
		return check(c, ast);
	return check_target(c, ast, integer_type(c, 8, true));
}

static void require_assignable(struct compiler *c, const char *symbol, const struct expr *target)
{
	if (target->aggregation)
		fail(c, "D_AGG_FUNC",
		     "an aggregation is assigned a function, in a statement of its own");
	if (target->is_read_only)
		fail(c, "D_OP_WRITE", "this variable is read-only");
	if (!target->lvalue)
		fail(c, "D_OP_LVAL", "%s needs something that can be assigned", symbol);
}

/* Compiles an operator such as +=. A shared variable changes in one atomic instruction, if there is
 * one for the operator. An element of a self-> array is loaded and stored instead, so that it is
 * freed when it reaches zero. */
static struct expr *modify(struct compiler *c, const char *symbol, struct expr *target,
                           struct expr *operand, bool gives_old)
{
	const struct lvalue *lvalue = target->lvalue;
	struct dtype *type = target->type;
	struct expr *keep = save_value(c, &operand);
	struct expr *result = binary(c, symbol, target, operand);
	const char *simple = "+-*&|^", *found = strchr(simple, *symbol);

	if (!is_compatible(type, result) || !is_scalar(type))
		fail(c, "D_OP_INCOMPAT", "operands have incompatible types: %s %s= %s", type->name,
		     symbol, operand->type->name);
	if (found && is_integer(type) && !lvalue->bit_size &&
	    !(lvalue->array && lvalue->array->space == NAMES_SELF)) {
		static const uint8_t operations[] = {VM_ADD, VM_SUB, VM_MUL, VM_AND, VM_OR, VM_XOR};
		struct vm_instruction update = {VM_UPDATE, width_of(type),
		                                operations[found - simple], 0};
		struct expr *old =
		        instruction(c, type, update, LIST(operand, address_of(c, lvalue, true)));

		return sequence(
		        c,
		        LIST(keep,
		             gives_old ? old : convert(c, binary(c, symbol, old, operand), type)));
	}
	struct expr *find = save_address(c, &target), *old = target, *read = save_value(c, &old);
	struct expr *write = store(c, target, convert(c, binary(c, symbol, old, operand), type));

	return gives_old ? sequence(c, LIST(keep, find, read, write, old))
	                 : sequence(c, LIST(keep, find, read, write));
}

struct expr *check_step(struct compiler *c, const struct ast *ast)
{
	struct expr *target = check_target(c, ast->left, integer_type(c, 8, true));

	set_position(c, ast);
	if (!is_scalar(target->type))
		fail(c, "D_OP_SCALAR", "%s needs an integer or a pointer, and this is %s",
		     ast->text, target->type->name);
	require_assignable(c, ast->text, target);
	return modify(c, ast->text + 1, target, constant(c, integer_type(c, 4, true), 1),
	              ast->kind == AST_POSTFIX);
}

static struct expr *check_compound(struct compiler *c, const struct ast *ast)
{
	struct expr *operand = check(c, ast->right);
	const struct ast *name = new_name(c, ast->left);

	if (name && !is_integer(operand->type))
		fail(c, "D_VAR_UNDEF", "%s has not yet been declared or assigned", name->text);
	struct expr *target = check_target(c, ast->left, integer_type(c, 8, true));

	set_position(c, ast);
	require_assignable(c, ast->text, target);
	return modify(c, lasting_text(c, ast->text, strlen(ast->text) - 1), target, operand, false);
}

/* The type that an assignment gives to a new variable. Published scripts count on two things. They
 * start a variable at 0 and later keep a time in it, since Solaris gives every scalar 64 bits; so
 * an int is widened, unless it was cast. They also keep (char *)execname or the like for a later
 * firing; so such a variable becomes a string, which holds a copy of the text. */
static struct dtype *implied_type(struct compiler *c, const struct ast *assignment,
                                  const struct expr *value)
{
	struct dtype *type = value->type;
	bool is_cast = assignment->right->kind == AST_CAST;
	bool points_to_string = value->kind == EXPR_INSTRUCTION &&
	                        value->instruction.op == VM_CALL && value->instruction.a == VM_KEEP;

	if (is_integer(type) && type->size == 4 && !is_cast &&
	    (type->is_signed || (is_constant(value) && value->value <= INT32_MAX)))
		return c->elastic_integers[type->is_signed];
	if (points_to_string && is_text(type) && assignment->left->space != NAMES_THIS)
		return c->string_type;
	return type;
}

struct expr *check_assignment(struct compiler *c, const struct ast *ast)
{
	if (!same(ast->text, "="))
		return check_compound(c, ast);
	struct expr *value = materialize(c, check(c, ast->right));

	set_position(c, ast);
	struct expr *target = check_target(c, ast->left, implied_type(c, ast, value));
	struct dtype *type = target->type;

	set_position(c, ast);
	require_assignable(c, "=", target);
	if (is_null(value) && target->lvalue->array && target->lvalue->is_variable)
		return store(c, target, value);
	if (is_null(value) && is_record(type) && target->lvalue->is_variable &&
	    ast->left->space == NAMES_SELF)
		return subroutine(c, c->void_type, VM_CLEAR, 0,
		                  LIST(target, number(c, type->size)));
	if (type->kind == DTYPE_ARRAY && (!is_text(type) || !type->size))
		fail(c, "D_OP_ARRFUN", "an array cannot be assigned; copy it with bcopy()");
	if (!is_compatible(type, value))
		fail(c, "D_OP_INCOMPAT", "operands have incompatible types: %s = %s", type->name,
		     value->type->name);
	if (type->kind == DTYPE_STACK && type->size != value->type->size)
		fail(c, "D_OP_INCOMPAT", "these stacks are of different depths");
	return store(c, target,
	             convert(c, value, type->kind == DTYPE_ARRAY ? c->string_type : type));
}

static void check_unused(struct compiler *c, const void *ast)
{
	check(c, ast);
}

void declare_assigned(struct compiler *c, const struct ast *ast)
{
	bool was_dry = c->dry_run;

	if (ast->kind != AST_ASSIGN || !new_name(c, ast->left))
		return;
	c->dry_run = true;
	attempt_quietly(c, check_unused, ast);
	c->dry_run = was_dry;
}
