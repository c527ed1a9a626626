/* Reads the target's memory with no system call, and with no fault.
 *
 * A thread asks the kernel once whether a page can be read, and remembers the answer for as long as
 * agent/reading/unmaps.h allows. That takes hooks around some of the target's system calls, which
 * the engine plants once a thread has asked the kernel often. Until then it asks at each read.
 * A thread that may not ask the kernel asks the daemon. */
#pragma once
#include "agent/private.h"

struct known_chunk {
	uint64_t key;      /* the chunk's number, with the tag */
	uint64_t zone;     /* its zone's word, when the pages were found readable */
	uint64_t readable; /* a bit for each page */
};

/* One run of reads. An unmapping thread waits for its end, so it must be brief, and must not ask
 * the daemon. */
struct reader {
	struct page_memory *memory;
	uint64_t *announced; /* NULL while pages may not be remembered */
	uint64_t tag;
	uint64_t page; /* the start of one that can be read */

	/* A read has failed, but only so that the caller turns to the daemon. */
	bool needs_daemon;
	uint64_t missed_page;      /* one to remember if the daemon can read it, or 0 */
	struct known_chunk missed; /* and how */
};

#pragma GCC visibility push(hidden)

void reader_begin(struct reader *reader, uint64_t sp); /* with the target's stack pointer */
void reader_end(struct reader *reader);

bool reader_enter_page(struct reader *reader, uint64_t page); /* for reader_word */

/* After the end of a run that needs the daemon, so that a later one may not. */
void reader_learn(const struct reader *reader);

/* Makes its own runs, and turns to the daemon by itself. Returns how many bytes it could read. */
size_t reader_read(uint64_t sp, void *out, uint64_t addr, size_t size);

#pragma GCC visibility pop

/* It fails if the word is not aligned. */
static inline bool reader_word(struct reader *reader, uint64_t addr, uint64_t *word)
{
	uint64_t page = ALIGN_DOWN(addr, MIN_PAGE_BYTES);

	if (unlikely(addr % sizeof(*word)) ||
	    (unlikely(page != reader->page) && !reader_enter_page(reader, page)))
		return false;
	struct loaded loaded = machine_load(addr);

	*word = loaded.word;
	return loaded.succeeded;
}
