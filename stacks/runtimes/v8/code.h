/* The machine code that V8 has compiled in one process.
 *
 * Code is found from an address inside it, since a frame's closure may have moved, or have other
 * code by now. It is kept and checked as functions are: see functions.h. */
#pragma once
#include "base/buffer.h"
#include "stacks/runtimes/v8/functions.h"
#include "stacks/runtimes/v8/machine.h"

enum v8_code_kind {
	V8_CODE_STUB,
	V8_CODE_REGEXP,
	V8_CODE_BASELINE,
	V8_CODE_OPTIMISED, /* by Maglev or TurboFan */
};

enum {
	V8_CODE_FIELDS_SIZE = 64
};

struct v8_inlining {
	const struct v8_function *function;
	uint64_t called_from; /* a position */
};

struct v8_code {
	uint64_t start, size;
	enum v8_code_kind kind;
	uint64_t object; /* the Code, with its fields as they were read */
	uint8_t fields[V8_CODE_FIELDS_SIZE];
	v8_position_vec positions;
	const struct v8_function *function; /* for baseline code, the caller fills this in */
	uint64_t bytecode;                  /* of baseline code */

	/* The rest is for optimised code. Only TurboFan's has exits here. */
	v8_edge_vec edges;
	VEC(struct v8_inlining) inlinings;
	uint64_t exits;           /* the offset of its ways back to the interpreter, or 0 */
	address_vec exit_returns; /* for each, the offset of the return that it replaces */
};

/* A zeroed one is empty. */
struct v8_codes {
	VEC(struct v8_code) list; /* by address */
	size_t bytes;
};

void v8_codes_free(struct v8_codes *codes);

/* The code that holds addr, which lasts until the next call; or NULL. Code that is not known yet is
 * looked for from addr down to `lowest`. */
struct v8_code *v8_code_at(struct v8_codes *codes, struct v8_functions *functions,
                           struct v8_heap *heap, uint64_t addr, uint64_t lowest);

uint64_t v8_code_position(const struct v8_code *code, uint64_t pc, bool is_return);
