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

enum {
	SIGNAL_FRAMES_MARK_BYTES = 16 /* after a saved pc, by which it is known */
};

/* Appends the address of each saved pc in a copy of the memory at addr. It goes by the registers
 * alone, so it also finds those that a handler has copied out of its frame. */
void signal_frames_search(const uint64_t *words, size_t size, uint64_t addr, address_vec *out);

/* Whether words[at], which points into code and is no saved pc of that kind, may still be one that
 * a handler has put away by itself. addr is where the words are from. */
bool signal_frames_may_be_lone_pc(const uint64_t *words, size_t count, size_t at, uint64_t addr);

/* Appends what is at those of the addresses that still hold a saved pc, and are not in yet. */
void signal_frames_add(const struct memory *memory, const address_vec *places,
                       signal_frame_vec *frames);

/* The alternate stack that a frame lies on, if its handler may not switch away from that; else an
 * empty one. */
stack_t signal_frames_fixed_altstack(const struct memory *memory, const struct signal_frame *frame);

/* Whether the mapping is the stack that the C library made for a thread, which may have ended. */
bool signal_frames_is_thread_stack(const struct memory *memory, uint64_t mapping_end);

/* The alternate stack of a thread that stands at a handler's first instruction; it may be empty. */
stack_t signal_frames_altstack(const struct memory *memory, uint64_t sp);
