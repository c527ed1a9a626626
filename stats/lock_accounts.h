/* How each lock call of a thread changes the accounts. Freestanding: this runs in the target, and
 * in the daemon on behalf of a thread that is stopped.
 *
 * A call is contended if the lock was taken when the call began, or was released while it lasted.
 * Neither test depends on having seen every earlier call, so a missed event does not spoil the
 * later ones. Each release is blamed for the waiting done since the release before it. */
#pragma once
#include "stats/lock_tables.h"

/* The thread that makes a lock call, and the moment of the call. */
struct lock_actor {
	struct lock_tables *tables;
	struct lock_thread *thread;
	uint64_t now_ns;
	uint64_t overhead_ns; /* a running total of its time in probes, which holds leave out */
	uint64_t sp;          /* where the return address of its lock call is */
	bool records_all;

	/* Returns the stack of the call in hand, or 0. If the function that took the lock has left
	 * the stack since, perhaps by a tail call, `acquirer` is an address in it; otherwise it is
	 * 0. */
	uint32_t (*stack)(const struct lock_actor *actor, uint64_t acquirer);
};

/* What a lock's own memory shows. All is false if its layout is not known. */
struct lock_snapshot {
	bool known;
	bool taken;        /* a thread that wants it alone would wait */
	bool taken_alone;  /* so would a thread that wants to share it */
	bool recursive;    /* its owner may take it again */
	bool checks_owner; /* it refuses a release by another thread */
};

/* Hands a thread's record to another thread, or to the same one after an exec. */
void lock_thread_reset(struct lock_thread *thread, int32_t pid, int32_t tid);

/* The record that *root leads to, which is made if need be. NULL if there is no room. */
static inline struct lock_thread *lock_thread_for(struct lock_tables *tables, uint32_t *root,
                                                  int32_t pid, int32_t tid)
{
	if (unlikely(!*root))
		*root = FETCH_ADD(tables->thread_count, 1) + 1;
	uint32_t index = LOAD(*root);

	if (unlikely(index >= LOCK_THREAD_LIMIT)) {
		FETCH_ADD(tables->lost[LOCK_LOST_THREADS], 1);
		return NULL;
	}
	if (unlikely(tables->threads[index].tid != tid))
		lock_thread_reset(&tables->threads[index], pid, tid);
	return &tables->threads[index];
}

/* The record of the goroutine that the actor's thread is running. NULL if there is no room. */
struct lock_thread *lock_goroutine_for(const struct lock_actor *actor, uint64_t goroutine,
                                       uint64_t stack_top);

/* The thread that a record stands for, or on which its goroutine ran last. */
static inline int32_t lock_thread_tid(const struct lock_thread *thread)
{
	int32_t tid = LOAD(thread->tid);

	return tid & LOCK_GOROUTINE_ID ? thread->runs_on : tid;
}

/* The live lock with this key, or 0. */
static inline uint32_t lock_find(struct lock_tables *tables, uint64_t wide, uint32_t space)
{
	uint32_t index = shared_table_find(shared_table_of(tables->locks), wide, space);
	const struct lock *lock = shared_entry(tables->locks, index);

	return unlikely(LOAD(lock->flags) & LOCK_RETIRED) ? LOAD(lock->successor) % LOCK_LIMIT
	                                                  : index;
}

/* Adds a lock that was not found. 0 if there is no room. */
uint32_t lock_create(const struct lock_actor *actor, uint64_t wide, uint32_t space);

/* Call this when the lock with this key is destroyed, or is initialised again. */
void lock_retire(struct lock_tables *tables, uint64_t wide, uint32_t space);

/* The start of a call that asks for a lock. Fill in the call's lock, kind, flags, stack pointer and
 * return address first. */
void lock_ask(const struct lock_actor *actor, struct lock_call *call,
              struct lock_snapshot snapshot);

enum lock_outcome {
	LOCK_ACQUIRED,
	LOCK_GAVE_UP, /* after waiting, if the lock was not to be had */
	LOCK_REFUSED, /* at once */
};

/* The end of such a call, or of a condition wait, which retakes its mutex unless it is refused. */
void lock_answer(const struct lock_actor *actor, struct lock_call *call, enum lock_outcome outcome);

/* The end of a call that will never return: its thread was cancelled, say. */
void lock_abandon(const struct lock_actor *actor, struct lock_call *call);

/* Whether this thread is not the known owner, so that lock_release needs a real snapshot. */
static inline bool lock_release_is_odd(const struct lock_actor *actor, const struct lock *lock)
{
	return lock->owner != actor->thread->tid;
}

void lock_release(const struct lock_actor *actor, uint32_t index, struct lock_snapshot snapshot);

/* ---- Locks of which only the waits are seen. lock_answer ends such a wait. ---- */

/* Fill in the call first, its stack included. */
void lock_begin_wait(const struct lock_actor *actor, struct lock_call *call);

/* CPython waits for its GIL on a condition variable. Call the first for such a wait, once the call
 * is filled in. The thread that drops the GIL is blamed as its holder. */
void lock_gil_wait(const struct lock_actor *actor, const struct lock_call *call);
void lock_gil_drop(const struct lock_actor *actor, uint32_t index);

/* How much one event suggests that a futex is a lock (above 0) or is not (below 0). */
enum lock_futex_sign {
	FUTEX_SURELY_LOCK = 8,
	FUTEX_MUCH_LIKE_LOCK = 3,
	FUTEX_LIKE_LOCK = 1,
	FUTEX_UNLIKE_LOCK = -1,
	FUTEX_NO_LOCK = -2, /* it outweighs the wait that it ends */
};

struct lock_futex_wait {
	uint64_t address;
	enum lock_futex_sign sign;
	bool has_second_word;
	bool may_be_nap; /* it counts as FUTEX_LIKE_LOCK only if it does not time out */
	bool turns_tell; /* it suggests a lock if this thread later wakes another there */
};

void lock_futex_sleep(const struct lock_actor *actor, struct lock_call *call,
                      const struct lock_futex_wait *wait);

struct lock_futex_wake {
	bool is_counter; /* the word has gone up as a counter would */
	bool is_for_all; /* it wakes every waiter, as an event does */
};

/* The thread that wakes others is blamed as the holder. */
void lock_futex_wake(const struct lock_actor *actor, uint32_t index, struct lock_futex_wake wake);

/* A futex is a lock if its waits looked like it, or if its users take turns: those who wake others
 * have mostly waited themselves. A thread that hands out work never does. */
static inline bool lock_futex_is_lock(struct lock_tables *tables, uint32_t index)
{
	const struct lock *lock = shared_entry(tables->locks, index);

	return tables->waits[index % LOCK_LIMIT].likeness > 0 ||
	       (lock->passes && lock->passes >= lock->wakes / 2);
}

/* A semaphore is a lock if the threads that take it give it back, or if one has taken it and nobody
 * has posted yet. One that only other threads post to, or that is never used, is just where idle
 * threads wait. */
static inline bool lock_semaphore_is_lock(const struct lock *lock)
{
	unsigned flags = LOAD(lock->flags);

	if (flags & LOCK_SIGNALS && !(flags & LOCK_POOLED))
		return false;
	return flags & LOCK_GIVEN_BACK ||
	       (lock->acquisitions && !(flags & (LOCK_POSTED | LOCK_SIGNALS)));
}

/* ---- The commonest case: a thread that holds nothing takes a free mutex, and releases it ----
 *
 * Each test reads no clock and changes nothing. If it passes, the function after it does what
 * lock_ask, lock_answer or lock_release would, with no stack. */

/* Use this only for a call that is not a try, on a mutex that was seen to be free. */
static inline bool lock_ask_is_plain(const struct lock_thread *thread)
{
	return !(thread->call_count | thread->hold_count);
}

/* Fill in the thread's first call beforehand, with CALL_FREE and CALL_QUEUED, but for its lock. */
void lock_ask_plainly(const struct lock_actor *actor, uint32_t index);

/* Use these only if the thread's first call got its lock. It has not waited, so it needs no clock:
 * its hold counts from when it asked. */
bool lock_answer_is_plain(struct lock_tables *tables, const struct lock_thread *thread);
void lock_answer_plainly(struct lock_tables *tables, struct lock_thread *thread);

/* These two also serve a thread that holds several locks. `last` indexes its latest hold. */
bool lock_release_is_plain(struct lock_tables *tables, const struct lock_thread *thread,
                           uint32_t last, uint64_t address);
void lock_release_plainly(const struct lock_actor *actor, uint32_t last);

/* Call this before lock_release_plainly, and before reading the clock for it. */
void lock_count_last_hold(struct lock_tables *tables, struct lock_thread *thread);

static inline uint32_t lock_hold_count(const struct lock_thread *thread)
{
	uint32_t count = LOAD(thread->hold_count);

	return MIN_OF(count, (uint32_t)LOCK_HOLDS_KEPT);
}

/* Whether this record of a hold is still true. */
static inline bool lock_hold_is_current(struct lock_tables *tables, const struct lock_hold *hold)
{
	return hold->generation == shared_entry(tables->locks, hold->lock)->generation;
}
