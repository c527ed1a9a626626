/* Reads CPython's objects from a process. Anything may be found there, so each read is checked.
 * Use a reader from one thread at a time. */
#pragma once
#include <string.h>

#include "base/map.h"
#include "stacks/runtimes/python/version.h"

struct chain_copy;
struct stack_copy;

/* Zero it, and then fill in `build`. Set `tid` before each use. */
struct python_reader {
	struct python_build build;
	pid_t tid; /* a live thread of the process */

	/* If these are set, a thread's frames are read from them, and only its code from the
	 * process. */
	const struct chain_copy *chain;
	const struct stack_copy *stack;

	uint64_t code_type;  /* the address of PyCode_Type, once it has been seen */
	struct map codes;    /* by address */
	size_t code_bytes;   /* about what they take */
	uint64_t generation; /* see python_reader_expire */
};

void python_reader_free(struct python_reader *reader);

/* Says that the process has run, so that each code object must be checked before it is used again.
 * This ends the life of those that were borrowed. */
void python_reader_expire(struct python_reader *reader);

/* The start of one of CPython's structures. What lies past the end of its mapping reads as 0. */
struct python_struct {
	uint8_t bytes[PYTHON_STRUCT_MAX];
};

bool python_read_struct(const struct python_reader *reader, uint64_t addr,
                        struct python_struct *out);
bool python_read_word(const struct python_reader *reader, uint64_t addr, uint64_t *out);

static inline uint64_t python_word(const struct python_struct *fields, uint32_t offset)
{
	uint64_t word;

	memcpy(&word, fields->bytes + offset, sizeof(word));
	return word;
}

struct python_code {
	char *name, *file; /* in UTF-8 */
	uint32_t flags;
	uint8_t *lines; /* see lines.h */
	size_t lines_size;

	/* Another code object may take its address, but hardly with all of these the same. */
	struct python_code_marks {
		uint64_t name, file, lines; /* their addresses */
		uint64_t size;              /* of the instructions in bytes; 0 before 3.11 */
		uint64_t first_line;
	} marks;
	uint64_t generation;           /* the reader's, when it was last checked */
	uint64_t found_ns, checked_ns; /* when it was first and last seen to be there */
};

/* The code object at an address (borrowed), or NULL if there is none. */
const struct python_code *python_read_code(struct python_reader *reader, uint64_t addr);

/* The same, but code that has lasted for a while is taken to be still there, which saves time while
 * a thread waits. Unless python_code_is_checked, the caller must check that later. */
const struct python_code *python_recall_code(struct python_reader *reader, uint64_t addr);

static inline bool python_code_is_checked(const struct python_reader *reader,
                                          const struct python_code *code)
{
	return code->generation == reader->generation;
}
