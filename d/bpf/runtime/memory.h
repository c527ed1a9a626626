/* Every access that a script makes through a pointer. Its value says whose memory it is in: the
 * script's by its tag, the kernel's by its top bit, and otherwise the current process's. */
#pragma once
#include "d/bpf/runtime/threads.h"

INLINE bool is_own(uint64_t address)
{
	return VM_REGION_OF(address) < VM_REGION_COUNT;
}

INLINE bool is_kernel(uint64_t address)
{
	return (int64_t)address < 0;
}

INLINE struct kernel_span *region_of(struct kernel_worker *w, uint64_t address)
{
	return &w->regions[masked(VM_REGION_OF(address), KERNEL_REGIONS - 1)];
}

/* The bytes of the script's own memory from address to the end of its region. */
INLINE uint64_t room_at(struct kernel_worker *w, uint64_t address)
{
	uint64_t size = region_of(w, address)->size, offset = (uint32_t)address;

	return is_own(address) && offset < size ? size - offset : 0;
}

/* The offset of some of the script's own bytes, or 0 after a fault. */
ROUTINE reach(uint64_t worker, uint64_t address, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t room = room_at(w, address);

	if (!room)
		return fail(w, VM_FAULT_ADDRESS, address);
	if (size > room)
		return fail(w, VM_FAULT_SIZE, size);
	return region_of(w, address)->at + (uint64_t)(uint32_t)address;
}

/* The same, for bytes that will be changed. */
INLINE uint64_t writable(struct kernel_worker *w, uint64_t address, uint64_t size)
{
	if (VM_REGION_OF(address) < VM_REGION_GLOBAL)
		return fail(w, VM_FAULT_ADDRESS, address);
	uint64_t place = reach(w->offset, address, size);

	return place && layout.threads.homes && VM_REGION_OF(address) == VM_REGION_SELF
	               ? make_self(w->offset) + (uint32_t)address
	               : place;
}

INLINE bool read_outside(struct kernel_worker *w, uint64_t address, void *out, uint32_t size)
{
	long failure = is_kernel(address) ? bpf_probe_read_kernel(out, size, (void *)address)
	                                  : bpf_probe_read_user(out, size, (void *)address);

	return !failure || fail(w, VM_FAULT_ADDRESS, address);
}

ROUTINE read_memory(uint64_t worker, uint64_t address, uint64_t out, uint64_t size)
{
	if (!size)
		return true;
	if (!is_own(address))
		return read_outside(worker_at(worker), address, at(out), bounded_size(size));
	uint64_t from = reach(worker, address, size);

	if (from)
		move(out, from, size);
	return from != 0;
}

/* The bytes of the result that are past `size` mean nothing. */
ROUTINE load(uint64_t worker, uint64_t address, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);

	if (is_own(address))
		return SHARED(*word_at(reach(worker, address, size)));
	read_outside(w, address, w->bytes, masked(size, sizeof(w->bytes) - 1));
	return SHARED(*(uint64_t *)w->bytes);
}

ROUTINE store(uint64_t worker, uint64_t value, uint64_t address, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t to = writable(w, address, size);

	if (!to)
		return 0;
	if (size == 8)
		*(uint64_t *)at(to) = value;
	else if (size == 4)
		*(uint32_t *)at(to) = value;
	else if (size == 2)
		*(uint16_t *)at(to) = value;
	else
		*byte_at(to) = value;
	return value;
}

ROUTINE copy(uint64_t worker, uint64_t from, uint64_t to, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t out = writable(w, to, size);

	if (out)
		read_memory(worker, from, out, size);
	return to;
}

ROUTINE clear(uint64_t worker, uint64_t address, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t out = writable(w, address, size);

	if (out)
		zero(out, size);
	return 0;
}

/* ---- Arithmetic that BPF lacks ---- */

ROUTINE divide(uint64_t left, uint64_t right, uint64_t wants_remainder)
{
	uint64_t dividend = aggregation_magnitude((int64_t)left);
	uint64_t divisor = aggregation_magnitude((int64_t)right);

	if (wants_remainder)
		return (int64_t)left < 0 ? -(dividend % divisor) : dividend % divisor;
	return (int64_t)(left ^ right) < 0 ? -(dividend / divisor) : dividend / divisor;
}

/* The word, with the integer in it changed. */
INLINE uint64_t updated(struct kernel_worker *w, uint64_t word)
{
	uint64_t operation = w->loops.updating.operation, operand = w->loops.updating.operand;
	uint64_t shift = w->loops.updating.shift & 63, mask = w->loops.updating.mask << shift;
	uint64_t value = w->loops.updating.old = word >> shift;

	value = operation == VM_ADD   ? value + operand
	        : operation == VM_SUB ? value - operand
	        : operation == VM_MUL ? value * operand
	        : operation == VM_AND ? value & operand
	        : operation == VM_OR  ? value | operand
	                              : value ^ operand;
	return (word & ~mask) | (value << shift & mask);
}

STEP(try_update)
{
	uint64_t *word = aligned_at(w->loops.updating.at), seen = SHARED(*word);

	return __sync_val_compare_and_swap(word, seen, updated(w, seen)) == seen;
}

/* Returns the old value, like `load`. It is atomic unless the integer lies across two words. */
ROUTINE update(uint64_t worker, uint64_t operand, uint64_t address, uint64_t size,
               uint64_t operation)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t place = writable(w, address, size);

	if (!place)
		return 0;
	w->loops.updating.at = place;
	w->loops.updating.mask = UINT64_MAX >> ((64 - 8 * size) & 63);
	w->loops.updating.operation = operation;
	w->loops.updating.operand = operand;
	if (place % 8 + size <= 8) {
		w->loops.updating.shift = place % 8 * 8;
		repeat(w, MANY_TRIES, try_update);
	} else {
		w->loops.updating.shift = 0;
		*word_at(place) = updated(w, *word_at(place));
	}
	return w->loops.updating.old;
}

/* ---- Strings ---- */

/* Copies a string of the script's own, cut to `limit` characters. Returns its length, or FAILED. */
ROUTINE put_text(uint64_t worker, uint64_t address, uint64_t out, uint64_t limit)
{
	uint64_t room = room_at(worker_at(worker), address);

	limit = MIN_OF(limit, MIN_OF(room, layout.program.string_size));
	uint64_t from = reach(worker, address, limit);

	return from ? bpf_probe_read_kernel_str(at(out), bounded_size(limit + 1), at(from)) - 1
	            : FAILED;
}

/* The same with no limit, and with zeros up to the end of its last word. */
INLINE uint64_t put_padded_text(uint64_t worker, uint64_t address, uint64_t out)
{
	uint64_t length = put_text(worker, address, out, UINT64_MAX);

	if (length != FAILED)
		*word_at(out + length / 8 * 8) &= first_bytes(length % 8);
	return length;
}

ROUTINE load_string(uint64_t worker, uint64_t address, uint64_t style)
{
	uint64_t flag = layout.program.string_size + 1, from = reach(worker, address, flag + 1);

	return (*byte_at(from + flag) != 0) == (style == VM_STRING_STARTS_EMPTY) ? 0 : address;
}

ROUTINE store_string(uint64_t worker, uint64_t string, uint64_t address, uint64_t style,
                     uint64_t room)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t size = room + 1 + (style != VM_STRING_PLAIN), out = writable(w, address, size);
	uint64_t length = out && string ? put_text(worker, string, out, room) : 0;

	if (!out || length == FAILED)
		return 0;
	/* A struct may be used as a key, so the bytes after a string member must be zero. */
	if (style == VM_STRING_PLAIN) {
		zero(out + length, size - length);
	} else {
		*byte_at(out + length) = '\0';
		*byte_at(out + room + 1) = (string != 0) == (style == VM_STRING_STARTS_NULL);
	}
	return string;
}

/* ---- Packing keys and records ---- */

ROUTINE pack_string(uint64_t worker, uint64_t address)
{
	struct kernel_worker *w = worker_at(worker);

	w->packed += ALIGN_UP(put_padded_text(worker, address, w->packed) + 1, 8);
	return 0;
}

ROUTINE pack_bytes(uint64_t worker, uint64_t address, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);

	*word_at(w->packed + ALIGN_UP(size, 8) - 8) = 0;
	read_memory(worker, address, w->packed, size);
	w->packed += ALIGN_UP(size, 8);
	return 0;
}

ROUTINE pack_stack(uint64_t worker, uint64_t address, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);
	struct vm_stack *stack = at(w->packed);

	if (!read_memory(worker, address, w->packed, size))
		return 0;
	stack->count = MIN_OF(stack->count, (size - sizeof(*stack)) / 8);
	w->packed += sizeof(*stack) + 8 * stack->count;
	return 0;
}

/* ---- Scratch space, and the memory of the process ---- */

INLINE uint64_t result_at(const struct kernel_worker *w)
{
	return temporary_at(w, w->temporary);
}

INLINE uint64_t result_address(const struct kernel_worker *w)
{
	return VM_ADDRESS(VM_REGION_TEMPORARY, w->temporary);
}

INLINE uint64_t allocate(struct kernel_worker *w, enum vm_region region, uint64_t room,
                         uint64_t size)
{
	struct kernel_span *used = &w->regions[region];
	uint64_t address = VM_ADDRESS(region, used->size);

	if (size > room - used->size)
		return fail(w, VM_FAULT_SCRATCH, size);
	size = ALIGN_UP(size, 8);
	zero(used->at + used->size, size);
	used->size += size;
	return address;
}

ROUTINE call_alloca(uint64_t worker, uint64_t size)
{
	return allocate(worker_at(worker), VM_REGION_SCRATCH, layout.program.scratch_size, size);
}

INLINE uint64_t copy_to_scratch(struct kernel_worker *w, uint64_t from, uint64_t to, uint64_t size)
{
	if (VM_REGION_OF(to) != VM_REGION_SCRATCH && VM_REGION_OF(to) != VM_REGION_COPIED)
		return fail(w, VM_FAULT_ADDRESS, to);
	if (size > layout.program.scratch_size)
		return fail(w, VM_FAULT_SIZE, size);
	uint64_t out = size ? reach(w->offset, to, size) : 0;

	return out && read_memory(w->offset, from, out, size);
}

ROUTINE call_bcopy(uint64_t worker, uint64_t from, uint64_t to, uint64_t size)
{
	return copy_to_scratch(worker_at(worker), from, to, size);
}

ROUTINE call_copyinto(uint64_t worker, uint64_t from, uint64_t size, uint64_t to)
{
	return copy_to_scratch(worker_at(worker), from, to, size);
}

/* A zero byte follows the copy, since scripts read it as a string or end it at [size]. */
ROUTINE call_copyin(uint64_t worker, uint64_t from, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);

	if (size > layout.program.scratch_size)
		return fail(w, VM_FAULT_SCRATCH, size);
	uint64_t to = allocate(w, VM_REGION_COPIED, layout.program.copied_size, size + 1);

	if (to)
		copy_to_scratch(w, from, to, size);
	return to;
}

ROUTINE call_keep(uint64_t worker, uint64_t string)
{
	struct kernel_worker *w = worker_at(worker);

	if (VM_REGION_OF(string) != VM_REGION_TEMPORARY)
		return string;
	uint64_t kept = allocate(w, VM_REGION_COPIED, layout.program.copied_size,
	                         layout.program.string_size + 1);

	if (kept)
		put_text(worker, string, w->regions[VM_REGION_COPIED].at + (uint32_t)kept,
		         UINT64_MAX);
	return kept;
}

/* tracemem() takes a constant size, so scripts ask it for more than copyin() has fetched. */
ROUTINE call_slice(uint64_t worker, uint64_t from, uint64_t size, uint64_t wanted)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t room = room_at(w, from);

	size = MIN_OF(size, wanted);
	zero(result_at(w), size);
	if (VM_REGION_OF(from) == VM_REGION_COPIED && room)
		size = MIN_OF(size, room);
	read_memory(worker, from, result_at(w), size);
	return result_address(w);
}

INLINE uint64_t copy_string_in(uint64_t worker, uint64_t address, uint64_t limit)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t out = result_at(w);
	long size;

	limit = MIN_OF(limit, layout.program.string_size);
	*byte_at(out) = '\0';
	/* The pointer that alloca(0) returns reads as an empty string. */
	if (!limit || address == VM_ADDRESS(VM_REGION_SCRATCH, w->regions[VM_REGION_SCRATCH].size))
		return result_address(w);
	if (is_own(address))
		size = (long)put_text(worker, address, out, limit);
	else if (is_kernel(address))
		size = bpf_probe_read_kernel_str(at(out), bounded_size(limit + 1), (void *)address);
	else
		size = bpf_probe_read_user_str(at(out), bounded_size(limit + 1), (void *)address);
	/* Those read one byte past the limit, which may be in a page that is not there. */
	if (size < 0 && !is_own(address) && read_memory(worker, address, out, limit))
		*byte_at(out + limit) = '\0';
	return result_address(w);
}

ROUTINE call_copyinstr(uint64_t worker, uint64_t address, uint64_t limit)
{
	return copy_string_in(worker, address, limit);
}

ROUTINE call_stringof(uint64_t worker, uint64_t address, uint64_t limit)
{
	return address ? copy_string_in(worker, address, limit) : 0;
}

/* sonde itself is never written to. */
INLINE uint64_t write_process(struct kernel_worker *w, uint64_t to, uint64_t from, uint64_t size)
{
	uint32_t bytes = bounded_size(size);

	barrier_var(bytes);
	if (bytes && (scope_is_sonde(scope_pid()) ||
	              bpf_probe_write_user((void *)to, at(from), bounded_size(bytes - 1) + 1)))
		fail(w, VM_FAULT_ADDRESS, to);
	return 0;
}

/* The bytes are first copied to scratch space, so that a bad source changes nothing. */
ROUTINE call_copyout(uint64_t worker, uint64_t from, uint64_t to, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);
	const struct kernel_span *scratch = &w->regions[VM_REGION_SCRATCH];
	uint64_t copied = scratch->at + scratch->size;

	if (size && size <= room_at(w, from) && size <= layout.size_mask)
		copied = reach(worker, from, size);
	else if (size > layout.program.scratch_size - scratch->size)
		return fail(w, VM_FAULT_SCRATCH, size);
	else if (!read_memory(worker, from, copied, size))
		return 0;
	return write_process(w, to, copied, size);
}

ROUTINE call_copyoutstr(uint64_t worker, uint64_t string, uint64_t to, uint64_t size)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t length = put_text(worker, string, result_at(w), UINT64_MAX);

	return length == FAILED ? 0 : write_process(w, to, result_at(w), MIN_OF(length + 1, size));
}
