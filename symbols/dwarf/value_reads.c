/* Foresees which memory value.c will ask for, so that it can be copied at a function's entry. */
#include "base/macros.h"
#include "symbols/dwarf/debug_private.h"
#include "symbols/dwarf/value.h"

/* Some bytes of a value: where they will be, and how many. */
struct source {
	int read;
	uint64_t size;
};

uint64_t value_size_shown(const struct type *type)
{
	struct sequence sequence = sequence_of(type);

	if (sequence.kind == SEQUENCE_FIXED)
		return MIN_OF(sequence.size ?: UINT64_MAX, (uint64_t)VALUE_STRING_MAX);
	/* Finding the definition of a struct that is only declared would read every unit. */
	if (!sequence.kind && type->kind == TYPE_STRUCT && !type->size)
		return VALUE_SIZE_MAX;
	return MIN_OF(sequence.kind ? sequence.size : type->size, (uint64_t)VALUE_SIZE_MAX);
}

/* A device's registers are declared so, and reading them could change the device. */
static bool is_all_volatile(const struct type *type)
{
	size_t count = 0, plain = 0;
	const struct type_member *members = type->size ? type_members(type, &count) : NULL;

	for (size_t i = 0; i < count; i++)
		plain += members[i].type && !members[i].type->is_volatile;
	return type->is_volatile || (type->kind == TYPE_STRUCT && count && !plain);
}

/* Go's maps and channels are pointers to the runtime's own records. */
static bool is_go_internal(const struct type *type)
{
	static const char *const prefixes[] = {"hash<", "map<", "hchan<"};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes) && type->is_of_go; i++)
		if (strstr(type->identity, prefixes[i]) == type->identity + strlen("struct "))
			return true;
	return false;
}

const struct type *value_pointee(const struct type *type)
{
	if (type->kind != TYPE_POINTER || type->target->is_char || is_all_volatile(type->target))
		return NULL;
	const struct type *target = type->target;

	if (target->kind != TYPE_STRUCT)
		return type->is_reference && target->kind && target->kind <= TYPE_POINTER ? target
		                                                                          : NULL;
	/* In C, a struct that is only declared is a handle, which may point at anything. */
	if (!target->size && target->is_of_c)
		return NULL;
	return is_go_internal(target) ? NULL : target;
}

static struct source follow(value_read_vec *reads, struct source from, uint64_t at, uint64_t size)
{
	if (at >= from.size || from.size - at < sizeof(uint64_t) || !size ||
	    reads->count == VALUE_READS_MAX)
		return (struct source){0};
	vec_push(reads, (struct value_read){from.read, (uint32_t)at, (uint32_t)size});
	return (struct source){(int)reads->count - 1, size};
}

static void list_strings(value_read_vec *reads, const struct type *type, struct source from,
                         uint64_t offset, unsigned depth)
{
	if (offset >= from.size || depth > VALUE_NESTING_SHOWN)
		return;
	struct sequence sequence = sequence_of(type);
	const struct type *element = sequence.element;
	size_t count = 0;

	if (element) {
		struct source elements = follow(reads, from, offset + sequence.pointer_at,
		                                value_elements_shown(element) * element->size);

		for (uint64_t at = 0; at < elements.size; at += element->size)
			list_strings(reads, element, elements, at, depth + 1);
	} else if (sequence.kind && sequence.kind <= SEQUENCE_PACKED) {
		/* One byte more tells whether a terminated string goes on. */
		follow(reads, from, offset + sequence.pointer_at, VALUE_STRING_MAX + 1);
	}
	if (sequence.kind || type->kind != TYPE_STRUCT || !type->size)
		return;
	const struct type_member *members = type_members(type, &count);

	for (size_t i = 0; i < MIN_OF(count, (size_t)VALUE_FIELDS_SHOWN); i++)
		if (members[i].type)
			list_strings(reads, members[i].type, from, offset + members[i].offset,
			             depth + 1);
}

uint64_t value_elements_shown(const struct type *element)
{
	if (element->kind == TYPE_INTEGER && element->size == 1)
		return VALUE_STRING_MAX;
	return element->size ? MIN_OF(VALUE_SIZE_MAX / element->size, (uint64_t)VALUE_FIELDS_SHOWN)
	                     : 0;
}

value_read_vec value_reads(const struct parameter *parameter)
{
	const struct type *type = parameter->type, *pointee = value_pointee(type);
	struct source from = {VALUE_ITSELF, MAX_OF(value_size_shown(type), sizeof(uint64_t))};
	value_read_vec reads = {0};

	if (parameter->location.is_indirect)
		from = follow(&reads, from, 0, value_size_shown(type));
	if (pointee)
		from = follow(&reads, from, 0, value_size_shown(pointee));
	list_strings(&reads, pointee ?: type, from, 0, 0);
	return reads;
}
