#include "stats/lock_accounts.h"

#include "stats/bucket.h"
#include "stats/lock_orders.h"

/* A program may make and destroy a lock for each request. Past these numbers of destroyed locks,
 * those at one address share a row: first the uncontended ones, then all. */
enum {
	QUIET_RETIRED_MAX = 1 << 14,
	RETIRED_MAX = 1 << 16,
};

enum {
	RING_FLOOR_NS = 512,
	RING_STEPS = 8,
};

/* Keeps the sum of a futex's signs from overflowing. */
enum {
	LIKENESS_MAX = 1 << 20
};

static struct lock *lock_at(const struct lock_actor *actor, uint32_t index)
{
	return shared_entry(actor->tables->locks, index);
}

static void set_flag(struct lock *lock, enum lock_flag flag)
{
	if (unlikely(!(lock->flags & flag)))
		__atomic_fetch_or(&lock->flags, flag, __ATOMIC_SEQ_CST);
}

static struct lock_waits *waits_at(const struct lock_actor *actor, uint32_t index)
{
	set_flag(lock_at(actor, index), LOCK_EVENTFUL);
	return &actor->tables->waits[index % LOCK_LIMIT];
}

static uint64_t elapsed_ns(uint64_t from_ns, uint64_t to_ns)
{
	return to_ns > from_ns ? to_ns - from_ns : 0;
}

static unsigned lane_of(const struct lock_actor *actor)
{
	return (unsigned)actor->thread->tid % LOCK_LANES;
}

/* ---- Locks and threads ---- */

RARE void lock_thread_reset(struct lock_thread *thread, int32_t pid, int32_t tid)
{
	thread->call_count = thread->hold_count = thread->early_gates = 0;
	thread->stack_bounds = (struct stack_bounds){0};
	thread->last_futex = 0;
	for (unsigned i = 0; i < LOCK_REGIONS_KEPT; i++)
		thread->regions[0][i].end = thread->regions[1][i].end = 0;
	thread->pid = pid;
	STORE(thread->tid, tid);
}

RARE struct lock_thread *lock_goroutine_for(const struct lock_actor *actor, uint64_t goroutine,
                                            uint64_t stack_top)
{
	struct lock_tables *tables = actor->tables;
	int32_t pid = actor->thread->pid;
	uint32_t index =
	        shared_table_intern(shared_table_of(tables->goroutines), goroutine, (uint32_t)pid);

	if (!index) {
		FETCH_ADD(tables->lost[LOCK_LOST_THREADS], 1);
		return NULL;
	}
	struct lock_thread *thread =
	        lock_thread_for(tables, &shared_entry(tables->goroutines, index)->thread, pid,
	                        LOCK_GOROUTINE_ID + (int32_t)index);

	if (!thread)
		return NULL;
	thread->runs_on = actor->thread->tid;
	uint64_t moved = stack_top - thread->stack_top; /* Go copies a stack to grow or shrink it */

	for (unsigned i = 0; moved && i < LOCK_CALLS_NESTED; i++)
		thread->calls[i].sp += moved;
	for (unsigned i = 0; moved && i < lock_hold_count(thread); i++)
		thread->holds[i].sp += moved;
	thread->stack_top = stack_top;
	return thread;
}

RARE uint32_t lock_create(const struct lock_actor *actor, uint64_t wide, uint32_t space)
{
	struct shared_table table = shared_table_of(actor->tables->locks);
	uint32_t index = shared_table_allocate(table), rival = 0;
	struct lock *lock = lock_at(actor, index);

	if (!index)
		return 0;
	lock->first_stack = actor->stack(actor, 0);
	uint32_t first = shared_table_publish(table, index, wide, space);
	struct lock *ancestor = lock_at(actor, first);

	if (!(LOAD(ancestor->flags) & LOCK_RETIRED))
		return first;
	if (!__atomic_compare_exchange_n(&ancestor->successor, &rival, index, false,
	                                 __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		return rival % LOCK_LIMIT;
	lock->key.narrow = space;
	STORE(lock->key.wide, wide);
	return index;
}

RARE void lock_retire(struct lock_tables *tables, uint64_t wide, uint32_t space)
{
	uint32_t index = lock_find(tables, wide, space);
	struct lock *lock = shared_entry(tables->locks, index);

	if (!index)
		return;
	lock->generation++;
	lock->owner = 0;
	lock->sharers = 0;
	if (tables->retired_count >=
	    (lock->flags & LOCK_EVENTFUL ? RETIRED_MAX : QUIET_RETIRED_MAX)) {
		set_flag(lock, LOCK_POOLED);
		return;
	}
	struct lock *ancestor = shared_entry(
	        tables->locks, shared_table_find(shared_table_of(tables->locks), wide, space));

	FETCH_ADD(tables->retired_count, 1);
	STORE(ancestor->successor, 0);
	set_flag(ancestor, LOCK_RETIRED);
}

/* ---- Recording ---- */

static inline __attribute__((always_inline)) struct lock_tally *
find_tally(struct shared_table table, uint32_t lock, enum lock_role role, uint32_t detail,
           unsigned lane)
{
	uint32_t index =
	        shared_table_intern(table, (uint64_t)lock << 32 | detail, role * LOCK_LANES + lane);

	return index ? (struct lock_tally *)shared_table_key(table, index) : NULL;
}

static RARE struct lock_tally *tally_for(const struct lock_actor *actor, uint32_t lock,
                                         enum lock_role role, uint32_t detail)
{
	struct lock_tally *tally = find_tally(shared_table_of(actor->tables->tallies), lock, role,
	                                      detail, lane_of(actor));

	if (!tally)
		FETCH_ADD(actor->tables->lost[LOCK_LOST_TALLIES], 1);
	return tally;
}

static void add_to_sum(struct lock_tally *tally, uint64_t count, uint64_t ns)
{
	if (!tally)
		return;
	FETCH_ADD(tally->count, count);
	FETCH_ADD(tally->ns, ns);
}

/* A thread that has the lock alone is the only one to count its holds. */
static void add_to_bucket(struct lock_tally *tally, bool alone, uint64_t ns)
{
	if (!tally)
		return;
	if (alone)
		tally->count++;
	else
		FETCH_ADD(tally->count, 1);
	if (ns > tally->ns)
		tally->ns = ns;
}

/* The timeline keeps the longest episodes, so the second half of a ring is for ever longer ones. */
static bool has_room(uint32_t used, uint64_t duration_ns)
{
	const uint32_t half = LOCK_RING_SIZE / 2, step = half / RING_STEPS;

	return used < half || (used < LOCK_RING_SIZE &&
	                       duration_ns >= (uint64_t)RING_FLOOR_NS << (used - half) / step);
}

static void record_episode(const struct lock_actor *actor, uint32_t lock, uint32_t stack,
                           bool holding, uint64_t start_ns)
{
	struct lock_ring *ring = &actor->tables->rings[lane_of(actor)];
	uint64_t duration_ns = elapsed_ns(start_ns, actor->now_ns);

	if (duration_ns <= actor->tables->shortest_episode_ns)
		return;
	uint32_t place = LOAD(ring->written);

	do {
		if (!has_room(place - LOAD(ring->read), duration_ns)) {
			FETCH_ADD(ring->refused[63 - __builtin_clzll(duration_ns)], 1);
			return;
		}
	} while (!__atomic_compare_exchange_n(&ring->written, &place, place + 1, false,
	                                      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
	struct lock_episode *episode = &ring->episodes[place % LOCK_RING_SIZE];

	*episode = (struct lock_episode){.sequence = place,
	                                 .lock = lock,
	                                 .stack = stack,
	                                 .pid = actor->thread->pid,
	                                 .tid = actor->thread->tid,
	                                 .holding = holding,
	                                 .start_ns = start_ns,
	                                 .duration_ns = duration_ns};
	STORE(episode->sequence, place + 1);
}

static void record_wait(const struct lock_actor *actor, uint32_t lock, const struct lock_call *call)
{
	struct lock_waits *waits = waits_at(actor, lock);
	uint64_t wait_ns = elapsed_ns(call->start_ns, actor->now_ns);

	FETCH_ADD(waits->contentions, 1);
	FETCH_ADD(waits->wait_ns, wait_ns);
	add_to_sum(tally_for(actor, lock, TALLY_WAITER, call->stack), 1, wait_ns);
	add_to_bucket(tally_for(actor, lock, TALLY_WAIT_TIME, bucket_of(wait_ns)), false, wait_ns);
}

static void record_hold(const struct lock_actor *actor, uint32_t index, bool alone,
                        uint64_t hold_ns)
{
	struct lock *lock = lock_at(actor, index);
	struct shared_table quiet = shared_table_of(actor->tables->quiet_tallies);
	unsigned bucket = bucket_of(hold_ns);

	if (alone)
		lock->hold_ns += hold_ns;
	else
		FETCH_ADD(lock->hold_ns, hold_ns);
	add_to_bucket(lock->flags & LOCK_EVENTFUL
	                      ? tally_for(actor, index, TALLY_HOLD_TIME, bucket)
	                      : find_tally(quiet, index, TALLY_HOLD_TIME, bucket, 0),
	              alone, hold_ns);
}

/* ---- Blame ---- */

static uint64_t waited_ns(const struct lock_actor *actor, const struct lock *lock)
{
	return lock_queue_waited_ns(LOAD(lock->queue), actor->now_ns);
}

/* Charges a stack with the waiting that no one has been charged with, up to a limit. */
static void blame(const struct lock_actor *actor, uint32_t index, uint32_t stack, uint64_t count,
                  uint64_t limit_ns)
{
	struct lock_waits *waits = waits_at(actor, index);
	uint64_t blamed_ns = LOAD(waits->blamed_ns), share_ns;

	do {
		share_ns = lock_queue_difference_ns(waited_ns(actor, lock_at(actor, index)),
		                                    blamed_ns);
		share_ns = MIN_OF(share_ns, limit_ns);
	} while (!__atomic_compare_exchange_n(&waits->blamed_ns, &blamed_ns, blamed_ns + share_ns,
	                                      false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
	if (count || share_ns)
		add_to_sum(tally_for(actor, index, TALLY_HOLDER, stack), count, share_ns);
}

/* The time that a waiter takes to wake is the releaser's doing, and not the next holder's. */
static RARE void settle(const struct lock_actor *actor, uint32_t index, bool contended,
                        bool is_last)
{
	struct lock_waits *waits = waits_at(actor, index);
	uint32_t releaser = LOAD(waits->last_releaser);

	if (releaser || contended)
		blame(actor, index, releaser ? releaser - 1 : 0, 0, UINT64_MAX);
	if (releaser && is_last)
		STORE(waits->last_releaser, 0);
}

/* ---- What a thread holds ---- */

static void drop_hold(struct lock_thread *thread, struct lock_hold *hold)
{
	uint32_t count = MAX_OF(lock_hold_count(thread), 1);

	for (; hold + 1 < thread->holds + count; hold++)
		hold[0] = hold[1];
	thread->hold_count = count - 1;
}

static inline struct lock_hold *find_hold(const struct lock_actor *actor, uint32_t index)
{
	struct lock_thread *thread = actor->thread;

	for (uint32_t i = lock_hold_count(thread); i-- > 0;) {
		if (thread->holds[i].lock != index)
			continue;
		if (likely(lock_hold_is_current(actor->tables, &thread->holds[i])))
			return &thread->holds[i];
		drop_hold(thread, &thread->holds[i]);
	}
	return NULL;
}

/* With too many, it forgets one that is false by now, or else the oldest. */
static struct lock_hold *add_hold(const struct lock_actor *actor)
{
	struct lock_thread *thread = actor->thread;
	uint32_t count = lock_hold_count(thread), stale = 0;

	if (unlikely(count == LOCK_HOLDS_KEPT)) {
		while (stale < count && lock_hold_is_current(actor->tables, &thread->holds[stale]))
			stale++;
		drop_hold(thread, &thread->holds[stale % count]);
		count--;
	}
	thread->hold_count = count + 1;
	return &thread->holds[count];
}

/* ---- Asking ---- */

static bool is_writer(const struct lock_call *call)
{
	return call->kind == LOCK_RWLOCK && !(call->flags & CALL_SHARED);
}

/* Whether a thread that gets the lock by this call is then its only holder. */
static bool gets_alone(const struct lock_call *call)
{
	return call->kind == LOCK_MUTEX || call->kind == LOCK_SPINLOCK || is_writer(call);
}

/* Returns how many others are asking. */
static unsigned join_queue(const struct lock_actor *actor, struct lock_call *call)
{
	struct lock *lock = lock_at(actor, call->lock);

	call->handovers = LOAD(lock->handovers);
	call->flags |= CALL_QUEUED;
	return lock_queue_length(FETCH_ADD(lock->queue, 1 - (actor->now_ns << LOCK_QUEUE_BITS)));
}

void lock_ask(const struct lock_actor *actor, struct lock_call *call, struct lock_snapshot snapshot)
{
	struct lock *lock = lock_at(actor, call->lock);
	bool taken = call->flags & CALL_SHARED ? snapshot.taken_alone : snapshot.taken;

	call->start_ns = actor->now_ns;
	call->stack = 0;
	if (snapshot.known && !snapshot.taken)
		call->flags |= CALL_FREE;
	else if (taken && !snapshot.recursive)
		call->flags |= CALL_BUSY;
	if (unlikely(!call->lock || call->flags & CALL_TRY))
		return;
	if (actor->thread->hold_count && call->kind != LOCK_SEMAPHORE)
		lock_orders_note(actor, call);
	else if (unlikely(call->kind == LOCK_SEMAPHORE) && taken && LOAD(lock->sharers) == 1 &&
	         find_hold(actor, call->lock))
		set_flag(lock, LOCK_SIGNALS); /* there is no other holder to wait for */
	if (is_writer(call))
		FETCH_ADD(waits_at(actor, call->lock)->writers, 1);
	unsigned others = join_queue(actor, call);

	/* Now is the time for a stack: later, others may be waiting for this thread. */
	if ((taken || (!snapshot.known && (lock->owner || lock->sharers)) ||
	     (others && !(call->flags & CALL_SHARED))) &&
	    !call->stack)
		call->stack = actor->stack(actor, 0);
}

/* A call that did not wait takes its time back out. Returns how many others are asking. */
static unsigned leave_queue(const struct lock_actor *actor, struct lock_call *call, bool waited)
{
	struct lock *lock = lock_at(actor, call->lock);
	uint64_t end_ns = waited ? MAX_OF(actor->now_ns, call->start_ns) : call->start_ns;

	if (!(call->flags & CALL_QUEUED))
		return lock_queue_length(LOAD(lock->queue));
	if (is_writer(call))
		FETCH_ADD(waits_at(actor, call->lock)->writers, -1);
	return lock_queue_length(FETCH_ADD(lock->queue, (end_ns << LOCK_QUEUE_BITS) - 1) - 1);
}

static bool has_waited(const struct lock *lock, const struct lock_call *call)
{
	return call->flags & CALL_QUEUED &&
	       (call->flags & CALL_BUSY || call->handovers != LOAD(lock->handovers));
}

static RARE void record_contention(const struct lock_actor *actor, struct lock_call *call)
{
	if (!call->stack)
		call->stack = actor->stack(actor, 0);
	actor->thread->recorded++;
	record_wait(actor, call->lock, call);
	record_episode(actor, call->lock, call->stack, false, call->start_ns);
}

static RARE void record_uncontended(const struct lock_actor *actor, const struct lock_call *call)
{
	actor->thread->recorded++;
	add_to_sum(tally_for(actor, call->lock, TALLY_WAITER, actor->stack(actor, 0)), 1, 0);
}

static void take(const struct lock_actor *actor, const struct lock_call *call)
{
	struct lock *lock = lock_at(actor, call->lock);

	if (likely(gets_alone(call))) {
		if (unlikely(lock->owner || lock->sharers)) { /* died, or released it unseen */
			lock->generation++;
			lock->sharers = 0;
		}
		lock->acquisitions++;
	} else {
		FETCH_ADD(lock->sharers, 1);
		FETCH_ADD(lock->acquisitions, 1);
	}
	if (gets_alone(call) || call->kind == LOCK_CUSTOM) {
		lock->since_ns = actor->now_ns;
		lock->owner = actor->thread->tid;
	}
	*add_hold(actor) = (struct lock_hold){.lock = call->lock,
	                                      .generation = lock->generation,
	                                      .shared = call->flags & CALL_SHARED,
	                                      .depth = 1,
	                                      .since_ns = actor->now_ns,
	                                      .overhead_ns = actor->overhead_ns,
	                                      .waited_ns = waited_ns(actor, lock),
	                                      .sp = call->sp,
	                                      .return_address = call->return_address};
}

static void acquire(const struct lock_actor *actor, struct lock_call *call)
{
	struct lock *lock = lock_at(actor, call->lock);
	struct lock_hold *hold = find_hold(actor, call->lock);

	/* A thread that only ever waits for a semaphore does not pile up holds of it. */
	if (unlikely(hold) && (call->flags & CALL_FREE || call->kind == LOCK_SEMAPHORE)) {
		drop_hold(actor->thread, hold);
		hold = NULL;
		if (!gets_alone(call) && lock->sharers)
			FETCH_ADD(lock->sharers, -1);
	}
	bool contended = !hold && has_waited(lock, call);
	unsigned others = leave_queue(actor, call, contended);

	if (unlikely(contended || (others && gets_alone(call) && !hold)))
		settle(actor, call->lock, contended, gets_alone(call) || !others);
	if (unlikely(contended))
		record_contention(actor, call);
	else if (unlikely(actor->records_all))
		record_uncontended(actor, call);
	if (likely(!hold)) {
		take(actor, call);
		return;
	}
	hold->depth++;
	FETCH_ADD(lock->acquisitions, 1);
}

static RARE void fail(const struct lock_actor *actor, struct lock_call *call, bool waited)
{
	FETCH_ADD(waits_at(actor, call->lock)->failures, 1);
	if (waited)
		set_flag(lock_at(actor, call->lock), LOCK_OWED);
	leave_queue(actor, call, waited);
	if (waited)
		record_contention(actor, call);
	else if (actor->records_all)
		record_uncontended(actor, call);
}

static RARE void end_condition_wait(const struct lock_actor *actor, struct lock_call *call)
{
	if (!call->condition)
		return;
	record_wait(actor, call->condition, call);
	if (lock_kind(lock_at(actor, call->condition)) == LOCK_GIL)
		record_episode(actor, call->condition, call->stack, false, call->start_ns);
}

static void weigh_futex(const struct lock_actor *actor, uint32_t index, int32_t sign)
{
	int32_t *likeness = &waits_at(actor, index)->likeness, sum = LOAD(*likeness);

	if (sign > 0 ? sum < LIKENESS_MAX : sum > -LIKENESS_MAX)
		FETCH_ADD(*likeness, sign);
}

static RARE void end_wait(const struct lock_actor *actor, struct lock_call *call,
                          enum lock_outcome outcome)
{
	leave_queue(actor, call, true);
	settle(actor, call->lock, false, true);
	record_contention(actor, call);
	if (call->kind != LOCK_FUTEX)
		return;
	bool was_in_doubt = call->flags & CALL_TIMED && outcome != LOCK_REFUSED;

	weigh_futex(actor, call->lock,
	            (was_in_doubt ? FUTEX_LIKE_LOCK : 0) +
	                    (outcome == LOCK_GAVE_UP ? FUTEX_NO_LOCK : 0));
}

void lock_answer(const struct lock_actor *actor, struct lock_call *call, enum lock_outcome outcome)
{
	if (unlikely(call->flags & CALL_ON_CONDITION)) {
		if (outcome == LOCK_REFUSED)
			return;
		end_condition_wait(actor, call);
		outcome = LOCK_ACQUIRED;
	}
	actor->thread->events++;
	if (unlikely(!call->lock))
		FETCH_ADD(actor->tables->lost[LOCK_LOST_LOCKS], 1);
	else if (unlikely(lock_kind_only_waits(call->kind)))
		end_wait(actor, call, outcome);
	else if (likely(outcome == LOCK_ACQUIRED))
		acquire(actor, call);
	else
		fail(actor, call, outcome == LOCK_GAVE_UP && call->flags & CALL_QUEUED);
}

static uint32_t no_stack(const struct lock_actor *actor, uint64_t acquirer)
{
	(void)actor;
	(void)acquirer;
	return 0;
}

RARE void lock_abandon(const struct lock_actor *actor, struct lock_call *call)
{
	struct lock_actor elsewhere = *actor;

	elsewhere.stack = no_stack;
	if (call->flags & CALL_ON_CONDITION) {
		end_condition_wait(&elsewhere, call);
	} else if (call->lock) {
		actor->thread->events++;
		if (lock_kind_only_waits(call->kind))
			end_wait(&elsewhere, call, LOCK_REFUSED);
		else
			fail(&elsewhere, call, call->flags & CALL_QUEUED);
	}
}

/* ---- Releasing ---- */

/* Whether this release is one that those who ask may be waiting for. */
static bool is_awaited(const struct lock_actor *actor, uint32_t index, bool alone,
                       struct lock_snapshot snapshot)
{
	const struct lock *lock = lock_at(actor, index);

	if (likely(!lock_queue_length(LOAD(lock->queue))))
		return false;
	if (lock_kind(lock) == LOCK_RWLOCK && !alone)
		return lock->flags & LOCK_EVENTFUL && LOAD(waits_at(actor, index)->writers);
	return lock_kind(lock) != LOCK_SEMAPHORE || !snapshot.known || snapshot.taken;
}

/* `hold` is NULL if this thread was not seen to take the lock. */
static RARE void record_release(const struct lock_actor *actor, uint32_t index,
                                const struct lock_hold *hold, bool awaited)
{
	struct lock *lock = lock_at(actor, index);
	uint32_t stack =
	        actor->stack(actor, hold && hold->sp < actor->sp ? hold->return_address : 0);
	unsigned sharers = LOAD(lock->sharers);
	uint64_t limit_ns = UINT64_MAX;

	actor->thread->recorded++;
	if (hold)
		record_episode(actor, index, stack, true, hold->since_ns);
	if (!awaited && !(lock->flags & LOCK_OWED)) {
		add_to_sum(tally_for(actor, index, TALLY_HOLDER, stack), 1, 0);
		return;
	}
	if (lock_stack_role(actor->tables, stack) == STACK_ENDS_THREAD)
		set_flag(lock, LOCK_SIGNALS);
	/* Those who hold it together share what they overlapped; the last takes the rest. */
	if (hold && sharers > 1)
		limit_ns =
		        lock_queue_difference_ns(waited_ns(actor, lock), hold->waited_ns) / sharers;
	else if (lock->flags & LOCK_OWED)
		__atomic_fetch_and(&lock->flags, (uint16_t)~LOCK_OWED, __ATOMIC_SEQ_CST);
	blame(actor, index, stack, 1, limit_ns);
	if (awaited)
		STORE(waits_at(actor, index)->last_releaser, stack + 1);
}

/* A release by a thread that was not seen to take the lock. True if it had one holder. */
static RARE bool release_for_another(const struct lock_actor *actor, uint32_t index,
                                     struct lock_snapshot snapshot)
{
	struct lock *lock = lock_at(actor, index);
	enum lock_kind kind = lock_kind(lock);

	if (!lock->owner && kind != LOCK_SEMAPHORE)
		lock_orders_add_early_gate(actor, index,
		                           kind == LOCK_RWLOCK && !snapshot.taken_alone);
	if (kind == LOCK_RWLOCK && !lock->owner)
		return snapshot.known ? snapshot.taken_alone : !lock->sharers;
	if (lock->owner)
		record_hold(actor, index, false, elapsed_ns(lock->since_ns, actor->now_ns));
	if (lock->owner != actor->thread->tid) {
		lock->generation++;
		lock->sharers = 0;
	} else if (lock->sharers) { /* it holds more locks than it can remember */
		FETCH_ADD(lock->sharers, -1);
	}
	lock->owner = 0;
	return kind != LOCK_SEMAPHORE && kind != LOCK_CUSTOM;
}

static bool release_own(const struct lock_actor *actor, const struct lock_hold *hold)
{
	struct lock *lock = lock_at(actor, hold->lock);
	bool alone = !lock->sharers;
	uint64_t probes_ns = actor->overhead_ns - hold->overhead_ns;

	record_hold(actor, hold->lock, alone,
	            elapsed_ns(probes_ns, elapsed_ns(hold->since_ns, actor->now_ns)));
	if (lock->owner == actor->thread->tid)
		lock->owner = 0;
	return alone;
}

void lock_release(const struct lock_actor *actor, uint32_t index, struct lock_snapshot snapshot)
{
	struct lock *lock = lock_at(actor, index);
	struct lock_hold *hold = find_hold(actor, index);

	actor->thread->events++;
	if (unlikely(!index)) {
		FETCH_ADD(actor->tables->lost[LOCK_LOST_LOCKS], 1);
		return;
	}
	if (unlikely(hold ? hold->depth > 1
	                  : snapshot.checks_owner && lock->owner &&
	                             lock_release_is_odd(actor, lock))) {
		if (hold)
			hold->depth--;
		actor->thread->recorded += actor->records_all;
		return;
	}
	if (unlikely(lock_kind(lock) == LOCK_SEMAPHORE))
		set_flag(lock, hold ? LOCK_GIVEN_BACK : LOCK_POSTED);
	bool alone = likely(hold) ? release_own(actor, hold)
	                          : release_for_another(actor, index, snapshot);
	bool awaited = is_awaited(actor, index, alone, snapshot);

	if (unlikely(awaited || actor->records_all || lock->flags & LOCK_OWED))
		record_release(actor, index, hold, awaited);
	if (hold && !alone && lock->sharers)
		FETCH_ADD(lock->sharers, -1);
	if (hold)
		drop_hold(actor->thread, hold);
	/* Last, so that it counts for those who began to ask meanwhile. */
	if (unlikely(awaited || is_awaited(actor, index, alone, snapshot)))
		FETCH_ADD(lock->handovers, 1);
}

/* ---- Locks of which only the waits are seen ---- */

RARE void lock_begin_wait(const struct lock_actor *actor, struct lock_call *call)
{
	call->start_ns = actor->now_ns;
	call->flags |= CALL_BUSY;
	if (call->lock)
		join_queue(actor, call);
}

void lock_futex_sleep(const struct lock_actor *actor, struct lock_call *call,
                      const struct lock_futex_wait *wait)
{
	lock_begin_wait(actor, call);
	if (!call->lock)
		return;
	if (wait->may_be_nap)
		call->flags |= CALL_TIMED;
	else
		weigh_futex(actor, call->lock, wait->sign);
	if (wait->has_second_word)
		set_flag(lock_at(actor, call->lock), LOCK_HAS_SECOND_WORD);
	if (wait->turns_tell)
		set_flag(lock_at(actor, call->lock), LOCK_TURNS_TELL);
	actor->thread->last_futex = wait->turns_tell ? call->lock : 0;
}

void lock_futex_wake(const struct lock_actor *actor, uint32_t index, struct lock_futex_wake wake)
{
	struct lock *lock = lock_at(actor, index);
	int32_t waiters = (int32_t)lock_queue_length(LOAD(lock->queue));

	if (LOAD(lock->wakes) < INT32_MAX) {
		FETCH_ADD(lock->wakes, 1);
		if (actor->thread->last_futex == index)
			FETCH_ADD(lock->passes, 1);
	}
	/* A lock that wakes all its waiters has to show itself by their taking turns. */
	if (wake.is_counter || (wake.is_for_all && lock->flags & LOCK_TURNS_TELL))
		weigh_futex(actor, index, FUTEX_NO_LOCK * (wake.is_for_all ? waiters : 1));
	actor->thread->events++;
	if (waiters)
		record_release(actor, index, NULL, true);
}

/* ---- The commonest case ---- */

void lock_ask_plainly(const struct lock_actor *actor, struct lock_call *call)
{
	call->start_ns = actor->now_ns;
	call->stack = 0;
	call->flags |= CALL_FREE;
	join_queue(actor, call);
}

bool lock_answer_is_plain(struct lock_tables *tables, const struct lock_thread *thread,
                          const struct lock_call *call)
{
	const struct lock *lock = shared_entry(tables->locks, call->lock);

	return call->kind == LOCK_MUTEX &&
	       (call->flags & ~CALL_TIMED) == (CALL_FREE | CALL_QUEUED) && !thread->hold_count &&
	       !has_waited(lock, call) && lock_queue_length(LOAD(lock->queue)) == 1;
}

void lock_answer_plainly(const struct lock_actor *actor, const struct lock_call *call)
{
	struct lock_call mutex_call = {.lock = call->lock,
	                               .kind = LOCK_MUTEX,
	                               .flags = CALL_QUEUED,
	                               .start_ns = call->start_ns,
	                               .sp = call->sp,
	                               .return_address = call->return_address};

	actor->thread->events++;
	leave_queue(actor, &mutex_call, false);
	take(actor, &mutex_call);
}

bool lock_release_is_plain(struct lock_tables *tables, const struct lock_thread *thread,
                           uint32_t last, uint64_t address)
{
	const struct lock_hold *hold = &thread->holds[last];
	const struct lock *lock = shared_entry(tables->locks, hold->lock);

	return !thread->call_count && hold->depth == 1 &&
	       lock->key.wide == lock_key_for(address, LOCK_MUTEX) &&
	       lock_hold_is_current(tables, hold) && !(lock->flags & LOCK_OWED) &&
	       !lock_queue_length(LOAD(lock->queue));
}

void lock_release_plainly(const struct lock_actor *actor, uint32_t last)
{
	const struct lock_hold *hold = &actor->thread->holds[last];
	struct lock *lock = lock_at(actor, hold->lock);

	actor->thread->events++;
	release_own(actor, hold);
	actor->thread->hold_count = last;
	if (unlikely(lock_queue_length(LOAD(lock->queue))))
		FETCH_ADD(lock->handovers, 1);
}
