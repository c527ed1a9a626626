/* Runs a script's clauses inside the target. */
#include "agent/consumers/script.h"

#include <linux/time.h>

#include "agent/consumer.h"
#include "agent/consumers/script_goroutines.h"
#include "agent/consumers/script_machine.h"
#include "agent/private.h"
#include "agent/site.h"
#include "base/macros.h"
#include "vm/vm.h"

struct script_firing {
	struct vm_context vm;
	struct hit *hit;
	const struct script_root *root;
	struct script_thread *thread;
	const struct script_site *site;
	uint32_t probe, operand_count;
	bool is_entry, is_return, is_for_lock;
	uint64_t lock_arguments[PLOCKSTAT_ARGUMENTS];
};

static uint64_t ask(const struct script_firing *firing, enum script_question question, uint64_t a,
                    uint64_t b, uint64_t c, uint64_t d)
{
	const uint64_t args[4] = {a, b, c, d};

	return agent_ask(firing->hit, question, args);
}

static bool read_target(struct vm_context *context, uint64_t address, void *out, size_t size)
{
	return agent_read(((struct script_firing *)context)->hit, out, address, size) == size;
}

static bool write_target(struct vm_context *context, uint64_t address, const void *bytes,
                         size_t size)
{
	return ask((struct script_firing *)context, SCRIPT_ASK_WRITE, address, (uintptr_t)bytes,
	           size, 0);
}

/* On failure, *value is the address at fault. */
static bool read_word(const struct script_firing *firing, uint64_t address, unsigned size,
                      uint64_t *value)
{
	*value = 0;
	if (agent_read(firing->hit, value, address, size) == size)
		return true;
	*value = address;
	return false;
}

static bool call_argument(const struct script_firing *firing, uint64_t index, uint64_t *value)
{
	const struct registers *regs = firing->hit->regs;

	if (index >= REGISTER_ARGUMENTS)
		return read_word(
		        firing,
		        stack_argument_place(registers_sp(regs), index - REGISTER_ARGUMENTS), 8,
		        value);
	*value = registers_argument(regs, (unsigned)index);
	return true;
}

static uint64_t operand_sum(const struct registers *regs, const struct script_operand *operand)
{
	uint64_t sum = (uint64_t)operand->offset;

	if (operand->base < ARRAY_SIZE(regs->value))
		sum += regs->value[operand->base];
	if (operand->index < ARRAY_SIZE(regs->value))
		sum += regs->value[operand->index] * operand->scale;
	return operand->kind == OPERAND_THREAD_MEMORY ? sum + script_thread_pointer() : sum;
}

static bool read_operand(const struct script_firing *firing, struct script_operand operand,
                         uint64_t *value)
{
	const struct hit *hit = firing->hit;
	unsigned size = VM_WIDTH_SIZE(operand.width);

	*value = 0;
	switch (operand.kind) {
	case OPERAND_UNREADABLE:
		return false;
	case OPERAND_REGISTER:
		*value = operand_sum(hit->regs, &operand) >> (operand.shift & 63);
		break;
	case OPERAND_MEMORY:
	case OPERAND_THREAD_MEMORY:
		if (!read_word(firing, operand_sum(hit->regs, &operand),
		               size && size < 8 ? size : 8, value))
			return false;
		break;
	case OPERAND_VECTOR:
		*value = script_vector((uint64_t)operand.offset);
		break;
	case OPERAND_RESULT:
		*value = registers_result(hit->regs);
		break;
	case OPERAND_OFFSET:
		*value = hit->site->address - hit->site->start;
		break;
	default:
		break;
	}
	*value = vm_extend(*value, operand.width);
	return true;
}

static bool read_argument(const struct script_firing *firing, uint64_t index, uint64_t *value)
{
	if (index >= SCRIPT_VECTOR_SLOT) {
		*value = script_vector(index - SCRIPT_VECTOR_SLOT);
		return true;
	}
	if (firing->is_for_lock) {
		*value = index < PLOCKSTAT_ARGUMENTS ? firing->lock_arguments[index] : 0;
		return true;
	}
	if (!firing->operand_count)
		return call_argument(firing, index, value);
	*value = 0;
	return index >= firing->operand_count ||
	       read_operand(firing, firing->site->operands[index], value);
}

static bool read_bias(const struct script_firing *firing, uint64_t index, uint64_t *value)
{
	uint64_t *kept = &firing->thread->biases[index % VM_OBJECT_LIMIT];
	uint64_t known = VM_READ(*kept);

	if (!known)
		*kept = known = ask(firing, SCRIPT_ASK_BIAS, index, 0, 0, 0);
	*value = known ? known - 1 : 0;
	return known;
}

static bool read_variable(struct vm_context *context, enum vm_variable variable, uint64_t index,
                          uint64_t *value)
{
	const struct script_firing *firing = (const struct script_firing *)context;
	const struct hit *hit = firing->hit;
	const struct script_root *root = firing->root;

	if (variable == VM_TIMESTAMP || variable == VM_WALLTIMESTAMP)
		*value = root->base_ns + agent_ticks_to_ns(hit->ticks - root->base_ticks) +
		         (variable == VM_WALLTIMESTAMP ? root->wall_offset_ns : 0);
	else if (variable == VM_ARGUMENT)
		return read_argument(firing, index, value);
	else if (variable == VM_REGISTER)
		return script_register(hit->regs, index, value);
	else if (variable == VM_OBJECT_BIAS)
		return read_bias(firing, index, value);
	else if (variable == VM_CPU)
		*value = script_cpu();
	else if (variable == VM_ERRNO)
		*value = (uint64_t)firing->thread->last_errno;
	else if (variable == VM_VTIMESTAMP && firing->thread->is_unfiltered)
		*value = agent_kernel_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	else if (variable == VM_UCALLER && (firing->is_entry || hit->site->kind == SITE_RETURN))
		return read_word(firing, return_address_place(registers_sp(hit->regs)), 8, value);
	else
		*value = ask(firing, SCRIPT_ASK_VARIABLE, variable, 0, 0, 0);
	return true;
}

/* Removes and returns the result that this probe's override() set for the call at that stack
 * pointer. The probe is part of the key, since tail calls share a stack pointer. */
static bool take_override(struct script_thread *thread, uint64_t sp, uint32_t probe,
                          uint64_t *value)
{
	struct script_override *all = thread->overrides;
	uint32_t count = VM_READ(thread->override_count);

	count = MIN_OF(count, SCRIPT_OVERRIDES);
	for (uint32_t i = 0; i < count; i++) {
		if (all[i].sp == sp && all[i].probe == probe) {
			*value = all[i].value;
			all[i] = all[count - 1];
			thread->override_count = count - 1;
			return true;
		}
	}
	return false;
}

/* When the array is full, it reuses the entry of a call that is no higher on the stack than this
 * one, since that call must have ended. */
static struct script_override *room_for_override(struct script_thread *thread, uint64_t sp)
{
	uint32_t count = VM_READ(thread->override_count);

	if (count < SCRIPT_OVERRIDES) {
		thread->override_count = count + 1;
		return &thread->overrides[count];
	}
	for (uint32_t i = 0; i < SCRIPT_OVERRIDES; i++)
		if (thread->overrides[i].sp <= sp)
			return &thread->overrides[i];
	return NULL;
}

static bool override(const struct script_firing *firing, uint64_t value)
{
	uint64_t sp = registers_sp(firing->hit->regs), earlier;

	if (firing->is_return && !firing->is_for_lock) {
		script_set_result(firing->hit->regs, value);
		return true;
	}
	if (!firing->is_entry || firing->operand_count) /* not the entry of a C function */
		return false;
	take_override(firing->thread, sp, firing->probe, &earlier);
	struct script_override *room = room_for_override(firing->thread, sp);

	if (room)
		*room = (struct script_override){sp, value, firing->probe};
	return room != NULL;
}

/* At a return, applies the override that the entry asked for. At an entry, drops one that was left
 * by a call that ended in longjmp or an exception. */
static void finish_override(const struct script_firing *firing)
{
	struct registers *regs = firing->hit->regs;
	uint64_t value;

	if (take_override(firing->thread, registers_sp(regs), firing->probe, &value) &&
	    firing->is_return)
		script_set_result(regs, value);
}

static bool request(struct vm_context *context, enum vm_request request, uint64_t argument,
                    void *answer, size_t size)
{
	const struct script_firing *firing = (const struct script_firing *)context;

	if (request == VM_OVERRIDE)
		return override(firing, argument);
	return request == VM_KERNEL_STACK ||
	       ask(firing, SCRIPT_ASK_REQUEST, request, argument,
	           (uint64_t)((char *)answer - (char *)firing->hit->arena->header), size);
}

/* NULL unless the whole range lies in the arena. The result is aligned, whatever the offset. */
static void *checked(const struct arena *arena, uint64_t offset, uint64_t size)
{
	return offset && offset + size <= arena->mask ? arena_at(arena, offset) : NULL;
}

static struct script_thread *find_thread(const struct script_firing *firing)
{
	const struct hit *hit = firing->hit;
	uint32_t root = thread_root(hit->thread, hit->instance->id);
	uint64_t size = sizeof(struct script_thread) + firing->vm.program->self_size;
	struct script_thread *thread = checked(hit->arena, root, size);

	if (likely(thread && thread->vm.facts.tid == hit->tid && thread->worker))
		return thread;
	root = (uint32_t)ask(firing, SCRIPT_ASK_THREAD, 0, 0, 0, 0);
	thread_set_root(hit->thread, hit->instance->id, root);
	return checked(hit->arena, root, size);
}

/* In Go code, the goroutine's record is known to be readable, which saves a system call. */
static uint64_t read_goroutine_word(const struct hit *hit, uint64_t addr)
{
	uint64_t word = 0;

	if (hit->site->flags & SITE_GOROUTINE)
		return agent_peek(addr);
	agent_read(hit, &word, addr, sizeof(word));
	return word;
}

/* Whose self-> variables a firing in a Go program uses. NULL if there is no room for them. */
static APART struct vm_thread *find_goroutine(const struct script_firing *firing)
{
	const struct hit *hit = firing->hit;
	struct script_thread *thread = firing->thread;
	struct goroutine_identity who = {.record = registers_goroutine(hit->regs)};
	uint64_t sp = registers_sp(hit->regs);

	/* The record starts with its stack's two ends. That of a thread's own stack has the id 0.
	 */
	if (who.record && sp < read_goroutine_word(hit, who.record + sizeof(uint64_t)) &&
	    sp >= read_goroutine_word(hit, who.record))
		who.id = read_goroutine_word(hit, who.record + (uint8_t)thread->goroutine_id_at);
	return who.id ? script_goroutine_of(hit->arena, VM_READ(firing->root->goroutines),
	                                    firing->vm.program->self_size, &thread->vm, who)
	              : &thread->vm;
}

/* False if no clause can run now. */
static bool enter(struct script_firing *firing, struct hit *hit)
{
	const struct arena *arena = hit->arena;
	struct vm_context *vm = &firing->vm;
	struct script_root *root = arena_at(arena, hit->instance->root);

	firing->hit = hit;
	firing->root = root;
	vm->program = (const struct vm_program *)hit->instance->constants;
	vm->shared = checked(arena, VM_READ(root->shared), vm->program->shared_size);
	if (!vm->shared || VM_READ(vm->shared->phase) != VM_TRACING)
		return false;
	struct script_thread *thread = firing->thread = find_thread(firing);
	struct vm_buffers *buffers = &vm->buffers;

	if (thread) {
		buffers->ring_size = VM_READ(thread->ring_size) & ~7U;
		buffers->table_size = VM_READ(thread->table_size) & ~7U;
		buffers->worker = checked(arena, VM_READ(thread->worker),
		                          vm_buffers_size(vm->program, buffers));
		vm->thread =
		        unlikely(thread->goroutine_id_at) ? find_goroutine(firing) : &thread->vm;
	}
	if (!thread || !vm->thread || !buffers->worker || !buffers->ring_size ||
	    buffers->table_size < 64) {
		__atomic_fetch_add(&root->unserved, 1, __ATOMIC_RELAXED);
		return false;
	}
	vm->host.read = read_target;
	vm->host.write = write_target;
	vm->host.variable = read_variable;
	vm->host.request = request;
	vm->phase = VM_TRACING;
	return true;
}

/* False if the probe is damaged, or its condition does not hold. */
static bool find_site(struct script_firing *firing, uint32_t probe)
{
	const struct vm_program *program = firing->vm.program;
	const uint8_t *region = (const uint8_t *)firing->vm.shared + program->probes;
	uint32_t limit = program->probes_size - ARENA_ALIGNMENT;
	uint32_t detail = probe < limit
	                          ? VM_READ(((const struct vm_probe *)(region + probe))->detail)
	                          : limit;

	if (detail >= limit)
		return false;
	firing->site = (const struct script_site *)(region + detail);
	firing->operand_count = VM_READ(firing->site->operand_count);
	if (firing->operand_count > (limit - detail) / sizeof(struct script_operand))
		return false;
	firing->is_for_lock = firing->site->condition == FIRES_FOR_LOCK && firing->operand_count;
	return !firing->is_for_lock ||
	       plockstat_fires(firing->hit, firing->is_entry,
	                       (uint64_t)firing->site->operands[0].offset,
	                       firing->thread->lock_calls, firing->lock_arguments);
}

void script_consume(struct hit *hit, const struct consumer *consumer)
{
	struct script_firing firing;

	firing.is_entry = consumer->moment == ON_ENTRY;
	firing.is_return = consumer->moment == ON_RETURN;
	if (!enter(&firing, hit))
		return;
	firing.probe = consumer->id & ~(uint32_t)SCRIPT_OVERRIDER;
	if (firing.thread->override_count)
		finish_override(&firing);
	if (!(consumer->id & SCRIPT_OVERRIDER) && find_site(&firing, consumer->id))
		vm_fire(&firing.vm, consumer->id);
}
