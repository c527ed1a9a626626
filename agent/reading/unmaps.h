/* What a process's threads tell each other, so that none reads a page that another is taking away.
 * It is in the agent's private memory. Freestanding.
 *
 * Addresses fall into chunks, and chunks into a few zones. A hook before each system call that may
 * unmap or protect memory marks the zones in question, and waits for the reads that are under way.
 * A hook after the call takes the marks off. So a page that was readable while its zone had no mark
 * still is, for as long as the zone's word has not changed.
 *
 * Each word has the config's tag in its high bits, and counts as 0 if it has another. So a forked
 * child ignores the marks and reads of its parent's other threads. */
#pragma once
#include <stdint.h>

#include "base/abi.h"

enum {
	CHUNK_PAGES = 64,
	UNMAP_ZONES = 64,
	READER_GROUPS = 64,
};

struct unmaps {
	uint64_t zones[UNMAP_ZONES]; /* the marks, and above them a count of all changes */
	struct {
		_Alignas(64) uint64_t count;
	} readers[READER_GROUPS];
};
