/* Go's own calling convention, which its manual calls ABIInternal. Each number and pointer in a
 * value takes a register of its own, and a value that does not fit goes on the stack whole.
 *
 * Go's DWARF leaves out a parameter named _, and often some parts of the others. So a value is
 * believed to be where the convention puts it only if DWARF agrees on its start. */
#include "symbols/dwarf/debug_private.h"

#include "base/macros.h"

enum {
	WORD = 8,
	FLOAT_REGISTERS = 15,
};

static const unsigned char integer_registers[] = {DWARF_RAX, DWARF_RBX, DWARF_RCX,
                                                  DWARF_RDI, DWARF_RSI, DWARF_R8,
                                                  DWARF_R9,  DWARF_R10, DWARF_R11};

/* What the values so far have taken. */
struct used {
	size_t integers, floats;
	uint64_t stack_bytes;
};

/* The value that is being taken apart. */
struct assignment {
	struct used used;
	struct location location;
	uint64_t alignment;
	bool needs_stack;
	unsigned fields_seen;
};

static void assign_part(struct assignment *value, uint64_t offset, uint64_t size, bool is_float)
{
	struct location *location = &value->location;
	struct used *used = &value->used;

	value->alignment = MAX_OF(value->alignment, size);
	if (is_float ? used->floats == FLOAT_REGISTERS
	             : used->integers == ARRAY_SIZE(integer_registers)) {
		value->needs_stack = true;
		return;
	}
	uint8_t number = is_float ? (uint8_t)(DWARF_XMM0 + used->floats++)
	                          : integer_registers[used->integers++];

	location->parts[location->part_count++] =
	        (struct location_part){number, (uint8_t)offset, (uint8_t)size};
}

/* False if the type is not one that Go has. */
static bool assign(struct assignment *value, const struct type *type, uint64_t offset,
                   unsigned depth)
{
	size_t count;

	if (!type || depth > DEBUG_DEPTH_MAX || ++value->fields_seen > DEBUG_FIELDS_MAX)
		return false;
	const struct type_member *members = type_members(type, &count);
	struct used before = value->used;
	uint8_t parts_before = value->location.part_count;
	bool is_known = true;

	switch (type->kind) {
	case TYPE_STRUCT:
		for (size_t i = 0; i < count && is_known; i++)
			is_known = assign(value, members[i].type, offset + members[i].offset,
			                  depth + 1);
		return is_known;
	case TYPE_ARRAY:
		is_known = assign(value, type->target, offset, depth + 1);
		value->needs_stack |= type->count > 1;
		if (!type->count) {
			value->used = before;
			value->location.part_count = parts_before;
		}
		return is_known;
	case TYPE_OTHER: /* a complex number */
		assign_part(value, offset, type->size / 2, true);
		assign_part(value, offset + type->size / 2, type->size / 2, true);
		return type->size == WORD || type->size == 2UL * WORD;
	case TYPE_FUNCTION:
		assign_part(value, offset, WORD, false);
		return true;
	default:
		assign_part(value, offset, type->size, type->kind == TYPE_FLOAT);
		return type->size && type->size <= WORD;
	}
}

static struct location locate(const struct type *type, struct used *used)
{
	struct assignment value = {.used = *used, .location.kind = LOCATION_PARTS, .alignment = 1};
	struct location *location = &value.location;

	if (!assign(&value, type, 0, 0))
		return (struct location){0};
	if (value.needs_stack) {
		uint64_t offset = ALIGN_UP(used->stack_bytes, value.alignment);

		used->stack_bytes = offset + type->size;
		return machine_stack_location(offset);
	}
	*used = value.used;
	location->registers[0] =
	        location->part_count ? location->parts[0].number : DWARF_NO_REGISTER;
	location->registers[1] = DWARF_NO_REGISTER;
	if (location->part_count == 1 && !location->parts[0].offset)
		location->kind = LOCATION_REGISTERS;
	return *location;
}

static void skip_to(struct used *used, uint8_t number)
{
	const unsigned char *at = memchr(integer_registers, number, sizeof(integer_registers));

	if (at)
		used->integers = MAX_OF(used->integers, (size_t)(at - integer_registers));
	else if (number >= DWARF_XMM0 && number < DWARF_XMM0 + FLOAT_REGISTERS)
		used->floats = MAX_OF(used->floats, (size_t)(number - DWARF_XMM0));
}

void machine_locate_go_arguments(struct signature *signature, const struct entry_location *dwarf)
{
	struct used used = {0};

	for (size_t i = 0; i < signature->count; i++) {
		struct location *location = &signature->parameters[i].location;

		skip_to(&used, dwarf[i].first_register);
		*location = locate(signature->parameters[i].type, &used);
		if (location->kind == LOCATION_STACK
		            ? dwarf[i].location.kind != LOCATION_STACK ||
		                      dwarf[i].location.value != location->value
		            : location->registers[0] != dwarf[i].first_register)
			*location = (struct location){0};
	}
	signature->result.location = locate(signature->result.type, &(struct used){0});
	if (signature->result.location.kind == LOCATION_STACK)
		signature->result.location = (struct location){0};
}
