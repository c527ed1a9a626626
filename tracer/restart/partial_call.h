/* A stop, or a signal that is ignored, cuts short a blocking write to a pipe or a socket, a long
 * copy between files, and a long read of zeros or random bytes. The thread is then sent to move the
 * remainder from a stub, which adds up the result and puts the registers back. So it needs no more
 * help from us, and may be let go while it is there. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/cpu.h"
#include "tracer/descriptor.h"
#include "tracer/memory.h"

/* For a thread at the end of a system call, to which `signal` is being delivered if not 0.
 * *stub says where the thread was sent, until it is back, and is otherwise 0.
 * True if it changed the registers. */
bool partial_call_mend(uint64_t *stub, struct descriptor *descriptor, struct cpu *cpu,
                       const struct memory *memory, pid_t tid, int signal);

/* Makes the registers those of the call's own end, if the thread is in the stub. True if it was. */
bool partial_call_leave(uint64_t stub, struct cpu *cpu, const struct memory *memory);

/* The same for a thread that is not stopped, but waits in a system call at that pc and sp. */
void partial_call_see_through(pid_t tid, uint64_t *pc, uint64_t *sp);
