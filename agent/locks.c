/* The lock analysis inside the target: it turns lock calls into entries in the accounts. */
#include "agent/locks.h"

#include "agent/consumer.h"
#include "agent/locks_sight_x86_64.h"
#include "agent/locks_stack.h"

/* The daemon has its own copy of these. Here they are inlined into the probes. */
#include "stats/lock_accounts.c" /* NOLINT(bugprone-suspicious-include) */
#include "stats/lock_tables.c"   /* NOLINT(bugprone-suspicious-include) */

struct firing {
	struct lock_actor actor; /* first, for stack_of */
	const struct hit *hit;
	const struct locks_constants *constants;
	union lock_probe probe;
};

static uint32_t stack_of(const struct lock_actor *actor, uint64_t acquirer)
{
	const struct firing *firing = (const struct firing *)actor;

	return locks_find_stack(firing->hit, actor, acquirer);
}

/* ---- Finding the lock ---- */

static const struct lock_region *find_region(const struct lock_thread *thread, uint64_t address)
{
	for (unsigned shared = 0; shared < 2; shared++)
		for (unsigned i = 0; i < LOCK_REGIONS_KEPT; i++)
			if (address >= thread->regions[shared][i].start &&
			    address < thread->regions[shared][i].end)
				return &thread->regions[shared][i];
	return NULL;
}

/* Changes a process's own key for a lock into the one that all who share it use. */
static void share_key(const struct firing *firing, uint64_t address, uint64_t *wide,
                      uint32_t *space)
{
	const struct lock_region *region = find_region(firing->actor.thread, address);

	if (!region) {
		agent_ask(firing->hit, CONSUMER_LOCKS, ASK_LOCK_REGION,
		          (const uint64_t[4]){address});
		region = find_region(firing->actor.thread, address);
	}
	if (region && region->space) {
		*wide += region->shift;
		*space = region->space;
	}
}

static uint32_t find_unfamiliar(const struct firing *firing, uint64_t address, enum lock_kind kind)
{
	uint64_t wide = lock_key_for(address, kind);
	uint32_t space = (uint32_t)firing->hit->pid;

	if (firing->constants->shares_memory)
		share_key(firing, address, &wide, &space);
	return lock_find(firing->actor.tables, wide, space)
	               ?: lock_create(&firing->actor, wide, space);
}

static inline uint32_t find_lock(const struct firing *firing, uint64_t address, enum lock_kind kind)
{
	uint32_t index = lock_find(firing->actor.tables, lock_key_for(address, kind),
	                           (uint32_t)firing->hit->pid);

	return likely(index) ? index : find_unfamiliar(firing, address, kind);
}

/* The program is about to read the lock itself. Still, until that has once gone well, the address
 * may be a bad one, whose fault is the program's to take. */
static inline struct lock_sight look_at(const struct firing *firing, uint32_t index,
                                        uint64_t address)
{
	enum lock_library library = firing->probe.library;
	enum lock_kind kind = firing->probe.kind;
	size_t size = lock_sight_words(library, kind) * sizeof(uint32_t);
	uint32_t copy[LOCK_WORDS_MAX];

	if (!size || !index)
		return (struct lock_sight){0};
	if (likely(lock_entry(firing->actor.tables->locks, index)->flags & LOCK_READABLE))
		return lock_sight_of(library, kind, (const uint32_t *)address);
	if (agent_read(firing->hit, copy, address, size) == size)
		return lock_sight_of(library, kind, copy);
	return (struct lock_sight){0};
}

/* ---- Calls in progress ---- */

static struct lock_call *last_call(struct lock_thread *thread)
{
	uint32_t count = LOAD(thread->call_count);

	return count && count <= LOCK_CALLS_NESTED ? &thread->calls[count - 1] : NULL;
}

static void abandon_call(const struct firing *firing, struct lock_call *call)
{
	lock_abandon(&firing->actor, call);
	firing->actor.thread->call_count--;
}

/* A call that longjmp or cancellation has left is below the stack pointer, or overwritten. */
static bool is_in_progress(const struct firing *firing, const struct lock_call *call)
{
	uint64_t word;

	if (call->sp < firing->actor.sp ||
	    (call->sp == firing->actor.sp && call->function == firing->hit->site->address))
		return false;
	return agent_read(firing->hit, &word, call->sp, sizeof(word)) == sizeof(word) &&
	       word == call->return_address;
}

/* Whether this is one lock function at work for another, as musl's all are. */
static bool is_inner_call(const struct firing *firing, uint64_t address, enum lock_kind kind)
{
	struct lock_call *call;

	/* A signal handler may post to a semaphore, from any stack. */
	if (kind == LOCK_SEMAPHORE && firing->probe.action == ACTION_RELEASE)
		return false;
	while ((call = last_call(firing->actor.thread)) && !is_in_progress(firing, call))
		abandon_call(firing, call);
	return call && call->address == address && call->kind == kind;
}

static struct lock_call *begin_call(const struct firing *firing, uint64_t address)
{
	struct lock_thread *thread = firing->actor.thread;
	uint32_t count = LOAD(thread->call_count);

	if (unlikely(count >= LOCK_CALLS_NESTED)) {
		FETCH_ADD(firing->actor.tables->lost[LOCK_LOST_CALLS], 1);
		return NULL;
	}
	struct lock_call *call = &thread->calls[count];

	call->sp = firing->actor.sp;
	call->return_address = *(const uint64_t *)firing->actor.sp;
	call->function = firing->hit->site->address;
	call->address = address;
	call->kind = firing->probe.kind;
	call->flags = firing->probe.flags;
	call->library = firing->probe.library;
	call->lock = find_lock(firing, address, firing->probe.kind);
	return call;
}

/* ---- Entries and returns ---- */

static void ask(const struct firing *firing, uint64_t address)
{
	struct lock_call *call = begin_call(firing, address);

	if (unlikely(!call))
		return;
	lock_ask(&firing->actor, call, look_at(firing, call->lock, address));
	STORE(firing->actor.thread->call_count, firing->actor.thread->call_count + 1);
}

static void release(const struct firing *firing, uint32_t index, uint64_t address)
{
	struct lock_sight sight = {0};

	if (unlikely(lock_release_is_odd(&firing->actor,
	                                 lock_entry(firing->actor.tables->locks, index))))
		sight = look_at(firing, index, address);
	lock_release(&firing->actor, index, sight);
}

static void wait_for_condition(const struct firing *firing, uint64_t mutex)
{
	struct lock_call *call = begin_call(firing, mutex);

	if (!call)
		return;
	call->condition =
	        find_lock(firing, registers_argument(firing->hit->regs, 0), LOCK_CONDITION);
	call->stack = stack_of(&firing->actor, 0);
	call->start_ns = firing->actor.now_ns;
	call->flags |= CALL_ON_CONDITION;
	release(firing, call->lock, mutex);
	STORE(firing->actor.thread->call_count, firing->actor.thread->call_count + 1);
}

static void retire(const struct firing *firing, uint64_t address)
{
	uint64_t wide = lock_key_for(address, firing->probe.kind);
	uint32_t space = (uint32_t)firing->hit->pid;

	if (firing->constants->shares_memory && !lock_find(firing->actor.tables, wide, space))
		share_key(firing, address, &wide, &space);
	lock_retire(firing->actor.tables, wide, space);
}

static void enter(const struct firing *firing)
{
	enum lock_action action = firing->probe.action;
	enum lock_kind kind = firing->probe.kind;
	uint64_t address =
	        registers_argument(firing->hit->regs, action == ACTION_WAIT_FOR_CONDITION);

	if (unlikely(firing->actor.thread->call_count) && is_inner_call(firing, address, kind))
		return;
	if (action == ACTION_ACQUIRE)
		ask(firing, address);
	else if (action == ACTION_RELEASE)
		release(firing, find_lock(firing, address, kind), address);
	else if (action == ACTION_RETIRE)
		retire(firing, address);
	else
		wait_for_condition(firing, address);
}

static void leave(const struct firing *firing)
{
	struct lock_thread *thread = firing->actor.thread;
	struct lock_call *call;

	while ((call = last_call(thread)) && unlikely(call->sp < firing->actor.sp))
		abandon_call(firing, call);
	if (!call || call->sp != firing->actor.sp)
		return;
	STORE(thread->call_count, thread->call_count - 1);
	lock_answer(
	        &firing->actor, call,
	        lock_outcome_of(firing->probe.results, (int)registers_result(firing->hit->regs)));
}

void locks_consume(struct hit *hit, const struct consumer *consumer)
{
	const struct locks_constants *constants = agent_constants(CONSUMER_LOCKS);

	if (unlikely(!constants))
		return;
	struct lock_tables *tables = (void *)((char *)hit->arena->header + constants->tables);
	struct lock_thread *thread =
	        lock_thread_for(tables, &hit->thread->roots[CONSUMER_LOCKS], hit->pid, hit->tid);

	if (unlikely(!thread))
		return;
	struct firing firing = {
	        .actor = {.tables = tables,
	                  .thread = thread,
	                  .now_ns = agent_ticks_to_ns(hit->ticks - constants->start_ticks),
	                  .overhead_ns = agent_ticks_to_ns(hit->thread->ledger.overhead_ticks),
	                  .sp = registers_sp(hit->regs),
	                  .records_all = constants->records_all,
	                  .stack = stack_of},
	        .hit = hit,
	        .constants = constants,
	        .probe.id = consumer->id};

	if (consumer->moment == AT_ENTRY)
		enter(&firing);
	else
		leave(&firing);
}
