/* What the files of the lock analysis in the agent share. */
#pragma once
#include "agent/consumer.h"
#include "agent/consumers/locks.h"
#include "stats/lock_accounts.h"

/* One event. */
struct lock_firing {
	struct lock_actor actor; /* first, so that its `stack` can find the rest */
	const struct locks_constants *constants;
	union lock_probe probe;
	uint64_t function; /* at an entry */

	/* Only agent_ask and agent_read need a hit, so locks_fire makes none until then. */
	const struct hit *hit;
	struct lazy_hit *lazy;
};

#pragma GCC visibility push(hidden)

/* ---- locks.c ---- */

/* The thread's innermost lock call, or NULL. It first ends those that longjmp has left. */
struct lock_call *locks_call_in_progress(const struct lock_firing *firing);

/* Describes the thread's next call, which the caller then counts. NULL if they nest too deep. */
struct lock_call *locks_begin_call(const struct lock_firing *firing, uint64_t address);

/* The lock at an address, or 0 if it has not been seen before. */
uint32_t locks_find_known(const struct lock_firing *firing, uint64_t address, bool may_be_shared);

/* ---- locks_futex.c: on each side of a system call that may be a futex call ---- */

void locks_before_system_call(struct lock_firing *firing);
void locks_after_system_call(const struct lock_firing *firing);

/* ---- locks_java.c ---- */

/* At the entry of a function of HotSpot's. The firing must have its hit. */
void locks_enter_java(struct lock_firing firing, uint64_t argument);

/* ---- locks_go.c ---- */

/* At the entry of a function of Go's. The firing must have its hit. */
void locks_enter_go(const struct lock_firing *firing);

/* ---- the port's locks_custom.c: for functions that do not follow C's convention ---- */

uint64_t locks_go_argument(const struct hit *hit, unsigned n); /* one of the first three */

/* The lock's address, at the function's entry. */
uint64_t locks_custom_address(const struct hit *hit, struct lock_convention convention);

/* In Go code, makes the actor the goroutine and not the thread. False if it cannot be counted. */
bool locks_custom_actor(const struct hit *hit, struct lock_convention convention,
                        struct lock_actor *actor);

#pragma GCC visibility pop
