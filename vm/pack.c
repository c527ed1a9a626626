#include "vm/pack.h"

/* Most of a stack's room is empty, so only its frames are copied if it is the script's own. */
static uint32_t pack_stack(struct vm_machine *vm, uint32_t size, uint64_t address,
                           struct vm_stack *out)
{
	struct vm_span own = vm_own_span(vm, address);
	bool is_at_hand = own.size >= size;

	if (!vm_read(vm, address, out, is_at_hand ? sizeof(*out) : size))
		return 0;
	uint64_t count = VM_READ(out->count);

	count = MIN_OF(count, (size - sizeof(*out)) / 8);
	out->count = count;
	if (is_at_hand)
		vm_move(out->frames, own.bytes + sizeof(*out), count * 8);
	return (uint32_t)(sizeof(*out) + count * 8);
}

__attribute__((noinline)) uint32_t
vm_pack_block(struct vm_machine *vm, const struct vm_field *field, uint64_t address, uint8_t *out)
{
	uint32_t size = ALIGN_UP(field->size, 8);

	if (field->kind == VM_FIELD_STACK)
		return pack_stack(vm, field->size, address, (struct vm_stack *)out);
	*(vm_word *)(out + size - 8) = 0;
	return vm_read(vm, address, out, field->size) ? size : 0;
}
