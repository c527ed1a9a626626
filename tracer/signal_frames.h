/* The places that interrupted code will go back to when its signal handlers return. */
#pragma once
#include <signal.h>
#include <stdint.h>

#include "base/vec.h"
#include "tracer/memory.h"

struct signal_frame {
	uint64_t pc, sp;
	uint64_t pc_at, sp_at; /* where they are saved */
	bool after_int3;       /* by its siginfo, which is stale if the handler takes none */
};

typedef VEC(struct signal_frame) signal_frame_vec;

/* Searches a stopped thread's stack, and those that its frames lead to. It may also find frames
 * that are long dead in memory that nothing has overwritten yet. */
void signal_frames_find(const struct memory *memory, pid_t tid, uint64_t sp, signal_frame_vec *out);

/* The alternate stack of a thread that stands at a handler's first instruction; it may be empty. */
stack_t signal_frames_altstack(const struct memory *memory, uint64_t sp);
