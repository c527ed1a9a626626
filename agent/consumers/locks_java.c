/* Java's locks, seen at the functions of HotSpot's in which a thread waits for one or is woken.
 *
 * A lock is an object, which the collector moves. So the daemon says which row it belongs to, and
 * that answer serves until the next collection. */
#include "agent/consumers/locks_private.h"

#define COLLECTION_STRIDE (UINT64_C(1) << 47) /* above any address */

static uint32_t stack_in_function(const struct lock_actor *actor, uint64_t acquirer)
{
	const struct lock_firing *firing = (const struct lock_firing *)actor;

	(void)acquirer;
	return agent_stack_id(firing->hit, &actor->tables->stacks, &actor->thread->stack_bounds,
	                      actor->sp, firing->function);
}

static uint64_t read_number(const struct lock_firing *firing, uint64_t address, size_t size)
{
	uint64_t value = 0;

	agent_read(firing->hit, &value, address, MIN_OF(size, sizeof(value)));
	return value;
}

/* The address or the packed reference of the object that the thread is about to wait for, or 0. */
static uint64_t find_object(const struct lock_firing *firing, uint64_t argument)
{
	const struct lock_java_thread *java = &firing->actor.thread->java;
	const size_t word = sizeof(uint64_t);

	if (firing->probe.java == JAVA_MONITOR)
		return read_number(
		        firing, read_number(firing, argument + java->monitor_object, word), word);
	return read_number(firing, read_number(firing, java->handle, word) + java->blocker_offset,
	                   java->reference_size);
}

/* A number that stands for that object until the next collection; 0 if the daemon has yet to say
 * where this thread should look. If the object cannot be read, the stack stands for it. */
static uint64_t key_of(const struct lock_firing *firing, uint64_t argument, uint32_t stack)
{
	const struct lock_java_thread *java = &firing->actor.thread->java;

	if (!java->collections || (firing->probe.java == JAVA_PARKER && !java->handle))
		return 0;
	uint64_t collections = read_number(firing, java->collections, sizeof(uint32_t));

	return (find_object(firing, argument) ?: stack) + collections * COLLECTION_STRIDE;
}

/* 0 if the thread is not waiting for a lock. */
static uint32_t find_row(const struct lock_firing *firing, uint64_t argument, uint32_t stack)
{
	struct lock_memo *rows = &firing->actor.tables->java_rows;
	int32_t pid = firing->actor.thread->pid;
	uint64_t key = key_of(firing, argument, stack);
	uint32_t index = key ? lock_memo_find(rows, pid, key) : 0;

	if (index)
		return index;
	index = (uint32_t)agent_ask(firing->hit, ASK_JAVA_LOCK,
	                            (const uint64_t[4]){stack, firing->probe.id});
	lock_memo_put(rows, pid, key_of(firing, argument, stack), index);
	return index % LOCK_LIMIT;
}

static void begin_wait(const struct lock_firing *firing, uint64_t argument)
{
	const struct lock_actor *actor = &firing->actor;
	uint32_t stack = stack_in_function(actor, 0);
	uint32_t index = lock_stack_role(actor->tables, stack) == STACK_IDLE
	                         ? 0
	                         : find_row(firing, argument, stack);

	struct lock_call *call =
	        index ? locks_begin_call(firing,
	                                 lock_address(shared_entry(actor->tables->locks, index)))
	              : NULL;

	if (!call)
		return;
	lock_memo_put(&actor->tables->java_sleepers, actor->thread->pid, argument,
	              firing->probe.java == JAVA_MONITOR
	                      ? index
	                      : (uint32_t)(actor->thread - actor->tables->threads));
	call->stack = stack;
	if (firing->probe.java == JAVA_PARKER && registers_argument(firing->hit->regs, 2))
		call->flags |= CALL_TIMED;
	lock_begin_wait(actor, call);
	STORE(actor->thread->call_count, actor->thread->call_count + 1);
}

/* The lock that is waited for on that monitor or Parker, or 0. */
static uint32_t awaited_lock(const struct lock_firing *firing, uint64_t argument)
{
	const struct lock_tables *tables = firing->actor.tables;
	uint32_t found =
	        lock_memo_find(&tables->java_sleepers, firing->actor.thread->pid, argument);

	if (firing->probe.java == JAVA_MONITOR)
		return found;
	const struct lock_thread *sleeper = &tables->threads[found % LOCK_THREAD_LIMIT];

	return LOAD(sleeper->call_count) && sleeper->calls[0].kind == LOCK_JAVA
	               ? sleeper->calls[0].lock % LOCK_LIMIT
	               : 0;
}

void locks_enter_java(struct lock_firing firing, uint64_t argument)
{
	firing.actor.stack = stack_in_function;
	if (firing.probe.action == ACTION_ACQUIRE) {
		begin_wait(&firing, argument);
		return;
	}
	uint32_t index = awaited_lock(&firing, argument);

	if (index)
		lock_futex_wake(&firing.actor, index, (struct lock_futex_wake){0});
}
