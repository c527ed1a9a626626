#include "agent/reading/reader.h"

#include <linux/futex.h>

#include "agent/reading/arch_keys.h"
#include "agent/reading/private.h"

enum {
	/* So many copies by the kernel cost the target about as much as the pause for planting the
	 * hooks. */
	COPIES_BEFORE_HOOKS = 1 << 13,
	COPIES_PER_ASK = 1 << 8, /* what a copy by the daemon counts as */
	WORD = sizeof(uint64_t),
};

typedef uint64_t __attribute__((may_alias, aligned(1))) loose_word;

/* Once the daemon is dead, no hook marks anything. */
static bool daemon_is_dead(void)
{
	return __atomic_load_n(&agent_config.arena.header->owner, __ATOMIC_RELAXED) &
	       FUTEX_OWNER_DIED;
}

/* Only the kernel's word on a page can be trusted, since the daemon may see more than the thread.
 * That call is also forbidden wherever there is code whose own system calls have no hooks. */
static bool may_remember(void)
{
	return !agent_is_forbidden(FORBIDS_SIGPROCMASK);
}

static __attribute__((noinline)) void change_rights(struct page_memory *memory, uint32_t rights)
{
	for (unsigned i = 0; i < CHUNK_SETS; i++)
		memory->chunks[i][0].readable = memory->chunks[i][1].readable = 0;
	memory->rights = rights;
}

static bool is_blind(void)
{
	return __atomic_load_n(&agent_config.unmaps->is_blind, __ATOMIC_SEQ_CST);
}

void reader_begin(struct reader *reader, uint64_t sp)
{
	static const uint32_t never;

	reader->is_recalled = &never;
	reader->memory = agent_thread_memory(MEMORY_FOR_PAGES);
	reader->announced = NULL;
	reader->tag = unmaps_tag();
	reader->page = ALIGN_DOWN(sp - 1, MIN_PAGE_BYTES);
	if (unlikely(!agent_config.sees_unmaps || !may_remember() || daemon_is_dead() ||
	             is_blind()))
		return;
	size_t thread = (uintptr_t)reader->memory / SLOT_SIZE;
	uint32_t rights = agent_config.unmaps->survey.has_keys ? keys_rights() : 0;

	if (unlikely(rights != reader->memory->rights))
		change_rights(reader->memory, rights);
	reader->is_recalled = &agent_config.unmaps->is_blind;
	reader->announced = &agent_config.unmaps->readers[thread % READER_GROUPS].count;
	add_to(reader->announced, reader->tag, 1, 0);
}

void reader_end(struct reader *reader)
{
	if (likely(reader->announced))
		add_to(reader->announced, reader->tag, -1, 0);
}

/* The engine may be unable to plant the hooks, so it is asked ever more seldom. */
static __attribute__((noinline)) void count_copy(struct page_memory *memory)
{
	uint64_t copies =
	        ALIGN_UP(memory->copies + 1, agent_is_forbidden(FORBIDS_COPY) ? COPIES_PER_ASK : 1);

	memory->copies = copies;
	if (copies >= COPIES_BEFORE_HOOKS && !(copies & (copies - 1)) && may_remember())
		agent_ask_engine(ASK_WATCH_UNMAPS, 0, 0, 0);
}

static struct known_chunk *set_of(struct page_memory *memory, uint64_t page)
{
	return memory->chunks[page / CHUNK_BYTES % CHUNK_SETS];
}

static void remember(struct known_chunk *set, struct known_chunk fresh)
{
	struct known_chunk *known = set[1].key == fresh.key ? &set[1] : set;

	if (known->key != fresh.key)
		set[1] = set[0];
	else if (known->zone == fresh.zone)
		fresh.readable |= known->readable;
	*known = fresh;
}

static __attribute__((noinline)) bool check_unknown(struct reader *reader, struct known_chunk fresh,
                                                    uint64_t page)
{
	if (count_in(fresh.zone, reader->tag) || is_blind() || may_be_fickle(page / CHUNK_BYTES) ||
	    !may_remember() || !agent_can_read(page))
		return false;
	remember(set_of(reader->memory, page), fresh);
	return true;
}

static bool check(struct reader *reader, uint64_t page)
{
	uint64_t chunk = page / CHUNK_BYTES;
	const struct known_chunk *set = set_of(reader->memory, page);
	struct known_chunk fresh = {
	        chunk ^ reader->tag,
	        __atomic_load_n(&agent_config.unmaps->zones[chunk % UNMAP_ZONES], __ATOMIC_SEQ_CST),
	        UINT64_C(1) << page / MIN_PAGE_BYTES % CHUNK_PAGES};
	const struct known_chunk *known = likely(set[0].key == fresh.key) ? set : set + 1;

	return likely(known->key == fresh.key && known->zone == fresh.zone &&
	              (known->readable & fresh.readable) && !is_blind()) ||
	       check_unknown(reader, fresh, page);
}

/* False if the page may not be touched. It may still be readable. */
static bool enter_page(struct reader *reader, uint64_t page)
{
	if (unlikely(!reader->announced)) {
		count_copy(reader->memory);
		return false;
	}
	if (unlikely(!page || !check(reader, page)))
		return false;
	reader->page = page;
	return true;
}

/* The promise was recalled, or the daemon has taken a fault back, which is not to happen again. */
static __attribute__((noinline)) bool give_up(const struct reader *reader)
{
	if (reader->announced)
		go_blind();
	return false;
}

static bool copy_in_page(struct reader *reader, char *out, uint64_t addr, size_t size)
{
	size_t done = 0;

	for (; done + WORD <= size; done += WORD) {
		struct loaded loaded = machine_load_promised(addr + done, reader->is_recalled);

		if (unlikely(!loaded.succeeded))
			return give_up(reader);
		*(loose_word *)(out + done) = loaded.word;
	}
	if (done == size)
		return true;
	uint64_t from = MIN_OF(addr + done, reader->page + MIN_PAGE_BYTES - WORD);
	struct loaded last = machine_load_promised(from, reader->is_recalled);

	if (unlikely(!last.succeeded))
		return give_up(reader);
	for (last.word >>= 8 * (addr + done - from); done < size; last.word >>= 8)
		out[done++] = (char)last.word;
	return true;
}

bool reader_word_of_new_page(struct reader *reader, uint64_t addr, uint64_t *word)
{
	if (unlikely(!enter_page(reader, ALIGN_DOWN(addr, MIN_PAGE_BYTES))))
		return agent_copy_by_kernel(word, addr, sizeof(*word)) == COPY_DONE;
	return copy_in_page(reader, (char *)word, addr, sizeof(*word));
}

size_t reader_read(uint64_t sp, void *out, uint64_t addr, size_t size)
{
	size_t done = 0;

	for (size_t piece; done < size; done += piece) {
		uint64_t at = addr + done, page = ALIGN_DOWN(at, MIN_PAGE_BYTES);
		char *to = (char *)out + done;
		struct reader reader;

		piece = MIN_OF(size - done, MIN_PAGE_BYTES - at % MIN_PAGE_BYTES);
		reader_begin(&reader, sp);
		bool is_read = (page == reader.page || enter_page(&reader, page)) &&
		               copy_in_page(&reader, to, at, piece);

		reader_end(&reader);
		if (unlikely(!is_read) && !agent_copy_untouched(to, at, piece))
			break;
	}
	return done;
}

size_t agent_copy_often(uint64_t sp, void *out, uint64_t addr, size_t size)
{
	return reader_read(sp, out, addr, size);
}
