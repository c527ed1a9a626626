/* Packing values into a key or a record. Integers and strings are inline, since nearly every firing
 * has some. Private to vm/. */
#pragma once
#include "vm/machine.h"

/* These two return the bytes taken, or 0 after a fault. */
uint32_t vm_pack_block(struct vm_machine *vm, const struct vm_field *field, uint64_t address,
                       uint8_t *out);

static inline __attribute__((always_inline)) uint32_t vm_pack_string(struct vm_machine *vm,
                                                                     uint64_t address, uint8_t *out)
{
	struct vm_span text = vm_own_span(vm, address);
	uint32_t limit = MIN_OF(text.size, vm->program->string_size), at = 0;
	uint64_t last = 0;

	if (unlikely(!text.size))
		return vm_fail(vm, VM_FAULT_ADDRESS, address);
	for (; likely(at + 8 <= limit); at += 8) {
		uint64_t word = *(const vm_word *)(text.bytes + at), zeroes = vm_zero_bytes(word);

		*(vm_word *)(out + at) = word & (zeroes ^ (zeroes - 1));
		if (zeroes)
			return at + 8;
	}
	for (uint32_t i = 0; at + i < limit && text.bytes[at + i]; i++)
		last |= (uint64_t)text.bytes[at + i] << 8 * i;
	*(vm_word *)(out + at) = last;
	return at + 8;
}

/* Packs values at out + *size, which is aligned to 8, and adds to *size. */
static inline __attribute__((always_inline)) bool vm_pack(struct vm_machine *vm,
                                                          const struct vm_tuple *tuple,
                                                          const uint64_t *values, uint8_t *out,
                                                          uint32_t *size)
{
	for (uint32_t i = 0, count = tuple->count; i < count; i++) {
		const struct vm_field *field = &tuple->fields[i];
		uint32_t taken = 8;

		if (field->kind == VM_FIELD_INTEGER)
			*(vm_word *)(out + *size) = values[i];
		else if (likely(field->kind == VM_FIELD_STRING))
			taken = vm_pack_string(vm, values[i], out + *size);
		else
			taken = vm_pack_block(vm, field, values[i], out + *size);
		if (unlikely(!taken))
			return false;
		*size += taken;
	}
	return true;
}
