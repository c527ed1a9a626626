/* What a futex call waits for: the kind of lock, its address and its holder. */
#pragma once
#include "agent/consumers/libc_lock_layout.h"
#include "analyses/why/causes.h"
#include "tracer/proc/activity.h"

enum {
	FUTEX_WORDS_BEFORE = 3 /* a lock begins at most this far before its futex */
};

/* The memory around the futex, which must be copied while the thread still waits. */
struct futex_copy {
	uint32_t words[FUTEX_WORDS_BEFORE + LOCK_WORDS_MAX];
};

struct futex_copy futex_copy_take(pid_t tid, const struct activity_wait *wait);

/* The functions on the stack tell the kind. The facts borrow from the stack's layout. */
struct cause_facts futex_describe(const struct activity_wait *wait, const struct futex_copy *copy,
                                  const struct stack *stack);
