/* Restartable sequences. If a thread is stopped inside one, the kernel aborts it when the thread
 * resumes there. If sonde runs anything else in the thread first, the kernel forgets the sequence,
 * so sonde must abort it itself. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#include "tracer/memory.h"

/* Where a thread that is stopped at pc must resume: at its sequence's abort handler, or else
 * at pc. */
uint64_t rseq_resume_pc(const struct memory *memory, pid_t tid, uint64_t pc);
