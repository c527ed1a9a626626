/* Stacks, as the daemon and the BPF programs both see them.
 *
 * BPF knows an address space by its version: a number with the pid in its high half, which changes
 * at each exec and each mapping of a file's code. The daemon gives it the objects of a version, and
 * the rules for pieces of their code, once a stack has needed them. Until then BPF sends a copy of
 * the stack, and keeps a ticket in its place. */
#pragma once
#include <stdint.h>

#include "kernel/programs/arch_stacks.h"
#include "stacks/rule.h"

enum {
	STACKS_KERNEL_MAX = 127, /* frames */
	STACKS_USER_MAX = 256,
	STACKS_WORDS = 512, /* room for both, and a power of two */
	STACKS_IDS_MAX = 1 << 17,
	STACKS_STORE_WORDS = 1 << 20,
	STACKS_TICKETS_MAX = 1 << 22,
	STACKS_VERSION_SLOTS = 1 << 14,
	STACKS_CHAINS_MAX = 1 << 14,
	STACKS_SKETCHES = 32,    /* on each processor */
	STACKS_BOUNDS = 1 << 13, /* of the kernel's code that is not tracing's */
};

/* The words of an interned stack. The kernel's frames follow these, and then the user's. */
enum {
	STACKS_AT_COUNTS, /* of all the words, and above them of the kernel's frames */
	STACKS_AT_SPACE,
	STACKS_AT_FRAMES,
	STACKS_COUNT_BITS = 16,
};

/* With a number added, this is the last frame of a stack that the daemon has a copy of. Alone, it
 * stands for outer frames that were lost. */
#define STACKS_TICKET (UINT64_C(0xfffc) << 48)

struct stacks_state {
	uint64_t tickets, cut;
	uint64_t without_language;            /* the stacks for whose copies there was no room */
	uint64_t stored_words, waiting_words; /* the latter are of the stacks that have a ticket */
};

enum {
	STACKS_OBJECTS = 256,
	STACKS_PAGE_BITS = 12,
	STACKS_SPAN_BITS = 20,
};

struct stacks_objects {
	uint64_t space; /* the daemon's number, which several versions may share */
	uint32_t is_partial;
	uint16_t has_runtime, has_language; /* only a copy has the frames of the latter */

	/* Sorted, and padded with INT64_MAX: the first page, and below it the count of pages. */
	uint64_t spans[STACKS_OBJECTS];
	uint32_t files[STACKS_OBJECTS];
};

enum {
	STACKS_CHUNK_BYTES = 2048,
	STACKS_CHUNK_ROWS = 512,
};

/* The rules for a piece of a file's code. The starts are sorted, and padded with UINT16_MAX. */
struct stacks_chunk {
	uint16_t starts[STACKS_CHUNK_ROWS];
	struct unwind_rule rules[STACKS_CHUNK_ROWS];
};

/* The offset is from the start of the object. */
#define STACKS_CHUNK_KEY(file, offset) ((uint64_t)(file) << 32 | (offset) / STACKS_CHUNK_BYTES)

/* What BPF sends. The frames follow it, then the library's own bytes, and then the stack's. */
struct stacks_record {
	uint64_t time_ns;
	uint64_t version; /* 0 for a task that has no user stack */
	uint64_t stack_start;
	uint32_t stack_size, extra_size;
	uint32_t ticket;
	uint32_t language_tid; /* if not 0, the extra bytes are that thread's list of frames */
	uint16_t kernel_count, user_count; /* the user's are those that BPF has found by itself */
	uint64_t registers[USER_REGISTER_WORDS];
};
