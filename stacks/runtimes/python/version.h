/* Which CPython a process has, and where that version keeps things. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct error;
struct image;
struct layout_object;

/* Offsets in CPython's structures. Every field is a uint32_t, and 0 where a version has none. */
struct python_offsets {
	uint32_t runtime_interpreters;
	uint32_t interpreter_next, interpreter_threads;
	uint32_t thread_next, thread_interpreter;
	uint32_t thread_handle;    /* its pthread_t */
	uint32_t thread_id;        /* the kernel's, from 3.11 */
	uint32_t thread_frame;     /* in 3.11 and 3.12, it leads to a cframe */
	uint32_t thread_recursion; /* how much deeper C may go, in 3.12 and 3.13 */
	uint32_t thread_chunk;     /* from 3.11: holds its frames, and begins with the one before */

	/* A cframe is on the C stack, in each call of the interpreter's loop. */
	uint32_t cframe_frame, cframe_previous;

	uint32_t frame_previous, frame_code, frame_owner;
	uint32_t frame_instruction; /* an index up to 3.10, and then an address */
	uint32_t frame_state; /* up to 3.10; and then, a generator holds its frame and state */
	uint32_t generator_frame, generator_state;

	/* With free threading, from 3.14, each thread may run its own copy of the instructions. */
	uint32_t frame_copy_index, code_copies;

	uint32_t object_type, object_size, type_name;
	uint32_t code_file, code_first_line, code_flags, code_lines, code_instructions;
	uint32_t code_name; /* the qualified one, from 3.11 */
	uint32_t bytes_data;
	uint32_t string_length, string_state, string_ascii_data, string_wide_data;
	uint32_t string_kind_bit; /* in the state; the bits for "compact" and "ASCII" follow it */
};

struct python_version {
	uint8_t minor;
	bool is_free_threaded;
	struct python_offsets fixed;

	/* From 3.13, a process tells most offsets itself. This says where, in _Py_DebugOffsets. */
	struct python_offsets told_at;
};

extern const struct python_version python_versions[]; /* the port's; the last is zeroed */

enum {
	PYTHON_STRUCT_MAX = 384 /* no offset in a thread, a frame or an object reaches past this */
};

/* The CPython of one process. */
struct python_build {
	unsigned minor, micro; /* the second is 0 before 3.11 */
	bool is_free_threaded;
	uint64_t runtime; /* the address of _PyRuntime */
	struct python_offsets at;
};

/* Whether a file holds CPython, in any version. It reads no symbols but the exported ones. */
bool python_is_in(struct image *image, bool is_program);

/* The address in the image of one of CPython's own symbols, or 0. */
uint64_t python_symbol(struct image *image, const char *name);

/* Fails, with the sentence for the user, if the version is not a known one. With no sentence, the
 * process could not be read. */
bool python_identify(pid_t pid, const struct layout_object *object, struct python_build *out,
                     struct error *err);
