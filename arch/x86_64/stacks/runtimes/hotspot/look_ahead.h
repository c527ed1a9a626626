/* Finds out where generated code is going, by following its instructions without running them.
 *
 * HotSpot describes a frame only while it is whole. But every path from an instruction to the end
 * of its code takes the frame down in the same way, so following any one of them finds the caller.
 * Only the general registers and the words on the stack are tracked. Calls are stepped over. */
#pragma once
#include "stacks/runtimes/hotspot/frames.h"

enum look_ahead_event {
	AHEAD_NOTHING_MORE, /* every path has been tried, or the budget is spent */

	/* The next instruction is about to run, and the path goes on from it. */
	AHEAD_GOAL,
	AHEAD_CALL,
	AHEAD_ENTER, /* points rbp at a new frame */
	AHEAD_LEAVE,

	/* The path ends, and the next event will be on another. */
	AHEAD_RETURN,        /* the registers are as after it */
	AHEAD_JUMP_OUT,      /* to a fixed address in other code */
	AHEAD_JUMP_COMPUTED, /* rip is known if the target was in a register that is */
};

enum {
	AHEAD_WRITES_MAX = 40,
	AHEAD_BRANCHES_MAX = 16,
	AHEAD_CODE_SIZE = 512,
};

struct ahead_path {
	struct unwind_registers registers;
	size_t write_count;
	struct ahead_write {
		uint64_t addr, value;
		bool is_known;
	} writes[AHEAD_WRITES_MAX];
};

struct look_ahead {
	struct ahead_path path;
	uint64_t goal; /* an address to report, or 0 */

	/* Only look_ahead.c reads these. */
	const struct hotspot_step *step;
	unsigned budget;
	bool has_ended, was_reported;
	size_t untried_count;
	struct ahead_path untried[AHEAD_BRANCHES_MAX];
	struct map branches; /* those that some path has been through */
	uint64_t code_start, code_size;
	uint8_t code[AHEAD_CODE_SIZE];
};

/* Begins at the step's registers, and will follow at most `budget` instructions. */
void look_ahead_begin(struct look_ahead *ahead, const struct hotspot_step *step, unsigned budget);
void look_ahead_end(struct look_ahead *ahead);

enum look_ahead_event look_ahead_next(struct look_ahead *ahead);

/* A word of the stack as the present path has left it. False if it is not known. */
bool look_ahead_word(const struct look_ahead *ahead, uint64_t addr, uint64_t *word);
