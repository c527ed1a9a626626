/* Finds what a thread that sleeps inside pthread_cond_wait has passed to it. The call began before
 * the probes went in, so only the C library's frames can tell. For an engine callback. */
#pragma once
#include "agent/consumers/locks.h"
#include "stacks/stacks.h"

struct futex_call;
struct tracee;

struct condition_wait {
	uint64_t condition; /* 0 if it was not found */
	uint64_t mutex;     /* 0 in musl, whose wait ends with a call that has a probe */
};

/* `registers` are those at the futex call, and the library's frames end at caller_sp. */
struct condition_wait condition_wait_find(struct tracee *tracee, enum lock_library library,
                                          const struct futex_call *futex,
                                          const struct unwind_registers *registers,
                                          uint64_t caller_sp);
