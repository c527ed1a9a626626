/* A stop, or a signal that is ignored, cuts a blocking write to a pipe or a socket short. The
 * thread is then sent to write the remainder from a stub, which adds up the result and puts the
 * registers back. So it needs no more help from us, and may be let go while it is there. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/cpu_x86_64.h"
#include "tracer/descriptor.h"
#include "tracer/memory.h"

/* For a thread at the end of a system call, to which `signal` is being delivered if not 0.
 * *stub says where the thread was sent, until it is back, and is otherwise 0.
 * True if it changed the registers. */
bool remainder_mend(uint64_t *stub, struct descriptor *descriptor, struct cpu *cpu,
                    const struct memory *memory, pid_t tid, int signal);
