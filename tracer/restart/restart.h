/* Some system calls fail with EINTR merely because their thread was stopped, or got a signal that
 * it ignores. This restarts them, and keeps their timeouts from starting over each time. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/cpu.h"
#include "tracer/descriptor.h"
#include "tracer/memory.h"
#include "tracer/restart/sleep.h"

/* One thread's state. While there is a deadline, the thread must stop at system calls, and must be
 * interrupted when it has passed. */
struct restart {
	uint64_t deadline_ns;
	uint64_t remainder; /* see tracer/restart/partial_call.h; it must then stop at system calls
	                     * too
	                     */
	struct sleep sleep;
	uint64_t began_ns; /* of the wait, while its socket is being asked about */
	struct descriptor descriptor;
	bool avoids_restart_call; /* restart_syscall would be fatal, so the call itself is repeated
	                           */
	long resumed_call;        /* the last one that restart_syscall stood for, and where */
	uint64_t resumed_pc;
};

/* For a thread that is about to be interrupted: notes since when it waits, if that will matter. */
void restart_foresee(struct restart *restart, pid_t tid, struct sleep_clocks *clocks);

/* For every stop but a system call's entry, with the signal that is being delivered or 0. True if
 * it changed the registers. If it sets descriptor.must_ask, call it again after descriptor_ask. */
bool restart_mend(struct restart *restart, struct cpu *cpu, const struct memory *memory, pid_t tid,
                  int signal);

/* For a thread that is about to be let go: makes it meet its deadline alone. `may_poll` says
 * whether it may be made to call poll. True if it changed the registers. */
bool restart_hand_over(struct restart *restart, struct cpu *cpu, const struct memory *memory,
                       pid_t tid, bool may_poll);
