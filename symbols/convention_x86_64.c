/* The System V calling convention: which registers, or where on the stack, each value goes. */
#include "symbols/debug_private.h"

#include "base/macros.h"

enum {
	WORD = 8,
	VECTOR_ARGUMENTS = 8,
};

const unsigned char argument_registers[ARGUMENT_REGISTER_COUNT] = {DWARF_RDI, DWARF_RSI, DWARF_RDX,
                                                                   DWARF_RCX, DWARF_R8,  DWARF_R9};

static const unsigned char result_registers[] = {DWARF_RAX, DWARF_RDX};

/* Where two fields share a word, the later class here wins. */
enum word_class {
	CLASS_EMPTY,
	CLASS_VECTOR,
	CLASS_INTEGER,
	CLASS_MEMORY
};

struct classes {
	enum word_class words[2];
	uint64_t alignment;
	bool has_x87;
	unsigned fields_seen;
};

/* What is left for the values still to be placed. */
struct supply {
	const unsigned char *integers;
	size_t integers_left, next_vector;
	uint64_t stack_offset;
};

const char *register_name(unsigned number)
{
	static const char *const names[] = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi",
	                                    "rbp", "rsp", "r8",  "r9",  "r10", "r11",
	                                    "r12", "r13", "r14", "r15", "rip"};

	return number < ARRAY_SIZE(names) ? names[number] : "?";
}

bool machine_may_pass_in(unsigned number, bool is_go)
{
	if (number >= DWARF_XMM0)
		return is_go || number < DWARF_XMM0 + VECTOR_ARGUMENTS;
	if (is_go)
		return number <= DWARF_R11 && number != DWARF_RSP && number != DWARF_RBP;
	return memchr(argument_registers, (int)number, ARGUMENT_REGISTER_COUNT) != NULL;
}

static void mark(struct classes *classes, uint64_t offset, uint64_t size, enum word_class class)
{
	for (uint64_t word = offset / WORD; word < 2 && word * WORD < offset + size; word++)
		classes->words[word] = MAX_OF(classes->words[word], class);
}

static void classify_scalar(const struct type *type, uint64_t offset, struct classes *classes)
{
	bool is_vector = type->kind == TYPE_OTHER && type->target;
	bool is_complex = type->kind == TYPE_OTHER && !is_vector && type->size;
	uint64_t size = type->size ? type->size : WORD; /* a pointer to a member states none */
	uint64_t alignment = MAX_OF(is_complex ? size / 2 : size, (uint64_t)1);
	bool is_x87 = type->kind == TYPE_FLOAT && size > WORD;

	classes->alignment = MAX_OF(classes->alignment, alignment);
	classes->has_x87 |= is_x87;
	if (is_x87 || offset % alignment)
		mark(classes, 0, WORD, CLASS_MEMORY);
	else if (is_vector) /* which takes one register */
		mark(classes, offset, WORD, CLASS_VECTOR);
	else if (type->kind == TYPE_FLOAT || is_complex)
		mark(classes, offset, size, CLASS_VECTOR);
	else
		mark(classes, offset, size, CLASS_INTEGER);
}

static void classify(const struct type *type, uint64_t offset, struct classes *classes,
                     unsigned depth)
{
	if (depth > DEBUG_DEPTH_MAX || ++classes->fields_seen > DEBUG_FIELDS_MAX)
		return;
	if (type->kind == TYPE_ARRAY) {
		for (uint64_t i = 0;
		     i < type->count && i * MAX_OF(type->target->size, 1U) < 2 * (uint64_t)WORD;
		     i++)
			classify(type->target, offset + i * type->target->size, classes, depth + 1);
		return;
	}
	if (type->kind != TYPE_STRUCT && type->kind != TYPE_UNION) {
		classify_scalar(type, offset, classes);
		return;
	}
	size_t count;
	const struct type_member *members = type_members(type, &count);

	for (size_t i = 0; i < count; i++) {
		if (members[i].bit_size)
			mark(classes, offset + members[i].offset, 1, CLASS_INTEGER);
		else if (members[i].type)
			classify(members[i].type, offset + members[i].offset, classes, depth + 1);
	}
}

static struct classes classes_of(const struct type *type)
{
	struct classes classes = {.alignment = WORD};

	classify(type, 0, &classes, 0);
	if ((type->size > 2 * (uint64_t)WORD && !(type->kind == TYPE_OTHER && type->target)) ||
	    classes.words[1] == CLASS_MEMORY)
		classes.words[0] = CLASS_MEMORY;
	return classes;
}

/* A value goes in registers whole or not at all. */
static bool take_registers(const struct classes *classes, struct supply *supply,
                           struct location *location)
{
	struct supply left = *supply;

	for (size_t i = 0; i < 2; i++) {
		enum word_class class = classes->words[i];

		location->registers[i] = DWARF_NO_REGISTER;
		if (class == CLASS_INTEGER && left.integers_left) {
			location->registers[i] = *left.integers++;
			left.integers_left--;
		} else if (class == CLASS_VECTOR && left.next_vector < VECTOR_ARGUMENTS) {
			location->registers[i] = (uint8_t)(DWARF_XMM0 + left.next_vector++);
		} else if (class != CLASS_EMPTY) {
			return false;
		}
	}
	location->kind = LOCATION_REGISTERS;
	*supply = left;
	return true;
}

static void locate_parameter(struct parameter *parameter, struct supply *supply)
{
	const struct type *type = type_complete(parameter->type);
	struct location *location = &parameter->location;
	struct classes classes = {.words = {CLASS_INTEGER, CLASS_EMPTY}, .alignment = WORD};

	location->is_indirect = type_is_passed_by_address(type);
	if (!location->is_indirect)
		classes = classes_of(type);
	if (take_registers(&classes, supply, location))
		return;
	uint64_t offset = ALIGN_UP(supply->stack_offset, classes.alignment);

	location->kind = LOCATION_STACK;
	location->value = (int64_t)(offset + WORD); /* past the return address */
	supply->stack_offset = offset + (location->is_indirect ? WORD : ALIGN_UP(type->size, WORD));
}

/* Returns whether the caller passes the result's address as a first, hidden argument. */
static bool locate_result(struct parameter *result)
{
	struct supply supply = {result_registers, ARRAY_SIZE(result_registers), 0, 0};
	const struct type *type = type_complete(result->type);

	if (type->kind == TYPE_VOID)
		return false;
	struct classes classes = classes_of(type);

	if (classes.has_x87 && type->size <= 2 * (uint64_t)WORD)
		return false;
	if (!type_is_passed_by_address(type) &&
	    take_registers(&classes, &supply, &result->location))
		return false;
	result->location =
	        (struct location){LOCATION_REGISTERS, {DWARF_RAX, DWARF_NO_REGISTER}, 0, true};
	return true;
}

void machine_locate_arguments(struct signature *signature)
{
	size_t hidden = locate_result(&signature->result);
	struct supply supply = {argument_registers + hidden, ARGUMENT_REGISTER_COUNT - hidden, 0,
	                        0};

	for (size_t i = 0; i < signature->count; i++)
		locate_parameter(&signature->parameters[i], &supply);
}
