/* What a futex call is for. Freestanding.
 *
 * The kernel's futex serves locks and idle threads alike. The names on the stack tell them apart
 * where they can (enum lock_stack_role). In other code, the value that the thread expects does, and
 * later the way in which threads use the word: see lock_futex_is_lock. */
#pragma once
#include <linux/futex.h>

#include "agent/consumers/arch_locks.h"
#include "agent/consumers/locks.h"
#include "agent/registers.h"
#include "stats/lock_accounts.h"

enum {
	FUTEX_COMMAND_LOCK_PI2 = 13, /* older headers lack it */
	FUTEX_SMALL_STATE_MAX = 3,   /* a lock's word is 1, 2 or 3 while it is taken */
	FUTEX_OWN_FRAMES_SIZE = 512,

	MUSL_JOINABLE = 2,

	RUST_HOLDER_BITS = 0x3fffffff, /* of a RwLock: all set for a writer, else the readers */
	RUST_READERS_MAX = 1 << 16,
};

struct futex_call {
	uint64_t address, sp;
	uint32_t command, expected;
	bool is_private, is_timed;
};

/* From the registers just before or after the system call. */
static inline struct futex_call futex_call_of(const struct registers *regs)
{
	uint32_t operation = (uint32_t)registers_syscall_argument(regs, 1);

	return (struct futex_call){.address = registers_syscall_argument(regs, 0),
	                           .sp = registers_sp(regs),
	                           .command = operation & (uint32_t)FUTEX_CMD_MASK,
	                           .expected = (uint32_t)registers_syscall_argument(regs, 2),
	                           .is_private = operation & FUTEX_PRIVATE_FLAG,
	                           .is_timed = registers_syscall_argument(regs, 3) != 0};
}

static inline bool futex_command_locks(uint32_t command)
{
	return command == FUTEX_LOCK_PI || command == FUTEX_COMMAND_LOCK_PI2;
}

static inline bool futex_command_waits(uint32_t command)
{
	return command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET ||
	       futex_command_locks(command);
}

static inline bool futex_command_wakes(uint32_t command)
{
	return command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET || command == FUTEX_WAKE_OP ||
	       command == FUTEX_UNLOCK_PI;
}

/* For a wake, the third argument is the number of threads to wake. */
static inline bool futex_wakes_all(const struct futex_call *call)
{
	return call->command != FUTEX_UNLOCK_PI && call->expected > 1;
}

/* Reads eight bytes of the target, or gives 0. */
struct futex_reader {
	uint64_t (*read)(const void *context, uint64_t address);
	const void *context;
};

/* Rust parks a thread on -1. */
static inline bool futex_is_parking(const struct futex_call *call)
{
	return call->command == FUTEX_WAIT_BITSET && call->expected == UINT32_MAX;
}

static inline bool futex_is_join(const struct futex_call *call, struct futex_reader reader)
{
	uint64_t thread = call->address - (call->is_private ? MUSL_JOIN_OFFSET : GLIBC_JOIN_OFFSET);

	return thread % sizeof(uint64_t) == 0 &&
	       (!call->is_private || call->expected == MUSL_JOINABLE) &&
	       reader.read(reader.context, thread) == thread;
}

/* A writer of Rust's RwLock sleeps on a counter that follows the state, whose top bit it has set.
 */
static inline bool futex_is_rust_writer(const struct futex_call *call, struct futex_reader reader)
{
	if (call->command != FUTEX_WAIT_BITSET)
		return false;
	uint32_t state = (uint32_t)reader.read(reader.context, call->address - sizeof(state));
	uint32_t holders = state & RUST_HOLDER_BITS;

	return state >> 31 &&
	       (holders == RUST_HOLDER_BITS || (holders && holders < RUST_READERS_MAX));
}

/* A lock has a few small states, or flags in its top bits beside an owner or a count. An idle
 * thread mostly waits on 0, on a counter, or on a word in its own stack frame. */
static inline enum lock_futex_sign futex_sign_of_value(const struct futex_call *call)
{
	uint32_t value = call->expected;

	if (!value || call->address - call->sp < FUTEX_OWN_FRAMES_SIZE)
		return FUTEX_UNLIKE_LOCK;
	if (value <= FUTEX_SMALL_STATE_MAX || value == UINT32_MAX)
		return FUTEX_LIKE_LOCK;
	return value >> 30 && value << 2 ? FUTEX_MUCH_LIKE_LOCK : FUTEX_UNLIKE_LOCK;
}

/* Describes a wait for the accounts. False if it is certainly an idle one. */
static inline bool futex_judge_wait(const struct futex_call *call, enum lock_stack_role role,
                                    struct futex_reader reader, struct lock_futex_wait *wait)
{
	enum lock_futex_sign sign = futex_sign_of_value(call);

	*wait = (struct lock_futex_wait){.address = call->address, .sign = FUTEX_SURELY_LOCK};
	if (futex_command_locks(call->command))
		return true;
	if (role == STACK_IDLE || (role == STACK_IDLE_UNLESS_TAKEN && sign < 0) ||
	    (role != STACK_LOCK && (futex_is_parking(call) || futex_is_join(call, reader))))
		return false;
	if (futex_is_rust_writer(call, reader)) {
		wait->address -= sizeof(uint32_t);
		wait->has_second_word = true;
	} else if (role == STACK_LIKELY_LOCK) {
		wait->sign = MAX_OF(sign, FUTEX_LIKE_LOCK);
	} else if (role != STACK_LOCK) {
		wait->sign = role == STACK_LIKELY_IDLE ? FUTEX_UNLIKE_LOCK : sign;
		wait->may_be_nap = call->is_timed && wait->sign == FUTEX_LIKE_LOCK;
	}
	/* Rust's and glibc's condition variables use the other command, and threads that take turns
	 * on one wake each other as a lock's users do. */
	wait->turns_tell = call->command == FUTEX_WAIT;
	return true;
}

/* A release leaves 0 in a lock's word, or 1 if it is taken again at once. A counter that has only
 * just started from 0 shows itself by going higher. */
static inline bool futex_has_counted_up(uint32_t value)
{
	return value > 1 && value <= FUTEX_SMALL_STATE_MAX + 1;
}
