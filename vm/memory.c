/* Every access that a script makes through a pointer. */
#include "vm/machine.h"

/* A string is read from the target in aligned chunks of this size. A chunk never crosses into the
 * next page, so an unreadable page after the string's end causes no fault. Most strings are short,
 * and so is the first chunk. */
#define STRING_CHUNK 256
#define FIRST_STRING_CHUNK 32U

typedef uint32_t __attribute__((may_alias, aligned(1))) half_word;

void vm_move(void *to, const void *from, size_t size)
{
	uint8_t *out = to;
	const uint8_t *in = from;
	size_t i = 0;

	if ((uintptr_t)out - (uintptr_t)in < size) {
		while (size--)
			out[size] = in[size];
		return;
	}
	for (; i + 8 <= size; i += 8)
		*(vm_word *)(out + i) = *(const vm_word *)(in + i);
	/* Four bytes are moved at once, so that other threads never see half of an int. */
	if (i + 4 <= size) {
		*(half_word *)(out + i) = *(const half_word *)(in + i);
		i += 4;
	}
	for (; i < size; i++)
		out[i] = in[i];
}

void vm_zero(void *to, size_t size)
{
	uint8_t *out = to;
	size_t i = 0;

#pragma GCC unroll 4
	for (; i + 8 <= size; i += 8)
		*(vm_word *)(out + i) = 0;
	for (; i < size; i++)
		out[i] = 0;
}

static uint8_t *own_bytes(struct vm_machine *vm, uint64_t address, uint64_t size)
{
	struct vm_span span = vm_own_span(vm, address);

	if (!span.size)
		vm_fail(vm, VM_FAULT_ADDRESS, address);
	else if (size > span.size)
		vm_fail(vm, VM_FAULT_SIZE, size);
	else
		return span.bytes;
	return NULL;
}

uint8_t *vm_writable(struct vm_machine *vm, uint64_t address, uint64_t size)
{
	if (VM_REGION_OF(address) >= VM_REGION_GLOBAL)
		return own_bytes(vm, address, size);
	vm_fail(vm, VM_FAULT_ADDRESS, address);
	return NULL;
}

bool vm_read(struct vm_machine *vm, uint64_t address, void *out, uint64_t size)
{
	if (!size)
		return true;
	if (!vm_is_own(address))
		return vm->context->host.read(vm->context, address, out, size) ||
		       vm_fail(vm, VM_FAULT_ADDRESS, address);
	const uint8_t *bytes = own_bytes(vm, address, size);

	if (bytes)
		vm_move(out, bytes, size);
	return bytes != NULL;
}

bool vm_copy(struct vm_machine *vm, uint64_t from, uint64_t to, uint32_t size)
{
	uint8_t *out = vm_writable(vm, to, size);

	return out && vm_read(vm, from, out, size);
}

#define UPDATE(type)                                                                               \
	do {                                                                                       \
		type seen = __atomic_load_n((type *)place, __ATOMIC_RELAXED);                      \
		while (!__atomic_compare_exchange_n((type *)place, &seen,                          \
		                                    (type)vm_arithmetic(op, seen, operand), true,  \
		                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED))           \
			continue;                                                                  \
		return seen;                                                                       \
	} while (0)

static uint64_t update_atomically(void *place, unsigned size, enum vm_op op, uint64_t operand)
{
	if (size == 8)
		UPDATE(uint64_t);
	if (size == 4)
		UPDATE(uint32_t);
	if (size == 2)
		UPDATE(uint16_t);
	UPDATE(uint8_t);
}

bool vm_update(struct vm_machine *vm, const struct vm_instruction *instruction, uint64_t address,
               uint64_t *value)
{
	unsigned size = VM_WIDTH_SIZE(instruction->a);
	uint8_t *place = vm_writable(vm, address, size);
	uint64_t old = 0;

	if (!place)
		return false;
	if (VM_REGION_OF(address) <= VM_REGION_ELEMENTS && !((uintptr_t)place & (size - 1))) {
		old = update_atomically(place, size, instruction->b, *value);
	} else {
		vm_move(&old, place, size);
		uint64_t updated = vm_arithmetic(instruction->b, old, *value);

		vm_move(place, &updated, size);
	}
	*value = vm_extend(old, instruction->a);
	return true;
}

static inline uint32_t bounded_length(const char *chars, uint32_t limit)
{
	uint32_t length = 0;

	for (; length + 8 <= limit; length += 8) {
		uint64_t zeroes = vm_zero_bytes(*(const vm_word *)(chars + length));

		if (zeroes)
			return length + (uint32_t)__builtin_ctzll(zeroes) / 8;
	}
	while (length < limit && chars[length])
		length++;
	return length;
}

bool vm_text(struct vm_machine *vm, uint64_t address, struct vm_text *text)
{
	struct vm_span span = vm_own_span(vm, address);

	if (!span.size)
		return vm_fail(vm, VM_FAULT_ADDRESS, address);
	text->chars = (const char *)span.bytes;
	text->length = bounded_length(text->chars, MIN_OF(span.size, vm->program->string_size));
	return true;
}

bool vm_read_string(struct vm_machine *vm, uint64_t address, char *out, uint32_t limit)
{
	uint32_t length = 0;
	struct vm_text text;

	if (limit && vm_is_own(address)) {
		if (!vm_text(vm, address, &text))
			return false;
		length = limit = MIN_OF(text.length, limit);
		vm_move(out, text.chars, length);
	}
	while (length < limit) {
		uint32_t to_boundary = STRING_CHUNK - (uint32_t)((address + length) % STRING_CHUNK);
		uint32_t wanted = length ? limit - length : MIN_OF(limit, FIRST_STRING_CHUNK);
		uint32_t chunk = MIN_OF(to_boundary, wanted);

		if (!vm_read(vm, address + length, out + length, chunk))
			return false;
		if (bounded_length(out + length, chunk) < chunk)
			return true;
		length += chunk;
	}
	out[length] = '\0';
	return true;
}

bool vm_load_string(struct vm_machine *vm, enum vm_string_style style, uint64_t *address)
{
	uint32_t flag = vm->program->string_size + 1;
	const uint8_t *bytes = own_bytes(vm, *address, flag + 1);

	if (bytes && (bytes[flag] != 0) == (style == VM_STRING_STARTS_EMPTY))
		*address = 0;
	return bytes != NULL;
}

bool vm_store_string(struct vm_machine *vm, const struct vm_instruction *instruction,
                     uint64_t string, uint64_t address)
{
	bool flagged = instruction->a != VM_STRING_PLAIN;
	uint32_t room = instruction->c;
	uint8_t *out = vm_writable(vm, address, room + 1 + flagged);
	struct vm_text text = {"", 0};

	if (!out || (string && !vm_text(vm, string, &text)))
		return false;
	text.length = MIN_OF(text.length, room);
	vm_move(out, text.chars, text.length);
	/* A struct may be used as a key, so the bytes after a string member must be zero. */
	vm_zero(out + text.length, flagged ? 1 : room + 1 - text.length);
	if (flagged)
		out[room + 1] = (string != 0) == (instruction->a == VM_STRING_STARTS_NULL);
	return true;
}
