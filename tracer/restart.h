/* Some system calls fail with EINTR merely because their thread was stopped, or got a signal that
 * it ignores. This restarts them, and keeps their timeouts from starting over each time. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/cpu_x86_64.h"
#include "tracer/memory.h"

/* One thread's state. While there is a deadline, the thread must stop at system calls, and must be
 * interrupted when it has passed. */
struct restart {
	uint64_t deadline_ns;
	uint64_t remainder; /* see tracer/remainder.h; it must then stop at system calls too */
};

/* For every stop but a system call's entry, with the signal that is being delivered or 0. True if
 * it changed the registers. */
bool restart_mend(struct restart *restart, struct cpu *cpu, const struct memory *memory, pid_t tid,
                  int signal);
