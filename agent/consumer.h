/* What the agent offers to an analysis's code inside the target.
 *
 * Every source file in agent and vm is linked into the agent: freestanding, with no writable
 * globals, no tables of pointers and no vector registers. A consumer runs on a private stack of
 * AGENT_STACK_SIZE bytes. The daemon holds back signals meanwhile, so it is never re-entered,
 * and its time is taken out of the calls that are being timed. */
#pragma once
#include <stdbool.h>

#include "agent/arena.h"
#include "agent/registers.h"
#include "agent/site.h"

enum {
	AGENT_STACK_SIZE = 32 << 10
};

/* One firing of one probe. */
struct hit {
	const struct arena *arena;
	struct arena_thread *thread;
	struct registers *regs; /* a consumer may change the result register */
	const struct site *site;
	int32_t pid, tid; /* as the daemon sees them */
	uint64_t ticks;   /* the clock when the probe fired */

	/* At a return whose entry was seen, if the probe was wanted with `paired`; else NULL. */
	const struct saved_arguments *arguments;
	uint64_t entered_ticks;
};

/* The consumers. A return fires when control goes back to the caller: after a tail call, that is
 * at the last callee's return instruction. */
#define CONSUMER __attribute__((visibility("hidden")))
CONSUMER void script_consume(struct hit *hit, const struct consumer *consumer);
CONSUMER void locks_consume(struct hit *hit, const struct consumer *consumer);

/* The clock. Differences convert with agent_ticks_to_ns; the daemon reads the same clock. */
uint64_t agent_ticks(void);
bool agent_may_read_clock(void); /* with clock_gettime, which a seccomp filter may forbid */
uint64_t agent_ticks_to_ns(uint64_t ticks);

/* The read-only bytes that the analysis gave the engine (struct analysis), or NULL. */
const void *agent_constants(enum consumer_kind kind);

/* Zeroed arena memory from the thread's own spare, with no atomics in the usual case; or 0. */
uint32_t agent_allocate(struct arena_thread *thread, uint32_t size);

/* Copies the target's memory, and returns how many bytes could be read. Each page other than
 * the one that the stack pointer is in costs a system call. */
size_t agent_read(const struct hit *hit, void *out, uint64_t addr, size_t size);

/* Asks the analysis's `answer` in the daemon and waits, some tens of microseconds. Returns 0 if
 * the daemon is gone. */
uint64_t agent_ask(const struct hit *hit, enum consumer_kind consumer, uint16_t question,
                   const uint64_t args[4]);

/* Timing's one question, after a call at or over its threshold. The arguments are the function's
 * id, the duration in ns, the address of its struct saved_arguments, and xmm0's low half. */
enum {
	ASK_SLOW_CALL
};

/* The engine's, about a new target of a tail call: TARGET_FOLLOWED if it can be probed, or 0. */
enum {
	ASK_TAIL,
	ASK_WATCH_CALLS, /* how many of the thread's system calls are to stop */
};
