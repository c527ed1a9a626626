/* Output. A clause builds a draft of its record, and at its end copies that to the worker's ring
 * or to a speculation. Nothing here waits: what does not fit is counted as dropped. */
#include "vm/pack.h"
#include "vm/speculation.h"

static struct vm_record *draft(const struct vm_machine *vm)
{
	return (struct vm_record *)vm_worker_at(vm, vm->program->record);
}

bool vm_record_action(struct vm_machine *vm, uint32_t action, const struct vm_tuple *tuple,
                      const uint64_t *values)
{
	uint8_t *bytes = (uint8_t *)draft(vm);

	if (!vm->record_size)
		vm->record_size = sizeof(struct vm_record);
	*(vm_word *)(bytes + vm->record_size) = action;
	vm->record_size += 8;
	return vm_pack(vm, tuple, values, bytes, &vm->record_size);
}

static bool ring_has_room(const struct vm_machine *vm, uint32_t size)
{
	uint64_t used = vm->worker->ring_head - VM_READ(vm->worker->ring_tail);
	uint32_t ring_size = vm->context->buffers.ring_size;

	return used <= ring_size && size <= ring_size - used;
}

/* A record gets its sequence number, which orders the output of all threads, as it enters a ring.
 */
static void ring_add(struct vm_machine *vm, struct vm_record *record, uint32_t size)
{
	const struct vm_buffers *buffers = &vm->context->buffers;
	uint8_t *ring = vm_ring(vm->program, buffers);
	uint64_t head = VM_READ(vm->worker->ring_head);
	uint32_t at = (uint32_t)(head % buffers->ring_size);
	uint32_t before_end = MIN_OF(size, buffers->ring_size - at);

	record->sequence = __atomic_fetch_add(&vm->context->shared->sequence, 1, __ATOMIC_ACQ_REL);
	vm_move(ring + at, record, before_end);
	vm_move(ring, (uint8_t *)record + before_end, size - before_end);
	VM_WRITE(vm->worker->ring_head, head + size);
	vm->has_used_room = true;
}

static struct vm_record *finish_draft(struct vm_machine *vm, uint32_t clause, uint32_t fault)
{
	struct vm_context *context = vm->context;
	struct vm_record *record = draft(vm);
	uint64_t cpu = 0;

	context->host.variable(context, VM_CPU, 0, &cpu);
	record->size = vm->record_size;
	record->clause = clause;
	record->probe_id = vm->probe->id;
	record->tid = context->thread->facts.tid;
	record->cpu = (uint32_t)cpu;
	record->fault = fault;
	return record;
}

static struct vm_speculation *speculation_at(const struct vm_machine *vm, uint64_t id)
{
	const struct vm_program *program = vm->program;
	uint64_t stride = sizeof(struct vm_speculation) + program->speculation_size;

	return (struct vm_speculation *)((uint8_t *)vm->context->shared + program->speculations +
	                                 (id - 1) * stride);
}

static bool change_state(struct vm_speculation *speculation, uint64_t *seen, uint64_t wanted)
{
	return __atomic_compare_exchange_n(&speculation->state, seen, wanted, false,
	                                   __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* A speculation that was committed or discarded may still have writers. The last thread to leave it
 * carries out the commit or the discard. */
static void finish_speculation(struct vm_machine *vm, struct vm_speculation *speculation,
                               uint64_t state)
{
	uint32_t used =
	        (uint32_t)MIN_OF(state & VM_SPECULATION_USED, vm->program->speculation_size);

	if (state & VM_SPECULATION_WRITERS ||
	    (state & VM_SPECULATION_STAGE) == VM_SPECULATION_ACTIVE)
		return;
	if ((state & VM_SPECULATION_STAGE) != VM_SPECULATION_COMMITTING)
		used = 0;
	for (uint32_t at = 0, size; at + sizeof(struct vm_record) <= used; at += size) {
		struct vm_record *record = (struct vm_record *)(speculation->records + at);

		size = VM_READ(record->size);
		if (size < sizeof(*record) || size % 8 || size > used - at)
			break;
		if (ring_has_room(vm, size))
			ring_add(vm, record, size);
		else
			vm_count_drop(vm, VM_DROP_RECORD);
	}
	VM_WRITE(speculation->state, 0);
}

static void speculate(struct vm_machine *vm, const struct vm_record *record, uint32_t size)
{
	struct vm_speculation *speculation = speculation_at(vm, vm->speculation);
	uint64_t state = VM_READ(speculation->state);

	do {
		if ((state & VM_SPECULATION_STAGE) != VM_SPECULATION_ACTIVE)
			return;
		if ((state & VM_SPECULATION_USED) + size > vm->program->speculation_size) {
			vm_count_drop(vm, VM_DROP_SPECULATIVE);
			return;
		}
	} while (!change_state(speculation, &state, state + size + VM_SPECULATION_WRITER));
	vm_move(speculation->records + (state & VM_SPECULATION_USED), record, size);
	finish_speculation(
	        vm, speculation,
	        __atomic_sub_fetch(&speculation->state, VM_SPECULATION_WRITER, __ATOMIC_ACQ_REL));
}

void vm_record_finish(struct vm_machine *vm, uint32_t clause)
{
	if (vm->speculating) {
		speculate(vm, finish_draft(vm, clause, 0), vm->record_size);
	} else if (ring_has_room(vm, vm->record_size)) {
		ring_add(vm, finish_draft(vm, clause, 0), vm->record_size);
	} else {
		vm_count_drop(vm, VM_DROP_RECORD);
	}
}

void vm_record_fault(struct vm_machine *vm, uint32_t clause)
{
	uint64_t *details = (uint64_t *)(draft(vm) + 1);

	details[0] = vm->fault_instruction;
	details[1] = vm->fault_value;
	vm->record_size = sizeof(struct vm_record) + 2 * sizeof(*details);
	if (ring_has_room(vm, vm->record_size))
		ring_add(vm, finish_draft(vm, clause, vm->fault), vm->record_size);
	else
		vm_count_drop(vm, VM_DROP_FAULT);
}

uint64_t vm_speculation_begin(struct vm_machine *vm)
{
	for (uint64_t id = 1; id <= vm->program->speculation_count; id++) {
		struct vm_speculation *speculation = speculation_at(vm, id);
		uint64_t state = VM_READ(speculation->state);

		if (!state && change_state(speculation, &state, VM_SPECULATION_ACTIVE))
			return id;
	}
	vm_count_drop(vm, VM_DROP_NO_SPECULATION);
	return 0;
}

/* The id may be 0, which is what speculation() returns when no buffer is free. */
bool vm_speculation_enter(struct vm_machine *vm, uint64_t id)
{
	if (!id || id > vm->program->speculation_count ||
	    (VM_READ(speculation_at(vm, id)->state) & VM_SPECULATION_STAGE) !=
	            VM_SPECULATION_ACTIVE)
		return vm_fail(vm, VM_FAULT_NONE, id);
	vm->speculating = true;
	vm->speculation = id;
	return true;
}

bool vm_speculation_end(struct vm_machine *vm, uint64_t id, bool commit)
{
	if (id > vm->program->speculation_count)
		return vm_fail(vm, VM_FAULT_OPERATION, id);
	if (!id)
		return true;
	struct vm_speculation *speculation = speculation_at(vm, id);
	uint64_t state = VM_READ(speculation->state), ended;

	do {
		if ((state & VM_SPECULATION_STAGE) != VM_SPECULATION_ACTIVE)
			return true;
		ended = (state & ~VM_SPECULATION_STAGE) |
		        (commit ? VM_SPECULATION_COMMITTING : VM_SPECULATION_DISCARDING);
	} while (!change_state(speculation, &state, ended));
	finish_speculation(vm, speculation, ended);
	return true;
}
