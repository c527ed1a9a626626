/* Follows the Python frames of a thread that holds still. */
#pragma once
#include "base/vec.h"
#include "stacks/runtimes/python/objects.h"
#include "stats/frame_chain.h"

enum {
	PYTHON_DEPTH_MAX = 256
};

struct python_frame {
	const struct python_code *code; /* borrowed from the reader */
	uint64_t code_addr;
	uint32_t line;

	/* An address in the machine's frame of the interpreter's loop that runs it; 0 if that is
	 * not known, as before 3.11. */
	uint64_t loop;
};

typedef VEC(struct python_frame) python_frame_vec;

/* The state of the thread with that id in its own pid namespace, if it is running Python code;
 * else 0. `hint` is what this returned for the thread before, or 0. */
uint64_t python_find_thread(const struct python_reader *reader, pid_t id, uint64_t hint);

/* Appends a thread state's frames, innermost first. False if others are missing outside them. */
bool python_read_frames(struct python_reader *reader, uint64_t thread, python_frame_vec *out);

/* The same frames, for the agent to follow. */
struct frame_chain python_frame_chain(const struct python_reader *reader, uint64_t thread);
