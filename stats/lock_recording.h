/* Writes waits, holds and blame into the lock tables, once stats/lock_accounts.c has decided what
 * a call means. Freestanding, and private to stats/lock_*.c. */
#pragma once
#include "stats/lock_accounts.h"

static inline struct lock *lock_at(const struct lock_actor *actor, uint32_t index)
{
	return shared_entry(actor->tables->locks, index);
}

static inline void set_flag(struct lock *lock, enum lock_flag flag)
{
	if (unlikely(!(lock->flags & flag)))
		__atomic_fetch_or(&lock->flags, flag, __ATOMIC_SEQ_CST);
}

static inline struct lock_waits *waits_at(const struct lock_actor *actor, uint32_t index)
{
	set_flag(lock_at(actor, index), LOCK_EVENTFUL);
	return &actor->tables->waits[index % LOCK_LIMIT];
}

static inline uint64_t elapsed_ns(uint64_t from_ns, uint64_t to_ns)
{
	return to_ns > from_ns ? to_ns - from_ns : 0;
}

static inline uint64_t waited_ns(const struct lock_actor *actor, const struct lock *lock)
{
	return lock_queue_waited_ns(LOAD(lock->queue), actor->now_ns);
}

/* Adds a wait or a hold that ends now to the timeline, if it is long enough. */
void lock_record_episode(const struct lock_actor *actor, uint32_t lock, uint32_t stack,
                         bool holding, uint64_t start_ns);

/* Counts a wait that ends now, under its stack and in the histogram. */
void lock_record_wait(const struct lock_actor *actor, uint32_t lock, const struct lock_call *call);

/* Counts a hold. `alone` says that no other thread holds the lock. */
void lock_record_hold(const struct lock_actor *actor, uint32_t index, bool alone, uint64_t hold_ns);

/* The same, for the only holder of a lock that has never been contended. False, with nothing
 * counted, for any other lock, or if it has had no hold of that length before. The hold is left as
 * the thread's `uncounted`, so call lock_count_last_hold first. */
bool lock_record_familiar_hold(const struct lock_actor *actor, uint32_t index, uint64_t hold_ns);

/* Blames a stack for the waiting that nobody has been blamed for yet, up to a limit. */
void lock_blame(const struct lock_actor *actor, uint32_t index, uint32_t stack, uint64_t count,
                uint64_t limit_ns);

/* Blames the last releaser for the time that a waiter took to wake, which is not the next holder's
 * fault. */
void lock_blame_last_releaser(const struct lock_actor *actor, uint32_t index, bool contended,
                              bool is_last);

/* Counts a use of the lock at this stack, with no time. */
void lock_count_stack(const struct lock_actor *actor, uint32_t lock, enum lock_role role,
                      uint32_t stack);
