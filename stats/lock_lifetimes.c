/* How the records of threads, goroutines and locks begin and end. See stats/lock_accounts.h. */
#include "stats/lock_recording.h"

/* A program may make and destroy a lock for each request. Past these numbers of destroyed locks,
 * those at one address share a row: first the uncontended ones, then all. */
enum {
	QUIET_RETIRED_MAX = 1 << 14,
	RETIRED_MAX = 1 << 16,
};

RARE void lock_thread_reset(struct lock_thread *thread, int32_t pid, int32_t tid)
{
	thread->call_count = thread->hold_count = thread->early_gates = 0;
	thread->stack_bounds = (struct stack_bounds){0};
	thread->last_futex = 0;
	thread->java.collections = thread->java.handle = 0;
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
