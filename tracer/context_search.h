/* Finding the registers that signals have saved anywhere in a process: on a coroutine's stack, far
 * above a deep handler, or copied into a scheduler's tables. The process runs meanwhile, so this
 * only says where to look once it has stopped. Each place is the address of a saved pc. */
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
	uint64_t most_bytes;            /* to read, of the smallest mappings first */
	bool reads_swap;

	/* A handler may also keep a pc in a form of its own, as by pushing it. Any word that may be
	 * such a pc, in one of these sorted stretches, is appended to lone_pcs. */
	code_stretch_vec watched;
	address_vec *lone_pcs;

	/* Called between reads; false gives up. May be NULL. */
	bool (*go_on)(void *context);
	void *context;
};

/* Appends the places in the private memory that the process has written to. Others stay unread. */
void context_search_all(const struct context_search *search, address_vec *out);

/* Appends the places in the frame of any signal that came when the stack pointer was in that page.
 */
void context_search_below(const struct memory *memory, uint64_t page, address_vec *out);

/* Whether a process that catches these signals may well switch threads of its own in a handler. */
bool context_search_is_promising(uint64_t caught);

/* Whether it catches nearly all, as Go does, which preempts in a way of its own. */
bool context_search_catches_all(uint64_t caught);

/* Whether it has any handler but those of the C library. */
bool context_search_is_needed(uint64_t caught);
