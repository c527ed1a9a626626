/* Restartable sequences. The kernel aborts one when its thread is stopped, but only if the thread
 * next runs from there: once it has run anything else, the kernel has forgotten the sequence. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#include "tracer/memory.h"

/* Where a thread that is stopped at pc would go on: the sequence's abort handler, or else pc. */
uint64_t rseq_resumption(const struct memory *memory, pid_t tid, uint64_t pc);
