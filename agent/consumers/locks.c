/* The lock analysis inside the target: it turns lock calls into entries in the accounts. */
#include "agent/consumers/locks_private.h"

#include "agent/consumers/libc_lock_layout.h"
#include "agent/private.h"

/* The daemon has its own copy of these. Here they are inlined into the probes. */
#include "base/abi.h"
#include "stats/lock_accounts.c"  /* NOLINT(bugprone-suspicious-include) */
#include "stats/lock_lifetimes.c" /* NOLINT(bugprone-suspicious-include) */
#include "stats/lock_orders.c"    /* NOLINT(bugprone-suspicious-include) */
#include "stats/lock_recording.c" /* NOLINT(bugprone-suspicious-include) */
#include "stats/shared_table.c"   /* NOLINT(bugprone-suspicious-include) */

/* CPython's struct _gil_runtime_state has had this shape since 3.2. */
enum {
	GIL_STATE_BEFORE_CONDITION = 16,
	GIL_MUTEX_AFTER_CONDITION = 48,
};

struct lazy_hit {
	const struct saved *saved;
	const struct kept *kept;
	const struct site *site;
	bool is_made;
	struct registers regs;
	struct hit hit;
};

static RARE const struct hit *hit_of(const struct lock_firing *firing)
{
	struct lazy_hit *lazy = firing->lazy;

	if (firing->hit)
		return firing->hit;
	if (!lazy->is_made) {
		const struct slot *slot = (const struct slot *)lazy->saved->slot;

		machine_registers(lazy->saved, lazy->kept, lazy->site->address, &lazy->regs);
		lazy->hit = (struct hit){.arena = &agent_config.arena,
		                         .thread = slot->block,
		                         .regs = &lazy->regs,
		                         .site = lazy->site,
		                         .instance = instance_of(lazy->site->consumers),
		                         .pid = slot->pid,
		                         .tid = slot->tid};
		lazy->is_made = true;
	}
	return &lazy->hit;
}

static uint32_t stack_of(const struct lock_actor *actor, uint64_t acquirer)
{
	return agent_stack_id(hit_of((const struct lock_firing *)actor), &actor->tables->stacks,
	                      &actor->thread->stack_bounds, actor->sp, acquirer);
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

/* If the lock is in shared memory, changes its key into the one that every process uses for it. */
static void share_key(const struct lock_firing *firing, uint64_t address, uint64_t *wide,
                      uint32_t *space)
{
	const struct lock_region *region = find_region(firing->actor.thread, address);

	if (!region) {
		agent_ask(hit_of(firing), ASK_LOCK_REGION, (const uint64_t[4]){address});
		region = find_region(firing->actor.thread, address);
	}
	if (region && region->space) {
		*wide += region->shift;
		*space = region->space;
	}
}

static RARE uint32_t find_unfamiliar(const struct lock_firing *firing, uint64_t address,
                                     enum lock_kind kind)
{
	uint64_t wide = lock_key_for(address, kind);
	uint32_t space = (uint32_t)firing->actor.thread->pid;

	if (firing->constants->shares_memory)
		share_key(firing, address, &wide, &space);
	return lock_find(firing->actor.tables, wide, space)
	               ?: lock_create(&firing->actor, wide, space);
}

static inline uint32_t find_lock(const struct lock_firing *firing, uint64_t address,
                                 enum lock_kind kind)
{
	uint32_t index = lock_find(firing->actor.tables, lock_key_for(address, kind),
	                           (uint32_t)firing->actor.thread->pid);

	return likely(index) ? index : find_unfamiliar(firing, address, kind);
}

uint32_t locks_find_known(const struct lock_firing *firing, uint64_t address, bool may_be_shared)
{
	uint64_t wide = lock_key_for(address, firing->probe.kind);
	uint32_t space = (uint32_t)firing->actor.thread->pid;

	if (may_be_shared && firing->constants->shares_memory &&
	    !lock_find(firing->actor.tables, wide, space))
		share_key(firing, address, &wide, &space);
	return lock_find(firing->actor.tables, wide, space);
}

/* Reads the lock's state. The address is tested first: if it is bad, the fault must happen in the
 * program's own code, and not in the agent. */
static inline struct lock_snapshot read_lock(union lock_probe probe, uint64_t address)
{
	enum lock_library library = probe.library;
	enum lock_kind kind = probe.kind;
	size_t size = lock_snapshot_words(library, kind) * sizeof(uint32_t);
	uint64_t last = ALIGN_DOWN(address + size - 1, sizeof(uint64_t));

	if (!size || !agent_load(last).succeeded ||
	    unlikely(last / MIN_PAGE_BYTES != address / MIN_PAGE_BYTES &&
	             !agent_load(ALIGN_DOWN(address, sizeof(uint64_t))).succeeded))
		return (struct lock_snapshot){0};
	return lock_snapshot_of(library, kind, (const uint32_t *)address);
}

/* ---- Calls in progress ---- */

static struct lock_call *last_call(struct lock_thread *thread)
{
	uint32_t count = LOAD(thread->call_count);

	return count && count <= LOCK_CALLS_NESTED ? &thread->calls[count - 1] : NULL;
}

static RARE void abandon_call(const struct lock_firing *firing, struct lock_call *call)
{
	lock_abandon(&firing->actor, call);
	firing->actor.thread->call_count--;
}

/* If longjmp or cancellation has left a call, it lies below the stack pointer, or its return
 * address has been overwritten. */
static bool is_in_progress(const struct lock_firing *firing, const struct lock_call *call)
{
	if (call->sp < firing->actor.sp ||
	    (call->sp == firing->actor.sp && call->function == firing->function))
		return false;
	return agent_call_is_intact(hit_of(firing), call->sp, call->return_address);
}

struct lock_call *locks_call_in_progress(const struct lock_firing *firing)
{
	struct lock_call *call;

	while ((call = last_call(firing->actor.thread)) && !is_in_progress(firing, call))
		abandon_call(firing, call);
	return call;
}

/* True if one lock function has called another for the same lock, as musl's do. */
static RARE bool is_inner_call(const struct lock_firing *firing, uint64_t address,
                               enum lock_kind kind)
{
	/* A signal handler may post to a semaphore, from any stack. */
	if (kind == LOCK_SEMAPHORE && firing->probe.action == ACTION_RELEASE)
		return false;
	const struct lock_call *call = locks_call_in_progress(firing);

	return call && call->address == address && call->kind == kind;
}

static void describe_call(struct lock_call *call, union lock_probe probe, uint64_t function,
                          uint64_t sp, uint64_t address)
{
	call->sp = sp;
	call->return_address = *(const uint64_t *)return_address_place(sp);
	call->function = function;
	call->address = address;
	call->kind = probe.kind;
	call->flags = probe.flags;
	call->library = probe.library;
	call->results = probe.results;
}

struct lock_call *locks_begin_call(const struct lock_firing *firing, uint64_t address)
{
	struct lock_thread *thread = firing->actor.thread;
	uint32_t count = LOAD(thread->call_count);

	if (unlikely(count >= LOCK_CALLS_NESTED)) {
		FETCH_ADD(firing->actor.tables->lost[LOCK_LOST_CALLS], 1);
		return NULL;
	}
	describe_call(&thread->calls[count], firing->probe, firing->function, firing->actor.sp,
	              address);
	thread->calls[count].lock = find_lock(firing, address, firing->probe.kind);
	return &thread->calls[count];
}

/* ---- Entries and returns ---- */

static void ask(const struct lock_firing *firing, uint64_t address)
{
	struct lock_call *call = locks_begin_call(firing, address);

	if (unlikely(!call))
		return;
	lock_ask(&firing->actor, call, read_lock(firing->probe, address));
	STORE(firing->actor.thread->call_count, firing->actor.thread->call_count + 1);
}

static void release(const struct lock_firing *firing, uint32_t index, uint64_t address)
{
	struct lock_snapshot snapshot = {0};

	if (unlikely(lock_release_is_odd(&firing->actor,
	                                 shared_entry(firing->actor.tables->locks, index))))
		snapshot = read_lock(firing->probe, address);
	lock_release(&firing->actor, index, snapshot);
}

/* Java's monitors and CPython's GIL are built on condition variables. Such a wait is counted for
 * the monitor or the GIL, and not for a condition. */
static uint32_t find_condition(const struct lock_firing *firing, uint64_t address, uint32_t stack)
{
	const struct lock_thread *thread = firing->actor.thread;
	bool is_gil = firing->probe.flags & CALL_TIMED &&
	              lock_stack_role(firing->actor.tables, stack) == STACK_IN_CPYTHON;

	if (thread->call_count && thread->calls[0].kind == LOCK_JAVA)
		return 0;
	return find_lock(firing, address, is_gil ? LOCK_GIL : LOCK_CONDITION);
}

static RARE void wait_for_condition(const struct lock_firing *firing, uint64_t condition,
                                    uint64_t mutex)
{
	uint32_t stack = stack_of(&firing->actor, 0);

	/* A thread that has waited for a Java monitor since before the probes wakes now and then.
	 */
	if (lock_stack_call_kind(firing->actor.tables, stack) == LOCK_JAVA &&
	    !LOAD(firing->actor.thread->call_count))
		agent_ask(hit_of(firing), ASK_LOCK_CALL,
		          (const uint64_t[4]){condition, 0, firing->probe.flags & CALL_TIMED});
	struct lock_call *call = locks_begin_call(firing, mutex);

	if (!call)
		return;
	call->stack = stack;
	call->condition = find_condition(firing, condition, call->stack);
	call->start_ns = firing->actor.now_ns;
	call->flags |= CALL_ON_CONDITION;
	if (lock_kind(shared_entry(firing->actor.tables->locks, call->condition)) == LOCK_GIL)
		lock_gil_wait(&firing->actor, call);
	release(firing, call->lock, mutex);
	STORE(firing->actor.thread->call_count, firing->actor.thread->call_count + 1);
}

/* CPython releases the GIL's mutex both after taking the GIL and after dropping it. */
static RARE void note_gil_drop(const struct lock_firing *firing, uint64_t mutex)
{
	uint64_t condition = mutex - GIL_MUTEX_AFTER_CONDITION;
	struct loaded is_taken = agent_load(condition - GIL_STATE_BEFORE_CONDITION);

	if (is_taken.succeeded && !(uint32_t)is_taken.word)
		lock_gil_drop(&firing->actor,
		              lock_find(firing->actor.tables, lock_key_for(condition, LOCK_GIL),
		                        (uint32_t)firing->actor.thread->pid));
}

static void unlock(const struct lock_firing *firing, uint64_t address, enum lock_kind kind)
{
	uint32_t index = find_lock(firing, address, kind);

	if (unlikely(shared_entry(firing->actor.tables->locks, index)->flags & LOCK_GUARDS_GIL))
		note_gil_drop(firing, address);
	release(firing, index, address);
}

static RARE void retire(const struct lock_firing *firing, uint64_t address)
{
	uint64_t wide = lock_key_for(address, firing->probe.kind);
	uint32_t space = (uint32_t)firing->actor.thread->pid;

	if (firing->constants->shares_memory && !lock_find(firing->actor.tables, wide, space))
		share_key(firing, address, &wide, &space);
	lock_retire(firing->actor.tables, wide, space);
}

static RARE void enter_java(const struct lock_firing *firing, uint64_t argument)
{
	struct lock_firing whole = *firing;

	whole.hit = hit_of(firing);
	locks_enter_java(whole, argument);
}

static void enter(const struct lock_firing *firing, uint64_t first, uint64_t second)
{
	enum lock_action action = firing->probe.action;
	enum lock_kind kind = firing->probe.kind;
	uint64_t address = action == ACTION_WAIT_FOR_CONDITION ? second : first;

	if (unlikely(firing->actor.thread->call_count) && is_inner_call(firing, address, kind))
		return;
	if (unlikely(kind == LOCK_JAVA))
		enter_java(firing, address);
	else if (action == ACTION_ACQUIRE)
		ask(firing, address);
	else if (action == ACTION_RELEASE)
		unlock(firing, address, kind);
	else if (action == ACTION_RETIRE)
		retire(firing, address);
	else
		wait_for_condition(firing, first, address);
}

/* Runs at every return that may end a lock call. The stack pointer says whether it does. */
static void leave(const struct lock_firing *firing, int result)
{
	struct lock_thread *thread = firing->actor.thread;
	struct lock_call *call;

	while ((call = last_call(thread)) && unlikely(call->sp < firing->actor.sp))
		abandon_call(firing, call);
	if (!call || call->sp != firing->actor.sp)
		return;
	STORE(thread->call_count, thread->call_count - 1);
	lock_answer(&firing->actor, call, lock_outcome_of(call->results, result));
}

static const struct locks_constants *constants_of(const struct instance *instance)
{
	return (const struct locks_constants *)instance->constants;
}

static struct lock_tables *tables_of(const struct locks_constants *constants)
{
	return (void *)((char *)agent_config.arena.header + constants->tables);
}

/* Fills in all but the hit and the stack pointer. False if the thread cannot be counted. */
static bool prepare(struct lock_firing *firing, const struct instance *instance,
                    struct arena_thread *block, int32_t pid, int32_t tid, uint64_t ticks)
{
	const struct locks_constants *constants = constants_of(instance);
	struct lock_actor *actor = &firing->actor;

	firing->constants = constants;
	actor->tables = tables_of(constants);
	actor->thread = locks_thread_in(actor->tables, block, instance->id, pid, tid);
	actor->now_ns = ticks_to_ns(ticks - constants->start_ticks);
	actor->overhead_ns = ticks_to_ns(block->ledger.overhead_ticks);
	actor->records_all = constants->records_all;
	actor->stack = stack_of;
	return actor->thread;
}

/* A goroutine that only releases one of Go's locks needs no record of its own. */
static struct lock_convention convention_of(union lock_probe probe)
{
	if (probe.kind != LOCK_GO)
		return probe.convention;
	return (struct lock_convention){.caller = probe.action == ACTION_ACQUIRE ? CALLER_GOROUTINE
	                                                                         : CALLER_THREAD};
}

static RARE void fire_custom(struct lock_firing *firing, bool is_entry)
{
	struct lock_convention convention = convention_of(firing->probe);
	const struct hit *hit = firing->hit = hit_of(firing);

	if (firing->probe.kind == LOCK_CUSTOM)
		firing->probe.library = LIBRARY_UNKNOWN;
	if (!locks_custom_actor(hit, convention, &firing->actor))
		return;
	if (!is_entry)
		leave(firing, 0);
	else if (firing->probe.kind == LOCK_GO)
		locks_enter_go(firing);
	else
		enter(firing, locks_custom_address(hit, convention), 0);
}

static bool has_own_convention(union lock_probe probe)
{
	return probe.kind == LOCK_GO ||
	       (probe.kind == LOCK_CUSTOM && (probe.convention.place || probe.convention.caller));
}

void locks_consume(struct hit *hit, const struct consumer *consumer)
{
	struct lock_firing firing = {.actor.sp = registers_sp(hit->regs),
	                             .probe.id = consumer->id,
	                             .function = hit->site->address,
	                             .hit = hit};

	if (!prepare(&firing, hit->instance, hit->thread, hit->pid, hit->tid, hit->ticks))
		return;
	if (firing.probe.action == ACTION_END_WAIT)
		locks_after_system_call(&firing);
	else if (firing.probe.kind == LOCK_FUTEX)
		locks_before_system_call(&firing);
	else if (has_own_convention(firing.probe))
		fire_custom(&firing, consumer->moment == ON_ENTRY);
	else if (consumer->moment == ON_ENTRY)
		enter(&firing, registers_argument(hit->regs, 0), registers_argument(hit->regs, 1));
	else
		leave(&firing, (int)registers_result(hit->regs));
}

/* A cheaper locks_consume, for frameless sites. It reads the clock only once, and does not have the
 * processor's flags, which no lock function uses. */
__attribute__((flatten)) void locks_fire(struct slot *slot, const struct saved *saved,
                                         const struct kept *kept)
{
	const struct site *site = site_at(saved_site(saved));
	struct arena_thread *block = slot->block;
	uint64_t ticks = read_clock();
	struct lock_firing firing;
	struct lazy_hit lazy;

	lazy.saved = saved;
	lazy.kept = kept;
	lazy.site = site;
	lazy.is_made = false;
	firing.hit = NULL;
	firing.lazy = &lazy;
	firing.actor.sp = saved_sp(saved);
	firing.probe.id = site->consumers[0].wanted.id;
	firing.function = site->address;
	if (unlikely(!prepare(&firing, instance_of(site->consumers), block, slot->pid, slot->tid,
	                      ticks)))
		return;
	if (!firing.actor.records_all && agent_config.use_counter)
		slot->locks = (struct slot_cache){site->consumers[0].instance, firing.actor.tables,
		                                  firing.actor.thread};
	if (unlikely(has_own_convention(firing.probe)))
		fire_custom(&firing, site->kind == SITE_ENTRY);
	else if (site->kind == SITE_ENTRY)
		enter(&firing, saved_argument(saved, 0), saved_argument(saved, 1));
	else
		leave(&firing, (int)saved_result(saved));
	block->ledger.overhead_ticks += block->costs.timed_ticks + block->costs.idle_ticks;
	if (unlikely(lazy.is_made)) {
		ticks = read_clock() - ticks;
		block->ledger.overhead_ticks += ticks;
		block->measured_ticks += ticks;
	}
}

/* ---- The plain paths: an uncontended mutex, with only the registers of struct saved ---- */

static bool is_cached(const struct slot *slot, const struct site *site)
{
	return likely(slot->locks.instance == site->consumers[0].instance);
}

static void charge_hook(const struct slot *slot)
{
	slot->block->ledger.overhead_ticks += slot->block->costs.timed_ticks;
}

static struct lock_actor plain_actor(const struct slot *slot, const struct site *site)
{
	const struct locks_constants *constants = constants_of(instance_of(site->consumers));
	struct lock_actor actor = {.tables = slot->locks.tables,
	                           .thread = slot->locks.thread,
	                           .overhead_ns = ticks_to_ns(slot->block->ledger.overhead_ticks)};
	uint64_t start_ticks = constants->start_ticks;

	charge_hook(slot);
	__asm__ volatile("" : "+r"(actor.overhead_ns), "+r"(start_ticks)); /* not after the clock */
	actor.now_ns = ticks_to_ns(machine_ticks() - start_ticks);
	return actor;
}

/* A thread often asks for the lock that it held last. That hold is no longer current if the lock
 * has been destroyed since. */
static uint32_t find_mutex(const struct slot *slot, const struct lock_hold *last, uint64_t address)
{
	struct lock_tables *tables = slot->locks.tables;
	const struct lock *lock = shared_entry(tables->locks, last->lock);
	uint64_t wide = lock_key_for(address, LOCK_MUTEX);

	if (likely(lock->key.wide == wide) && likely(lock->key.narrow == (uint32_t)slot->pid) &&
	    likely(lock_hold_is_current(tables, last)))
		return last->lock;
	return lock_find(tables, wide, (uint32_t)slot->pid);
}

static APART uint8_t ask_plainly(struct slot *slot, const struct saved *saved,
                                 const struct site *site)
{
	union lock_probe probe = {.id = site->consumers[0].wanted.id};
	uint64_t address = saved_argument(saved, 0);
	struct lock_tables *tables = slot->locks.tables;
	struct lock_thread *thread = slot->locks.thread;
	struct lock_call *call = &thread->calls[0];
	struct loaded start = machine_load(address);

	if (unlikely(!start.succeeded) ||
	    unlikely(!mutex_is_surely_free(probe.library, start.word)) ||
	    unlikely(!lock_ask_is_plain(thread)))
		return NEEDS_FRAMELESS;
	probe.flags |= CALL_FREE | CALL_QUEUED;
	describe_call(call, probe, site->address, saved_sp(saved), address);
	uint32_t index = find_mutex(slot, &thread->holds[0], address);

	if (unlikely(!index) ||
	    unlikely(lock_queue_length(LOAD(shared_entry(tables->locks, index)->queue))))
		return NEEDS_FRAMELESS;
	struct lock_actor actor = plain_actor(slot, site);

	lock_ask_plainly(&actor, index);
	return NEEDS_NOTHING;
}

static uint8_t release_last(struct slot *slot, const struct site *site, uint32_t last,
                            uint64_t address)
{
	if (unlikely(!lock_release_is_plain(slot->locks.tables, slot->locks.thread, last, address)))
		return NEEDS_FRAMELESS;
	lock_count_last_hold(slot->locks.tables, slot->locks.thread);

	struct lock_actor actor = plain_actor(slot, site);

	lock_release_plainly(&actor, last);
	return NEEDS_NOTHING;
}

static APART uint8_t release_inner(struct slot *slot, const struct saved *saved,
                                   const struct site *site)
{
	const struct lock_thread *thread = slot->locks.thread;
	uint32_t last = LOAD(thread->hold_count) - 1;

	return last < LOCK_HOLDS_KEPT ? release_last(slot, site, last, saved_argument(saved, 0))
	                              : NEEDS_FRAMELESS;
}

/* A thread's only hold is at a fixed place, which is quicker to reach. */
static APART uint8_t release_only(struct slot *slot, const struct saved *saved,
                                  const struct site *site)
{
	return release_last(slot, site, 0, saved_argument(saved, 0));
}

/* The port's assembly calls this and the next directly too. */
uint8_t locks_enter_plainly(struct slot *slot, const struct saved *saved, const struct site *site)
{
	union lock_probe probe = {.id = site->consumers[0].wanted.id};
	const struct lock_thread *thread = slot->locks.thread;

	if (unlikely(probe.kind != LOCK_MUTEX) || !is_cached(slot, site))
		return NEEDS_FRAMELESS;
	if (probe.action == ACTION_RELEASE)
		return likely(thread->hold_count == 1) ? release_only(slot, saved, site)
		                                       : release_inner(slot, saved, site);
	return likely(probe.action == ACTION_ACQUIRE && !(probe.flags & CALL_TRY))
	               ? ask_plainly(slot, saved, site)
	               : NEEDS_FRAMELESS;
}

APART uint8_t locks_return_plainly(struct slot *slot, const struct saved *saved,
                                   const struct site *site)
{
	struct lock_tables *tables = slot->locks.tables;
	struct lock_thread *thread = slot->locks.thread;

	if (!is_cached(slot, site) || unlikely(thread->calls[0].sp != saved_sp(saved)) ||
	    unlikely((int)saved_result(saved)) || !lock_answer_is_plain(tables, thread))
		return NEEDS_FRAMELESS;
	charge_hook(slot);
	lock_answer_plainly(tables, thread);
	return NEEDS_NOTHING;
}
