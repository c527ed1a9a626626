/* A stop or an ignored signal cuts some calls short: a blocking write to a pipe or a socket, a long
 * copy between files, and a long read of zeros or random bytes. sonde then sends the thread to a
 * stub, which transfers the rest, adds up the result and restores the registers. The stub needs no
 * help from sonde, which may detach meanwhile. A port supplies these functions. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/cpu.h"
#include "tracer/descriptor.h"
#include "tracer/memory.h"

/* Call this at the exit of a system call, with the signal that is being delivered or 0. *stub is
 * the stub's address while the thread is in it, and otherwise 0. True if it changed
 * the registers. */
bool partial_call_mend(uint64_t *stub, struct descriptor *descriptor, struct cpu *cpu,
                       const struct memory *memory, pid_t tid, int signal);

/* If the thread is in the stub, sets the registers as if the original call had just returned, and
 * returns true. */
bool partial_call_leave(uint64_t stub, struct cpu *cpu, const struct memory *memory);

/* The same for a thread that is not stopped, but waits in a system call at that pc and sp. */
void partial_call_see_through(pid_t tid, uint64_t *pc, uint64_t *sp);
