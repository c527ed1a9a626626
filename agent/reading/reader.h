/* Reads the target's memory with no system call, and with no fault.
 *
 * A thread touches a page only while agent/reading/unmaps.h promises that it stays. It asks the
 * kernel once whether that page can be read, and remembers the answer. That takes hooks around some
 * of the target's system calls, which the engine plants once a thread has read often. Every other
 * page is copied by the kernel, or by the daemon if the thread may not make that call. */
#pragma once
#include "agent/private.h"

struct known_chunk {
	uint64_t key;      /* the chunk's number, with the tag */
	uint64_t zone;     /* its zone's word, when the pages were found readable */
	uint64_t readable; /* a bit for each page */
};

/* One run of reads. An unmapping thread waits for its end, so it must be brief, and must not ask
 * the daemon once it is announced. */
struct reader {
	struct page_memory *memory;
	uint64_t *announced;         /* NULL while pages may not be remembered */
	const uint32_t *is_recalled; /* see agent/reading/unmaps.h */
	uint64_t tag;
	uint64_t page; /* the start of one that may be touched */
};

#pragma GCC visibility push(hidden)

void reader_begin(struct reader *reader, uint64_t sp); /* with the target's stack pointer */
void reader_end(struct reader *reader);

bool reader_word_of_new_page(struct reader *reader, uint64_t addr, uint64_t *word);

/* Makes its own runs, and turns to the daemon by itself. Returns how many bytes it could read. */
size_t reader_read(uint64_t sp, void *out, uint64_t addr, size_t size);

#pragma GCC visibility pop

/* It also fails if the word is not aligned, or if only the daemon could read it. */
static inline bool reader_word(struct reader *reader, uint64_t addr, uint64_t *word)
{
	if (unlikely(addr % sizeof(*word)))
		return false;
	if (unlikely(ALIGN_DOWN(addr, MIN_PAGE_BYTES) != reader->page))
		return reader_word_of_new_page(reader, addr, word);
	struct loaded loaded = machine_load_promised(addr, reader->is_recalled);

	*word = loaded.word;
	return loaded.succeeded;
}
