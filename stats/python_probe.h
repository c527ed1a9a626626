/* What the agent and the daemon share in order to time Python functions. Freestanding.
 *
 * The probe is on the interpreter's loop, whose arguments are a thread's state and a frame. The
 * frame's code says which function is called. From 3.11, a call from Python to Python stays inside
 * one call of the loop, unless the interpreter has an `eval_frame` (PEP 523). So that word is set
 * to the loop itself. */
#pragma once
#include <stdint.h>

/* It follows the consumers of a site that has SITE_PYTHON. The short fields are offsets in
 * CPython's structures: see stacks/runtimes/python/version.h. It has no padding, since sites are
 * compared. */
struct python_probe {
	uint32_t interpreters; /* the link-time address of the pointer to the first */
	uint32_t tables;       /* the offset of a struct python_tables in the arena */
	uint32_t lane;         /* of the instance that times the calls: see agent/arena.h */
	uint16_t number;       /* by which the daemon knows this probe */
	uint16_t minor;
	uint16_t interpreter_next, eval_frame; /* the second is 0 before 3.11 */
	uint16_t thread_interpreter, thread_frame, thread_recursion, cframe_frame;
	uint16_t frame_code, frame_owner, frame_instruction, frame_state;
	uint16_t thread_chunk, frame_previous;
	uint16_t generator_frame, generator_state;
	uint16_t code_name, code_file, code_first_line, code_flags;
	uint16_t string_length, string_data;
};

enum python_code_flag {
	PYTHON_GENERATOR = 0x20,
	PYTHON_COROUTINE = 0x80,
	PYTHON_ASYNC_GENERATOR = 0x200,
	PYTHON_RESUMABLE = PYTHON_GENERATOR | PYTHON_COROUTINE | PYTHON_ASYNC_GENERATOR,
};

enum {
	PYTHON_WAYS = 8, /* both tables have so many places for each key */
	PYTHON_ANSWER_SETS = 1 << 14,
	PYTHON_RESUMABLE_SETS = 1 << 14,
};

/* A generator or coroutine that has been called, and has not ended. */
struct python_resumable {
	uint64_t key; /* its frame's address and its process; 0 if the place is free */
	uint64_t started_ticks, ran_ns, self_ns;
	uint32_t function, is_coroutine;
};

struct python_tables {
	uint32_t epoch;          /* the daemon raises it to have every question asked again */
	uint32_t learns_callers; /* a function is asked about once for each of its callers */
	uint32_t has_greenlets;  /* some process has loaded that module */

	/* The daemon's answers: a part of the question's hash, and a function's id below it. */
	_Alignas(64) uint64_t answers[PYTHON_ANSWER_SETS][PYTHON_WAYS];
	struct python_resumable resumables[PYTHON_RESUMABLE_SETS][PYTHON_WAYS];
};

/* A flag in the answer to ASK_PYTHON_FUNCTION: no function of that file is wanted. */
#define PYTHON_FILE_UNWANTED (UINT64_C(1) << 32)
