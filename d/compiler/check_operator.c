/* The operators that assign nothing. */
#include "d/compiler/check.h"

static struct dtype *promoted(struct compiler *c, const struct dtype *type)
{
	if (type->is_elastic)
		return c->elastic_integers[type->is_signed];
	return type->size < 4 ? integer_type(c, 4, true)
	                      : integer_type(c, type->size, type->is_signed);
}

/* C's usual arithmetic conversions, except that in D two narrow operands stay narrow. */
static struct dtype *common_type(struct compiler *c, const struct expr *left,
                                 const struct expr *right)
{
	struct dtype *a = integer_type(c, nominal_size(left->type), left->type->is_signed);
	struct dtype *b = integer_type(c, nominal_size(right->type), right->type->is_signed);
	struct dtype *common = a->size > b->size || (a->size == b->size && !a->is_signed) ? a : b;

	if (common->size < 8 && (left->type->is_elastic || right->type->is_elastic))
		return c->elastic_integers[common->is_signed];
	return common;
}

static struct expr *truth(struct compiler *c, struct expr *value)
{
	struct dtype *type = integer_type(c, 4, true);

	if (value->kind == EXPR_INSTRUCTION && value->instruction.op >= VM_EQ &&
	    value->instruction.op <= VM_LAST_BINARY)
		return retyped(c, value, type);
	return operate(c, type, VM_NE, value, number(c, 0));
}

static void require_scalar(struct compiler *c, const char *symbol, const struct expr *value)
{
	if (!is_scalar(value->type))
		fail(c, "D_OP_SCALAR", "%s needs an integer or a pointer, and this is %s%s", symbol,
		     value->type->name,
		     value->type->kind == DTYPE_STRING ? "; compare it with NULL or \"\"" : "");
}

static struct expr *check_sizeof(struct compiler *c, const struct ast *ast)
{
	struct dtype *type = ast->type;

	if (ast->kind != AST_SIZEOF_TYPE && ast->left->kind == AST_SIZEOF_TYPE)
		return check(c, ast->left);
	if (ast->kind != AST_SIZEOF_TYPE) {
		bool was_dry = c->dry_run;

		c->dry_run = true;
		const struct expr *value = check(c, ast->left);

		c->dry_run = was_dry;
		if (value->lvalue && value->lvalue->bit_size)
			fail(c, "D_SIZEOF_BITFIELD", "a bit-field has no size in bytes");
		if (value->literal)
			return constant(c, integer_type(c, 8, false), strlen(value->literal) + 1);
		type = value->type->kind == DTYPE_TRANSLATED ? value->type->target : value->type;
	}
	if (!complete_type(c, type) || !size_of(c, type))
		fail(c, "D_SIZEOF_TYPE", "the size of %s is not known", type->name);
	return constant(c, integer_type(c, 8, false),
	                is_integer(type) ? nominal_size(type) : size_of(c, type));
}

static struct expr *take_address(struct compiler *c, struct expr *value)
{
	const struct lvalue *lvalue = value->lvalue;

	if (value->aggregation || value->is_read_only || (lvalue && lvalue->is_variable))
		fail(c, "D_ADDROF_VAR",
		     "a variable has no address; alloca() gives memory that has");
	if (!lvalue)
		fail(c, "D_ADDROF_LVAL", "this is a value, and has no address");
	if (lvalue->bit_size)
		fail(c, "D_ADDROF_BITFIELD", "a bit-field has no address");
	return retyped(c, address_of(c, lvalue, true), pointer_to(c, value->type));
}

struct expr *check_unary(struct compiler *c, const struct ast *ast)
{
	if (ast->kind == AST_SIZEOF_TYPE || same(ast->text, "sizeof"))
		return check_sizeof(c, ast);
	char symbol = ast->text[0];
	struct expr *value = (strchr("!+-~", symbol) ? check_operand : check)(c, ast->left);
	struct dtype *type = value->type;

	set_position(c, ast);
	if (symbol == '*')
		return dereference(c, value);
	if (symbol == '&')
		return take_address(c, value);
	if (symbol == 's') {
		if (!is_scalar(type) && !is_address(type))
			fail(c, "D_STRINGOF_TYPE", "stringof needs an address, and this is %s",
			     type->name);
		return to_string(c, value);
	}
	if (symbol == '!') {
		require_scalar(c, "!", value);
		return operate(c, integer_type(c, 4, true), VM_EQ, value, number(c, 0));
	}
	if (!is_integer(type))
		fail(c, symbol == '~' ? "D_OP_INT" : "D_OP_ARITH",
		     "%c needs an integer, and this is %s", symbol, type->name);
	type = promoted(c, type);
	if (symbol == '~')
		return operate(c, type, VM_XOR, value, number(c, -1));
	return symbol == '-' ? operate(c, type, VM_SUB, number(c, 0), value)
	                     : convert(c, value, type);
}

static _Noreturn void fail_incompatible(struct compiler *c, const char *symbol,
                                        const struct expr *left, const struct expr *right)
{
	fail(c, "D_OP_INCOMPAT", "operands have incompatible types: %s %s %s", left->type->name,
	     symbol, right->type->name);
}

static struct expr *pointer_arithmetic(struct compiler *c, const char *symbol, struct expr *left,
                                       struct expr *right)
{
	struct dtype *word = integer_type(c, 8, true);
	struct expr *pointer = is_address(left->type) ? left : right;
	struct expr *other = pointer == left ? right : left;
	bool subtracts = *symbol == '-';
	bool difference = subtracts && is_address(other->type) && is_compatible(left->type, right);

	if (!is_address(pointer->type) || (!is_integer(other->type) && !difference))
		fail_incompatible(c, symbol, left, right);
	struct dtype *target = pointer->type->target;

	if (!complete_type(c, target) || !size_of(c, target))
		fail(c, is_integer(left->type) && subtracts ? "D_OP_VFPTR" : "D_OP_INCOMPAT",
		     "%s needs the size of what %s points to; cast it to char *", symbol,
		     pointer->type->name);
	if (subtracts && pointer != left)
		fail_incompatible(c, symbol, left, right);
	struct expr *size = number(c, size_of(c, target));

	if (difference)
		return operate(c, word, VM_SDIV, operate(c, word, VM_SUB, left, right), size);
	return operate(c,
	               pointer->type->kind == DTYPE_STRING ? c->string_type : pointer_to(c, target),
	               subtracts ? VM_SUB : VM_ADD, pointer, operate(c, word, VM_MUL, other, size));
}

static struct expr *compare(struct compiler *c, const char *symbol, struct expr *left,
                            struct expr *right)
{
	struct dtype *result = integer_type(c, 4, true);
	enum vm_op op = *symbol == '=' ? VM_EQ : VM_NE;
	bool is_signed = false;

	if (is_integer(left->type) && is_integer(right->type)) {
		struct dtype *type = common_type(c, left, right);

		left = convert(c, left, type);
		right = convert(c, right, type);
		is_signed = type->is_signed;
	} else if (!(is_address(left->type) && is_compatible(left->type, right)) &&
	           !(is_address(right->type) && is_compatible(right->type, left))) {
		fail_incompatible(c, symbol, left, right);
	} else if ((left->type->kind == DTYPE_STRING || right->type->kind == DTYPE_STRING) &&
	           !is_null(left) && !is_null(right)) {
		bool with_empty =
		        (left->literal && !*left->literal) || (right->literal && !*right->literal);

		left = instruction(c, result, OP(.op = VM_COMPARE, .a = with_empty),
		                   LIST(to_string(c, left), to_string(c, right)));
		right = number(c, 0);
		is_signed = true;
	}
	if (*symbol == '<' || *symbol == '>')
		op = (is_signed ? VM_SLT : VM_ULT) + 2 * (*symbol == '>') + (symbol[1] == '=');
	return operate(c, result, op, left, right);
}

static struct expr *logical(struct compiler *c, const char *symbol, struct expr *left,
                            struct expr *right)
{
	struct dtype *type = integer_type(c, 4, true);

	require_scalar(c, symbol, left);
	require_scalar(c, symbol, right);
	if (*symbol == '&')
		return choice(c, type, left, truth(c, right), number(c, 0));
	if (*symbol == '|')
		return choice(c, type, left, number(c, 1), truth(c, right));
	return operate(c, type, VM_NE, truth(c, left), truth(c, right));
}

static enum vm_op integer_operation(char symbol, bool is_signed)
{
	static const char symbols[] = "+-*/%&|^<>";
	static const uint8_t operations[2][sizeof(symbols)] = {
	        {VM_ADD, VM_SUB, VM_MUL, VM_UDIV, VM_UREM, VM_AND, VM_OR, VM_XOR, VM_SHL, VM_SHR},
	        {VM_ADD, VM_SUB, VM_MUL, VM_SDIV, VM_SREM, VM_AND, VM_OR, VM_XOR, VM_SHL, VM_SAR}};

	return operations[is_signed][strchr(symbols, symbol) - symbols];
}

struct expr *binary(struct compiler *c, const char *symbol, struct expr *left, struct expr *right)
{
	if (is_one_of(symbol, "&& || ^^"))
		return logical(c, symbol, left, right);
	if (is_one_of(symbol, "== != < <= > >="))
		return compare(c, symbol, left, right);
	if (!is_integer(left->type) || !is_integer(right->type)) {
		if (is_one_of(symbol, "+ -"))
			return pointer_arithmetic(c, symbol, left, right);
		fail(c, is_one_of(symbol, "* / %") ? "D_OP_ARITH" : "D_OP_INT",
		     "%s needs integers, and has %s and %s", symbol, left->type->name,
		     right->type->name);
	}
	bool shifts = is_one_of(symbol, "<< >>");
	struct dtype *type = shifts ? promoted(c, left->type) : common_type(c, left, right);

	if (*symbol == '<' && is_constant(left) && !is_constant(right) && type->is_signed &&
	    type->size == 4)
		type = c->elastic_integers[true]; /* 1 << n does not overflow either */
	if (shifts && type->is_elastic && is_constant(right) && right->value >= 64)
		type = integer_type(c, 4, type->is_signed); /* no more bits would help */
	enum vm_op op = integer_operation(*symbol, type->is_signed);

	/* Signed constants do not overflow: 1 << 40 and 5 * 1000000000 mean what they say. */
	if (is_constant(left) && is_constant(right) && type->is_signed && type->size == 4) {
		struct expr *wide = operate(c, integer_type(c, 8, true), op, left, right);

		if ((int64_t)wide->value != (int32_t)wide->value)
			return wide;
	}
	return operate(c, type, op, convert(c, left, type),
	               shifts ? right : convert(c, right, type));
}

struct expr *check_binary(struct compiler *c, const struct ast *ast)
{
	struct expr *left = check(c, ast->left), *right = check(c, ast->right);

	set_position(c, ast);
	if (!same(ast->text, ","))
		return binary(c, ast->text, left, right);
	if (is_dynamic(left->type) || is_dynamic(right->type))
		fail(c, "D_OP_DYN", "the operands of a comma must be values");
	if (left->is_action || right->is_action)
		fail(c, "D_OP_ACT", "actions are separated by \";\", not by a comma");
	return sequence(c, LIST(left, right));
}

struct expr *check_condition(struct compiler *c, const struct ast *ast,
                             struct expr *(*check_arm)(struct compiler *c, const struct ast *ast))
{
	struct expr *test = check(c, ast->test);

	if (is_constant(test)) {
		struct expr *chosen = check_arm(c, test->value ? ast->left : ast->right);

		declare_assigned(c, test->value ? ast->right : ast->left);
		return chosen;
	}
	struct expr *then = materialize(c, check(c, ast->left));
	struct expr *otherwise = materialize(c, check(c, ast->right));
	struct dtype *type = then->type;

	set_position(c, ast);
	require_scalar(c, "?:", test);
	if (then->is_action || otherwise->is_action)
		fail(c, "D_OP_ACT",
		     "an action can be part of ?: only if the test is a constant; use if and else");
	if (is_integer(type) && is_integer(otherwise->type))
		type = common_type(c, then, otherwise);
	else if (is_null(then) || otherwise->type->kind == DTYPE_STRING)
		type = otherwise->type;
	if (type->kind == DTYPE_ARRAY)
		type = pointer_to(c, type->target);
	if (is_dynamic(type) || !is_compatible(type, then) || !is_compatible(type, otherwise))
		fail_incompatible(c, ":", then, otherwise);
	struct expr *result =
	        choice(c, type, test, convert(c, then, type), convert(c, otherwise, type));

	result->is_authored = is_authored(then) && is_authored(otherwise);
	return result;
}
