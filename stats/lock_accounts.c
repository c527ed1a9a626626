#include "stats/lock_accounts.h"

#include "stats/lock_orders.h"
#include "stats/lock_recording.h"

/* Keeps the sum of a futex's signs from overflowing. */
enum {
	LIKENESS_MAX = 1 << 20
};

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

/* If the list is full, this forgets a hold that is no longer current, or else the oldest. */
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
	call->overhead_ns = actor->overhead_ns;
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

	/* If the thread is likely to wait, take its stack now. Once it has the lock, that would
	 * hold up other threads. */
	if ((taken || (!snapshot.known && (lock->owner || lock->sharers)) ||
	     (others && !(call->flags & CALL_SHARED))) &&
	    !call->stack)
		call->stack = actor->stack(actor, 0);
}

/* Returns how many others are asking. A call that did not wait adds no time to the queue. */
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
	lock_record_wait(actor, call->lock, call);
	lock_record_episode(actor, call->lock, call->stack, false, call->start_ns);
}

static RARE void record_uncontended(const struct lock_actor *actor, const struct lock_call *call)
{
	actor->thread->recorded++;
	lock_count_stack(actor, call->lock, TALLY_WAITER, actor->stack(actor, 0));
}

static void take(const struct lock_actor *actor, const struct lock_call *call)
{
	struct lock *lock = lock_at(actor, call->lock);

	if (likely(gets_alone(call))) {
		if (unlikely(lock->owner ||
		             lock->sharers)) { /* the holder died, or its release was missed */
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
		lock_blame_last_releaser(actor, call->lock, contended, gets_alone(call) || !others);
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
	lock_record_wait(actor, call->condition, call);
	if (lock_kind(lock_at(actor, call->condition)) != LOCK_GIL)
		return;
	lock_record_episode(actor, call->condition, call->stack, false, call->start_ns);
	leave_queue(actor,
	            &(struct lock_call){.lock = call->condition,
	                                .flags = CALL_QUEUED,
	                                .start_ns = call->start_ns},
	            true);
	lock_blame_last_releaser(actor, call->condition, false, true);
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
	lock_blame_last_releaser(actor, call->lock, false, true);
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
		if (!call->address) /* it began before the tracing, with an unknown mutex */
			return;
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

/* True if a thread that is trying to take the lock may be waiting for this release. */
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
		lock_record_episode(actor, index, stack, true, hold->since_ns);
	if (!awaited && !(lock->flags & LOCK_OWED)) {
		lock_count_stack(actor, index, TALLY_HOLDER, stack);
		return;
	}
	if (lock_stack_role(actor->tables, stack) == STACK_ENDS_THREAD)
		set_flag(lock, LOCK_SIGNALS);
	/* Threads that hold the lock together share the blame for the waiting during their holds,
	 * and the last to release it takes the rest. */
	if (hold && sharers > 1)
		limit_ns =
		        lock_queue_difference_ns(waited_ns(actor, lock), hold->waited_ns) / sharers;
	else if (lock->flags & LOCK_OWED)
		__atomic_fetch_and(&lock->flags, (uint16_t)~LOCK_OWED, __ATOMIC_SEQ_CST);
	lock_blame(actor, index, stack, 1, limit_ns);
	if (awaited)
		STORE(waits_at(actor, index)->last_releaser, stack + 1);
}

/* Handles a release by a thread that was not seen to take the lock. Returns whether the lock had
 * only one holder. */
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
		lock_record_hold(actor, index, false, elapsed_ns(lock->since_ns, actor->now_ns));
	if (lock->owner != actor->thread->tid) {
		lock->generation++;
		lock->sharers = 0;
	} else if (lock->sharers) { /* the hold was dropped from a full list */
		FETCH_ADD(lock->sharers, -1);
	}
	lock->owner = 0;
	return kind != LOCK_SEMAPHORE && kind != LOCK_CUSTOM;
}

static uint64_t held_ns(const struct lock_actor *actor, const struct lock_hold *hold)
{
	uint64_t probes_ns = actor->overhead_ns - hold->overhead_ns;
	int64_t ns = (int64_t)(actor->now_ns - (hold->since_ns + probes_ns));

	return (uint64_t)(ns & ~(ns >> 63)); /* a branch would often be missed, for short holds */
}

static bool release_own(const struct lock_actor *actor, const struct lock_hold *hold)
{
	struct lock *lock = lock_at(actor, hold->lock);
	bool alone = !lock->sharers;

	lock_record_hold(actor, hold->lock, alone, held_ns(actor, hold));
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
	/* This comes last, so that it also counts for threads that began to ask meanwhile. */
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

RARE void lock_gil_wait(const struct lock_actor *actor, const struct lock_call *call)
{
	join_queue(actor, &(struct lock_call){.lock = call->condition});
	if (call->lock)
		set_flag(lock_at(actor, call->lock), LOCK_GUARDS_GIL);
}

RARE void lock_gil_drop(const struct lock_actor *actor, uint32_t index)
{
	if (index && lock_queue_length(LOAD(lock_at(actor, index)->queue)))
		record_release(actor, index, NULL, true);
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
	/* Waking all the waiters suggests an event. Such a futex counts as a lock only if its users
	 * take turns. */
	if (wake.is_counter || (wake.is_for_all && lock->flags & LOCK_TURNS_TELL))
		weigh_futex(actor, index, FUTEX_NO_LOCK * (wake.is_for_all ? waiters : 1));
	actor->thread->events++;
	if (waiters)
		record_release(actor, index, NULL, true);
}

/* ---- The commonest case. The hints keep each path in one straight line. ---- */

void lock_ask_plainly(const struct lock_actor *actor, uint32_t index)
{
	struct lock_call *call = &actor->thread->calls[0];
	struct lock *lock = lock_at(actor, index);

	call->lock = index;
	call->stack = 0;
	call->start_ns = actor->now_ns;
	call->overhead_ns = actor->overhead_ns;
	call->handovers = LOAD(lock->handovers);
	FETCH_ADD(lock->queue, 1 - (actor->now_ns << LOCK_QUEUE_BITS));
	STORE(actor->thread->call_count, 1);
}

bool lock_answer_is_plain(struct lock_tables *tables, const struct lock_thread *thread)
{
	const struct lock_call *call = &thread->calls[0];
	const struct lock *lock = shared_entry(tables->locks, call->lock);

	return likely(thread->call_count == 1) && likely(call->kind == LOCK_MUTEX) &&
	       likely((call->flags & ~CALL_TIMED) == (CALL_FREE | CALL_QUEUED)) &&
	       likely(!(thread->hold_count | (uint32_t)lock->owner | lock->sharers)) &&
	       likely(call->handovers == lock->handovers) &&
	       likely(lock_queue_length(lock->queue) == 1);
}

void lock_answer_plainly(struct lock_tables *tables, struct lock_thread *thread)
{
	const struct lock_call *call = &thread->calls[0];
	struct lock *lock = shared_entry(tables->locks, call->lock);
	struct lock_hold *hold = &thread->holds[0]; /* filled in field by field, which is quicker */
	uint64_t now_ns = call->start_ns, leaving = (now_ns << LOCK_QUEUE_BITS) - 1;
	uint64_t queue = lock->queue + leaving;

	STORE(thread->call_count, 0);
	FETCH_ADD(lock->queue, leaving);
	thread->events++;
	lock->acquisitions++;
	lock->since_ns = now_ns;
	lock->owner = thread->tid;
	thread->hold_count = 1;
	hold->lock = call->lock;
	hold->generation = lock->generation;
	hold->shared = false;
	hold->depth = 1;
	hold->since_ns = now_ns;
	hold->overhead_ns = call->overhead_ns;
	hold->waited_ns = lock_queue_waited_ns(queue, now_ns);
	hold->sp = call->sp;
	hold->return_address = call->return_address;
}

bool lock_release_is_plain(struct lock_tables *tables, const struct lock_thread *thread,
                           uint32_t last, uint64_t address)
{
	const struct lock_hold *hold = &thread->holds[last];
	const struct lock *lock = shared_entry(tables->locks, hold->lock);

	return likely(!thread->call_count) && likely(hold->depth == 1) &&
	       likely(lock->key.wide == lock_key_for(address, LOCK_MUTEX)) &&
	       likely(lock_hold_is_current(tables, hold)) && likely(lock->owner == thread->tid) &&
	       likely(!(lock->flags & (LOCK_OWED | LOCK_GUARDS_GIL))) &&
	       likely(!lock_queue_length(lock->queue));
}

/* A thread that has begun to ask meanwhile has waited for this release. */
static void note_late_handover(struct lock *lock)
{
	if (unlikely(lock_queue_length(LOAD(lock->queue))))
		FETCH_ADD(lock->handovers, 1);
}

static RARE void end_unfamiliar_hold(struct lock_tables *tables, struct lock_thread *thread,
                                     uint32_t index, uint64_t hold_ns)
{
	lock_record_hold(&(struct lock_actor){.tables = tables, .thread = thread}, index, true,
	                 hold_ns);
	note_late_handover(shared_entry(tables->locks, index));
}

void lock_release_plainly(const struct lock_actor *actor, uint32_t last)
{
	struct lock_thread *thread = actor->thread;
	const struct lock_hold *hold = &thread->holds[last];
	uint32_t index = hold->lock;
	struct lock *lock = lock_at(actor, index);
	uint64_t hold_ns = held_ns(actor, hold);

	thread->events++;
	thread->hold_count = last;
	lock->owner = 0;
	if (likely(lock_record_familiar_hold(actor, index, hold_ns)))
		note_late_handover(lock);
	else
		end_unfamiliar_hold(actor->tables, thread, index, hold_ns);
}
