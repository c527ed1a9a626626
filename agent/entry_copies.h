/* Copies of what a call's arguments point to, made at its entry in case it turns out to be slow:
 * by its return, the function may have changed or freed them. Freestanding. */
#pragma once
#include "agent/arena.h"
#include "agent/registers.h"

enum {
	PIECES_PER_CALL = 15,
	BYTES_PER_CALL = 776,
	CALLS_WITH_COPIES = 32, /* in one thread at once */
	PLAN_BITS = 12,
	PLAN_LIMIT = 1 << PLAN_BITS,
	THRESHOLD_BITS = 64 - PLAN_BITS,
};

/* What to copy for the calls of a function. Each step gives one piece. */
struct copy_plan {
	uint32_t count;
	struct copy_step {
		/* The address is a saved register plus `at`. From SAVED_REGISTERS on, the numbers
		 * stand for the earlier pieces, and the address is the word at offset `at` there.
		 */
		uint8_t from, size;
		uint16_t at;
	} steps[PIECES_PER_CALL];
};

struct memory_piece {
	uint64_t addr;
	uint32_t at, size; /* in `bytes` */
};

/* A thread's entry_copies leads to CALLS_WITH_COPIES of these. */
struct entry_copies {
	uint32_t frame; /* the index of the frame that they were copied for */
	uint32_t count;
	struct memory_piece pieces[PIECES_PER_CALL];
	uint8_t bytes[BYTES_PER_CALL];
};

/* For ASK_SLOW_CALL, in place of the address of the arguments, if the call has saved none. */
#define NO_SAVED_ARGUMENTS 1

struct slow_call_rule {
	uint64_t threshold_ns : THRESHOLD_BITS;
	uint64_t plan : PLAN_BITS; /* the first plan is empty */
};

/* The arena's slow_call_rules leads to this. Many functions share a plan. */
struct slow_call_rules {
	struct slow_call_rule by_function[FUNCTION_LIMIT];
	struct copy_plan plans[PLAN_LIMIT];
	struct slow_log_rule {
		uint32_t log; /* the offset of a struct slow_log, or 0 */
		/* For every function, or 0. With one, even calls that save no arguments can be
		 * slow. */
		uint64_t threshold_ns;
	} logging;
};
