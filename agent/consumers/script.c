/* Runs a script's clauses inside the target. */
#include "agent/consumers/script.h"

#include "agent/consumer.h"
#include "agent/consumers/script_machine.h"
#include "agent/site.h"
#include "base/macros.h"
#include "vm/vm.h"

struct inside {
	struct vm_context vm;
	struct hit *hit;
	const struct script_root *root;
	struct script_thread *thread;
	const struct script_site *site;
	uint32_t probe, operand_count;
	bool is_entry, is_return, is_for_lock;
	uint64_t lock_arguments[PLOCKSTAT_ARGUMENTS];
};

static uint64_t ask(const struct inside *inside, enum script_question question, uint64_t a,
                    uint64_t b, uint64_t c, uint64_t d)
{
	const uint64_t args[4] = {a, b, c, d};

	return agent_ask(inside->hit, CONSUMER_SCRIPT, question, args);
}

static bool read_target(struct vm_context *context, uint64_t address, void *out, size_t size)
{
	return agent_read(((struct inside *)context)->hit, out, address, size) == size;
}

static bool write_target(struct vm_context *context, uint64_t address, const void *bytes,
                         size_t size)
{
	return ask((struct inside *)context, SCRIPT_ASK_WRITE, address, (uintptr_t)bytes, size, 0);
}

/* On failure, *value is the address at fault. */
static bool read_word(const struct inside *inside, uint64_t address, unsigned size, uint64_t *value)
{
	*value = 0;
	if (agent_read(inside->hit, value, address, size) == size)
		return true;
	*value = address;
	return false;
}

static bool call_argument(const struct inside *inside, uint64_t index, uint64_t *value)
{
	const struct registers *regs = inside->hit->regs;

	if (index >= REGISTER_ARGUMENTS)
		return read_word(inside, registers_sp(regs) + 8 * (index - REGISTER_ARGUMENTS + 1),
		                 8, value);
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

static bool read_operand(const struct inside *inside, struct script_operand operand,
                         uint64_t *value)
{
	const struct hit *hit = inside->hit;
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
		if (!read_word(inside, operand_sum(hit->regs, &operand),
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

static bool read_argument(const struct inside *inside, uint64_t index, uint64_t *value)
{
	if (index >= SCRIPT_VECTOR_SLOT) {
		*value = script_vector(index - SCRIPT_VECTOR_SLOT);
		return true;
	}
	if (inside->is_for_lock) {
		*value = index < PLOCKSTAT_ARGUMENTS ? inside->lock_arguments[index] : 0;
		return true;
	}
	if (!inside->operand_count)
		return call_argument(inside, index, value);
	*value = 0;
	return index >= inside->operand_count ||
	       read_operand(inside, inside->site->operands[index], value);
}

static bool read_variable(struct vm_context *context, enum vm_variable variable, uint64_t index,
                          uint64_t *value)
{
	const struct inside *inside = (const struct inside *)context;
	const struct hit *hit = inside->hit;
	const struct script_root *root = inside->root;

	if (variable == VM_TIMESTAMP || variable == VM_WALLTIMESTAMP)
		*value = root->base_ns + agent_ticks_to_ns(hit->ticks - root->base_ticks) +
		         (variable == VM_WALLTIMESTAMP ? root->wall_offset_ns : 0);
	else if (variable == VM_ARGUMENT)
		return read_argument(inside, index, value);
	else if (variable == VM_REGISTER)
		return script_register(hit->regs, index, value);
	else if (variable == VM_CPU)
		*value = script_cpu();
	else if (variable == VM_ERRNO)
		*value = (uint64_t)inside->thread->last_errno;
	else if (variable == VM_VTIMESTAMP && inside->thread->is_unfiltered)
		*value = agent_may_read_clock() ? script_cpu_time_ns() : 0;
	else if (variable == VM_UCALLER && (inside->is_entry || hit->site->kind == SITE_RETURN))
		return read_word(inside, registers_sp(hit->regs), 8, value);
	else
		*value = ask(inside, SCRIPT_ASK_VARIABLE, variable, 0, 0, 0);
	return true;
}

/* Takes out what a probe has set for the call at that stack pointer. After a tail call, several
 * probes have calls at one. */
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

/* With no room, a call that lies no higher on the stack is taken to be over. */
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

static bool override(const struct inside *inside, uint64_t value)
{
	uint64_t sp = registers_sp(inside->hit->regs), earlier;

	if (inside->is_return && !inside->is_for_lock) {
		script_set_result(inside->hit->regs, value);
		return true;
	}
	if (!inside->is_entry || inside->operand_count) /* not the entry of a C function */
		return false;
	take_override(inside->thread, sp, inside->probe, &earlier);
	struct script_override *room = room_for_override(inside->thread, sp);

	if (room)
		*room = (struct script_override){sp, value, inside->probe};
	return room != NULL;
}

/* At an entry, what is found is left from a call that ended by longjmp or an exception. */
static void settle_override(const struct inside *inside)
{
	struct registers *regs = inside->hit->regs;
	uint64_t value;

	if (take_override(inside->thread, registers_sp(regs), inside->probe, &value) &&
	    inside->is_return)
		script_set_result(regs, value);
}

static bool request(struct vm_context *context, enum vm_request request, uint64_t argument,
                    void *answer, size_t size)
{
	const struct inside *inside = (const struct inside *)context;

	if (request == VM_OVERRIDE)
		return override(inside, argument);
	return request == VM_KERNEL_STACK ||
	       ask(inside, SCRIPT_ASK_REQUEST, request, argument,
	           (uint64_t)((char *)answer - (char *)inside->hit->arena->header), size);
}

static void *checked(const struct arena *arena, uint64_t offset, uint64_t size)
{
	return offset && offset % 8 == 0 && offset + size <= arena->mask ? arena_at(arena, offset)
	                                                                 : NULL;
}

static struct script_thread *find_thread(const struct inside *inside)
{
	const struct hit *hit = inside->hit;
	uint32_t *root = &hit->thread->roots[CONSUMER_SCRIPT];
	uint64_t size = sizeof(struct script_thread) + inside->vm.program->self_size;
	struct script_thread *thread = checked(hit->arena, VM_READ(*root), size);

	if (likely(thread && thread->vm.facts.tid == hit->tid && thread->worker))
		return thread;
	*root = (uint32_t)ask(inside, SCRIPT_ASK_THREAD, 0, 0, 0, 0);
	return checked(hit->arena, VM_READ(*root), size);
}

/* False if no clause can run now. */
static bool enter(struct inside *inside, struct hit *hit)
{
	const struct arena *arena = hit->arena;
	struct vm_context *vm = &inside->vm;
	struct script_root *root = arena_at(arena, arena->header->roots[CONSUMER_SCRIPT]);

	inside->hit = hit;
	inside->root = root;
	vm->program = agent_constants(CONSUMER_SCRIPT);
	vm->shared = vm->program ? checked(arena, VM_READ(root->shared), vm->program->shared_size)
	                         : NULL;
	if (!vm->shared || VM_READ(vm->shared->phase) != VM_TRACING)
		return false;
	struct script_thread *thread = inside->thread = find_thread(inside);
	struct vm_buffers *buffers = &vm->buffers;

	if (thread) {
		buffers->ring_size = VM_READ(thread->ring_size) & ~7U;
		buffers->table_size = VM_READ(thread->table_size) & ~7U;
		buffers->worker = checked(arena, VM_READ(thread->worker),
		                          vm_buffers_size(vm->program, buffers));
	}
	if (!thread || !buffers->worker || !buffers->ring_size || buffers->table_size < 64) {
		__atomic_fetch_add(&root->unserved, 1, __ATOMIC_RELAXED);
		return false;
	}
	vm->thread = &thread->vm;
	vm->host.read = read_target;
	vm->host.write = write_target;
	vm->host.variable = read_variable;
	vm->host.request = request;
	vm->phase = VM_TRACING;
	return true;
}

/* False if the probe is damaged, or its condition does not hold. */
static bool find_site(struct inside *inside, uint32_t probe)
{
	const struct vm_program *program = inside->vm.program;
	const uint8_t *region = (const uint8_t *)inside->vm.shared + program->probes;
	uint32_t limit = program->probes_size - ARENA_ALIGNMENT;
	uint32_t detail = probe < limit
	                          ? VM_READ(((const struct vm_probe *)(region + probe))->detail)
	                          : limit;

	if (detail >= limit)
		return false;
	inside->site = (const struct script_site *)(region + detail);
	inside->operand_count = VM_READ(inside->site->operand_count);
	if (inside->operand_count > (limit - detail) / sizeof(struct script_operand))
		return false;
	inside->is_for_lock = inside->site->condition == FIRES_FOR_LOCK && inside->operand_count;
	return !inside->is_for_lock ||
	       plockstat_fires(inside->hit, inside->is_entry,
	                       (uint64_t)inside->site->operands[0].offset,
	                       inside->thread->lock_calls, inside->lock_arguments);
}

void script_consume(struct hit *hit, const struct consumer *consumer)
{
	struct inside inside;

	inside.is_entry = consumer->moment == ON_ENTRY;
	inside.is_return = consumer->moment == ON_RETURN;
	if (!enter(&inside, hit))
		return;
	inside.probe = consumer->id & ~(uint32_t)SCRIPT_OVERRIDER;
	if (inside.thread->override_count)
		settle_override(&inside);
	if (!(consumer->id & SCRIPT_OVERRIDER) && find_site(&inside, consumer->id))
		vm_fire(&inside.vm, consumer->id);
}
