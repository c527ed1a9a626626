/* Building expression trees, and converting between types. */
#include "d/compiler/check.h"
#include "vm/vm.h"

static struct expr *node(struct compiler *c, enum expr_kind kind, struct dtype *type,
                         struct expr *const *operands, size_t count)
{
	struct expr *expr = NEW_TREE(c, struct expr, .kind = kind, .type = type, .count = count,
	                             .line = c->position.line);

	if (count)
		expr->operands = memcpy(tree_allocate(c, count * sizeof(*operands)), operands,
		                        count * sizeof(*operands));
	return expr;
}

struct expr *constant(struct compiler *c, struct dtype *type, uint64_t value)
{
	struct expr *expr = node(c, EXPR_CONSTANT, type, NULL, 0);

	expr->value = is_integer(type) ? vm_extend(value, width_of(type)) : value;
	return expr;
}

struct expr *number(struct compiler *c, int64_t value)
{
	return constant(c, integer_type(c, 8, true), (uint64_t)value);
}

struct expr *nothing(struct compiler *c)
{
	return constant(c, c->void_type, 0);
}

uint32_t add_constant(struct compiler *c, const void *bytes, size_t size)
{
	static const char padding[8];
	size_t offset = c->constants.size;

	if (offset + size > OBJECT_LIMIT)
		fail(c, "D_UNKNOWN", "the script's constants are over the limit of 16 MB");
	buffer_add(&c->constants, bytes, size);
	buffer_add(&c->constants, padding, ALIGN_UP(size, 8) - size);
	return (uint32_t)offset;
}

uint32_t add_temporary(struct compiler *c, uint32_t size)
{
	uint32_t offset = c->current.temporaries_size;

	if (c->dry_run)
		return 0;
	if ((uint64_t)offset + size > OBJECT_LIMIT)
		fail(c, "D_UNKNOWN",
		     "this clause needs over 16 MB for its intermediate values; "
		     "split it, or lower the strsize option");
	c->current.temporaries_size += ALIGN_UP(size, 8);
	return offset;
}

struct expr *string_constant(struct compiler *c, const char *text)
{
	uint32_t offset = c->dry_run ? 0 : add_constant(c, text, strlen(text) + 1);
	struct expr *expr = constant(c, c->string_type, VM_ADDRESS(VM_REGION_PROGRAM, offset));

	expr->literal = text;
	return expr;
}

struct expr *instruction(struct compiler *c, struct dtype *type, struct vm_instruction instruction,
                         struct expr *const *operands, size_t count)
{
	struct expr *expr = node(c, EXPR_INSTRUCTION, type, operands, count);

	expr->instruction = instruction;
	return expr;
}

struct expr *retyped(struct compiler *c, const struct expr *value, struct dtype *type)
{
	struct expr *copy = node(c, value->kind, type, NULL, 0);

	copy->instruction = value->instruction;
	copy->value = value->value;
	copy->operands = value->operands;
	copy->count = value->count;
	copy->translator = value->translator;
	return copy;
}

static struct expr *extend(struct compiler *c, struct expr *value, struct dtype *type)
{
	if (value->kind == EXPR_CONSTANT)
		return constant(c, type, value->value);
	if (type->size == 8)
		return retyped(c, value, type);
	return instruction(c, type, OP(.op = VM_EXTEND, .a = width_of(type)), LIST(value));
}

struct expr *operate(struct compiler *c, struct dtype *type, enum vm_op op, struct expr *left,
                     struct expr *right)
{
	bool known = right->kind == EXPR_CONSTANT;

	if (known && !right->value && vm_is_division(op))
		fail(c, "D_DIV_ZERO", "this divides by zero");
	if (known && left->kind == EXPR_CONSTANT)
		return constant(c, type, vm_arithmetic(op, left->value, right->value));
	if (known && ((op == VM_ADD && !right->value) || (op == VM_MUL && right->value == 1)))
		return retyped(c, left, type);
	struct expr *result = instruction(c, type, OP(.op = op), LIST(left, right));

	return op < VM_EQ && is_integer(type) ? extend(c, result, type) : result;
}

struct expr *choice(struct compiler *c, struct dtype *type, struct expr *test, struct expr *then,
                    struct expr *otherwise)
{
	if (test->kind == EXPR_CONSTANT)
		return retyped(c, test->value ? then : otherwise, type);
	return node(c, EXPR_CHOICE, type, LIST(test, then, otherwise));
}

struct expr *sequence(struct compiler *c, struct expr *const *steps, size_t count)
{
	return node(c, EXPR_SEQUENCE, steps[count - 1]->type, steps, count);
}

struct expr *subroutine(struct compiler *c, struct dtype *type, enum vm_subroutine which,
                        uint32_t room, struct expr *const *arguments, size_t count)
{
	c->uses_scratch |= which == VM_ALLOCA || which == VM_COPYIN || which == VM_COPYOUT;
	if (which == VM_COPYIN && !c->dry_run) {
		c->current.copies = true;
		c->copied_extra += 8;
	}
	if (type->kind == DTYPE_STRING)
		room = MAX_OF(room, (uint32_t)c->options->strsize + 1);
	return instruction(c, type,
	                   OP(.op = VM_CALL, .a = which, .b = (uint16_t)count,
	                      .c = room ? add_temporary(c, room) : 0),
	                   arguments, count);
}

struct expr *host_variable(struct compiler *c, struct dtype *type, enum vm_variable variable,
                           struct expr *index)
{
	if (!c->dry_run)
		c->script->variables |= 1U << variable;
	if (!c->dry_run && variable == VM_ARGUMENT)
		c->script->arguments |=
		        is_constant(index) && index->value < 32 ? 1U << index->value : UINT32_MAX;
	if (is_constant(index) && index->value <= UINT32_MAX)
		return extend(c,
		              instruction(c, type,
		                          OP(VM_VARIABLE_AT, variable, 0, (uint32_t)index->value),
		                          NULL, 0),
		              type);
	return extend(c, instruction(c, type, OP(.op = VM_VARIABLE, .a = variable), LIST(index)),
	              type);
}

struct expr *host_request(struct compiler *c, struct dtype *type, enum vm_request request,
                          struct expr *argument)
{
	uint32_t size = type->kind == DTYPE_STRING ? size_of(c, type) + 1 : MAX_OF(type->size, 8);
	struct expr *answer = subroutine(c, type, VM_REQUEST, size,
	                                 LIST(number(c, request), argument, number(c, size)));

	if (!c->dry_run)
		c->script->requests |= 1U << request;
	if (!is_integer(type))
		return answer;
	return instruction(c, type, OP(.op = VM_LOAD, .a = width_of(type)), LIST(answer));
}

struct expr *save_value(struct compiler *c, struct expr **value)
{
	struct expr *kept = *value;

	if (kept->kind == EXPR_CONSTANT)
		return kept;
	struct vm_instruction access = {VM_STORE_VARIABLE, 8, VM_REGION_TEMPORARY,
	                                add_temporary(c, 8)};
	struct expr *step = instruction(c, kept->type, access, LIST(kept));

	access.op = VM_LOAD_VARIABLE;
	*value = instruction(c, kept->type, access, NULL, 0);
	return step;
}

/* A string always lies in the script's own memory: any other text is copied there. */
struct expr *to_string(struct compiler *c, struct expr *value)
{
	const struct dtype *type = value->type;

	if (type->kind == DTYPE_STRING)
		return value;
	if (is_null(value))
		return constant(c, c->string_type, 0);
	if (type->kind == DTYPE_ARRAY && type->size)
		return subroutine(c, c->string_type, VM_STRINGOF, 0,
		                  LIST(value, number(c, type->size)));
	return subroutine(c, c->string_type, VM_STRINGOF, 0, LIST(value));
}

/* A computed string lies among the temporaries, which the next clause reuses. A pointer to it may
 * be kept in a this-> variable, so it must point to a copy that lasts until the firing ends. */
static struct expr *point_to_string(struct compiler *c, struct expr *string, struct dtype *type)
{
	if (string->kind == EXPR_CONSTANT)
		return retyped(c, string, type);
	if (!c->dry_run)
		c->copied_extra += ALIGN_UP(c->options->strsize + 1, 8);
	return subroutine(c, type, VM_KEEP, 0, LIST(string));
}

struct expr *convert(struct compiler *c, struct expr *value, struct dtype *type)
{
	const struct dtype *from = value->type;

	if (type->kind == DTYPE_STRING)
		return to_string(c, value);
	if (type->kind == DTYPE_POINTER && from->kind == DTYPE_STRING)
		return point_to_string(c, value, type);
	if (is_record(type))
		value = materialize(c, value);
	if (!is_integer(type))
		return retyped(c, value, type);
	bool fits = is_integer(from) && (from->is_signed == type->is_signed
	                                         ? from->size <= type->size
	                                         : !from->is_signed && from->size < type->size);

	return fits ? retyped(c, value, type) : extend(c, value, type);
}

bool is_compatible(const struct dtype *type, const struct expr *value)
{
	const struct dtype *from = value->type;

	if (from->kind == DTYPE_TRANSLATED)
		return is_record(type) && same_type(type, from->target);
	if (is_integer(type) || type->kind == DTYPE_FLOAT)
		return from->kind == type->kind && (is_integer(type) || from->size == type->size);
	if (!is_address(type))
		return same_type(type, from);
	if (!is_address(from))
		return is_null(value);
	if (type->kind == DTYPE_STRING && from->kind == DTYPE_ARRAY)
		return from->target->size == 1;
	return same_type(type->target, from->target) || type->target->kind == DTYPE_VOID ||
	       from->target->kind == DTYPE_VOID;
}

struct script_field field_of(struct compiler *c, struct dtype *type)
{
	struct script_field field = {.kind = FIELD_BYTES,
	                             .size = size_of(c, type),
	                             .first_size = nominal_size(type),
	                             .is_signed = type->is_signed,
	                             .is_elastic = type->is_elastic,
	                             .is_text = is_text(type)};

	if (is_scalar(type))
		field.kind = FIELD_INTEGER;
	else if (type->kind == DTYPE_FLOAT)
		field.kind = FIELD_FLOAT;
	else if (type->kind == DTYPE_STRING)
		field = (struct script_field){.kind = FIELD_STRING,
		                              .size = c->options->strsize + 1};
	else if (type->kind == DTYPE_STACK || type->kind == DTYPE_SYMBOL)
		field.kind = type->count;
	if (!field.size)
		fail(c, "D_SIZEOF_TYPE", "a value of type %s has no size", type->name);
	return field;
}

uint32_t add_tuple(struct compiler *c, const struct script_field *fields, size_t count,
                   uint32_t *size)
{
	size_t bytes = sizeof(struct vm_tuple) + count * sizeof(struct vm_field);
	struct vm_tuple *tuple = tree_allocate(c, bytes);

	tuple->count = (uint32_t)count;
	for (size_t i = 0; i < count; i++) {
		tuple->fields[i] = (struct vm_field){script_packing(&fields[i]), fields[i].size};
		if ((uint64_t)tuple->size + fields[i].size > OBJECT_LIMIT)
			fail(c, "D_UNKNOWN", "these values are over the limit of 16 MB together");
		tuple->size += ALIGN_UP(fields[i].size, 8);
	}
	*size = tuple->size;
	return add_constant(c, tuple, bytes);
}
