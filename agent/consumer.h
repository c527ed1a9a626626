/* What the agent offers to an analysis's code inside the target.
 *
 * Every source file in agent and vm is linked into the agent: freestanding, with no writable
 * globals, no tables of pointers and no vector registers. A consumer runs on a private stack of
 * some 23 KB. The daemon holds back signals meanwhile, so it is never re-entered, and its
 * time is taken out of the calls that are being timed. */
#pragma once
#include <stdbool.h>

#include "agent/arena.h"
#include "agent/registers.h"
#include "agent/site.h"
#include "base/abi.h"

/* One firing of one probe. */
struct hit {
	const struct arena *arena;
	struct arena_thread *thread;
	struct registers *regs; /* a consumer may change the result register */
	const struct site *site;
	const struct instance *instance; /* whose consumer is running */
	int32_t pid, tid;                /* as the daemon sees them */
	uint64_t ticks; /* the clock when the probe fired; at a system call it may be 0 */
};

/* The consumers of agent/consumers/list.h. A return fires when control goes back to the caller:
 * after a tail call, that is at the last callee's return instruction. */
#define DECLARE_CONSUMER(KIND, name)                                                               \
	__attribute__((visibility("hidden"))) void name##_consume(                                 \
	        struct hit *hit, const struct consumer *consumer);
CONSUMER_LIST(DECLARE_CONSUMER, DECLARE_CONSUMER)

/* The clock. Differences convert with ticks_to_ns; the daemon reads the same clock. */
uint64_t agent_ticks(void);

/* clock_gettime, as a system call. Gives 0 if a seccomp filter forbids it. */
uint64_t agent_kernel_clock_ns(int clock);

/* Zeroed arena memory from the thread's own spare, with no atomics in the usual case; or 0. */
uint32_t agent_allocate(struct arena_thread *thread, uint32_t size);

/* These copy the target's memory, and return how many bytes could be read. Each page other than the
 * one that the stack pointer is in costs a system call; agent/reading/reader.h saves that.
 * The first is for memory that the thread is using itself, and which so cannot go meanwhile. The
 * second is slower, and never faults. */
size_t agent_read(const struct hit *hit, void *out, uint64_t addr, size_t size);
size_t agent_read_doubtful(const struct hit *hit, void *out, uint64_t addr, size_t size);

/* For a consumer that opens no frames and remembers calls itself: whether the call that was entered
 * with this stack pointer still has its return address. One that longjmp has left soon loses it. */
static inline bool agent_call_is_intact(const struct hit *hit, uint64_t sp, uint64_t return_address)
{
	uint64_t word, place = return_address_place(sp);
	bool is_near = place - registers_sp(hit->regs) < MIN_PAGE_BYTES; /* and so on this stack */
	size_t size = is_near ? agent_read(hit, &word, place, sizeof(word))
	                      : agent_read_doubtful(hit, &word, place, sizeof(word));

	return size == sizeof(word) && word == return_address;
}

/* Asks the analysis's `answer` in the daemon and waits, some tens of microseconds. Returns 0 if
 * the daemon is gone. */
uint64_t agent_ask(const struct hit *hit, uint16_t question, const uint64_t args[4]);

/* What the agent asks the timing analysis, after a call at or over its threshold. The arguments are
 * the function's id, the duration in ns, the address of its struct saved_arguments, and the
 * floating-point result. */
enum {
	ASK_SLOW_CALL,

	/* With the number of a struct python_probe, a code object, and its caller's or 0. The
	 * answer is the id that times it, or 0. */
	ASK_PYTHON_FUNCTION,
	ASK_STACK_FLOOR, /* with a stack pointer; gives how low Python's calls may take it */
};

/* What the agent asks the engine. */
enum {
	ASK_TAIL, /* with a tail jump's new target; gives TARGET_FOLLOWED if that can be probed */
	ASK_WATCH_CALLS,  /* with the number of system calls at which the thread is to stop */
	ASK_WATCH_UNMAPS, /* for the hooks of agent/reading/unmaps.h */
	ASK_COPY,         /* with to, from and a size of at most a page; gives whether it could */
	ASK_RECALL_READS, /* see agent/reading/unmaps.h */
};
