/* Where one build of V8 keeps things. Node.js exports some of this as v8dbg_ constants. The rest is
 * fixed for each release of V8, and so for each major version of Node.js. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct error;
struct image;

/* Offsets of the fields that are in the same place in every version that sonde knows. */
enum {
	V8_MAP_TYPE = 12,
	V8_ARRAY_LENGTH = 8,
	V8_ARRAY_ITEMS = 16,
	V8_SHARED_DATA =
	        8, /* of a SharedFunctionInfo, which all the closures of a function share */
	V8_VECTOR_SHARED = 24, /* of a FeedbackVector */

	/* From a frame pointer. */
	V8_FRAME_CONTEXT_OR_MARKER = -8,
	V8_FRAME_CLOSURE = -16,
	V8_FRAME_BYTECODE = -32,
	V8_FRAME_OFFSET = -40, /* a baseline frame has a feedback vector or its cell here */
	V8_FRAME_VECTOR = -48, /* from V8 12 */
	V8_EXIT_FRAME_CLOSURE = 24,
};

enum {
	V8_BYTECODES_MAX = 256,
	V8_OPERAND_SCALES = 3,
};

struct v8_release {
	int major, minor;
	int bytecode_count;

	/* Offsets of fields. */
	int bytecode_positions;
	int shared_name_or_scope;
	int code_data, code_positions, code_flags, code_size;
	int code_header_size; /* of the object that holds the instructions */
};

struct v8_version {
	struct v8_release release;
	int closure_shared, bytecode_start, baseline_kind;
	int wasm_marker, builtin_exit_marker;

	/* Instance types. Those that a version lacks are 0. */
	int closure_type, shared_type, scope_type, script_type, debug_info_type;
	int bytecode_type, interpreter_data_type, code_type, stream_type;
	int bytes_type, trusted_bytes_type;

	uint8_t bytecode_sizes[V8_OPERAND_SCALES * V8_BYTECODES_MAX];
};

bool v8_is_in(struct image *img);

/* Fails, with a sentence for the user, if sonde does not know this build. */
bool v8_version_read(struct image *img, struct v8_version *out, struct error *err);
