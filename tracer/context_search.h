/* Searches a whole process for contexts, which are the registers that a signal saved. One may lie
 * on a coroutine's stack, far above a deep handler, or in a scheduler's tables. The process runs
 * during the search, so the results are only addresses to check again once it has stopped. Each is
 * the address of a saved pc. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/vec.h"

struct memory;

struct code_stretch {
	uint64_t start, end;
};

typedef VEC(struct code_stretch) code_stretch_vec;

struct context_search {
	const struct memory *memory;
	pid_t pid;
	uint64_t skip_start, skip_size; /* sonde's own memory */
	uint64_t most_bytes;            /* to read; the smallest mappings are read first */
	bool reads_swap;

	/* A handler may also store a pc alone, for example by pushing it. Every word that may be
	 * such a pc, and points into one of these sorted ranges, is appended to lone_pcs, once. */
	code_stretch_vec watched;
	address_vec *lone_pcs;

	/* Called between reads; false gives up. May be NULL. */
	bool (*go_on)(void *context);
	void *context;
};

/* Searches the private memory that the process has written to. It reads no other pages. False if it
 * left some of that memory out. */
bool context_search_all(const struct context_search *search, address_vec *out);

/* Searches where a signal's frame would be if the stack pointer was in that page. */
void context_search_below(const struct memory *memory, uint64_t page, address_vec *out);

/* These judge by the mask of the signals that a process catches. The first is true if that is
 * nearly every signal, as in Go, which has its own way to preempt. */
bool context_search_catches_all(uint64_t caught);

/* Whether it has any handler but those of the C library. */
bool context_search_is_needed(uint64_t caught);
