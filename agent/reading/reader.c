#include "agent/reading/reader.h"

#include <linux/futex.h>

#include "agent/reading/private.h"

enum {
	/* So many questions to the kernel cost the target about as much as the pause for planting
	 * the hooks. */
	CHECKS_BEFORE_HOOKS = 1 << 13,
	WORD = sizeof(uint64_t),
};

typedef uint64_t __attribute__((may_alias, aligned(1))) loose_word;

/* Once the daemon is dead, no hook marks anything. */
static bool daemon_is_dead(void)
{
	return __atomic_load_n(&agent_config.arena.header->owner, __ATOMIC_RELAXED) &
	       FUTEX_OWNER_DIED;
}

void reader_begin(struct reader *reader, uint64_t sp)
{
	*reader = (struct reader){.memory = agent_thread_memory(MEMORY_FOR_PAGES),
	                          .tag = unmaps_tag(),
	                          .page = ALIGN_DOWN(sp - 1, MIN_PAGE_BYTES)};
	if (unlikely(!agent_config.sees_unmaps || daemon_is_dead()))
		return;
	size_t thread = (uintptr_t)reader->memory / SLOT_SIZE;

	reader->announced = &agent_config.unmaps->readers[thread % READER_GROUPS].count;
	add_to(reader->announced, reader->tag, 1, 0);
}

void reader_end(struct reader *reader)
{
	if (likely(reader->announced))
		add_to(reader->announced, reader->tag, -1, 0);
}

/* The engine may be unable to plant the hooks, so it is asked ever more seldom. */
static bool is_time_to_ask(uint64_t checks)
{
	return checks >= CHECKS_BEFORE_HOOKS && !(checks & (checks - 1));
}

static __attribute__((noinline)) bool check_without_hooks(struct reader *reader, uint64_t page)
{
	reader->needs_daemon = is_time_to_ask(++reader->memory->checks);
	return !reader->needs_daemon && agent_can_read(page);
}

static __attribute__((noinline)) bool check_and_remember(struct known_chunk *set,
                                                         struct known_chunk fresh, uint64_t page)
{
	if (!agent_can_read(page))
		return false;
	struct known_chunk *known = set[1].key == fresh.key ? &set[1] : set;

	if (known->key != fresh.key)
		set[1] = set[0];
	else if (known->zone == fresh.zone)
		fresh.readable |= known->readable;
	*known = fresh;
	return true;
}

static bool check(struct reader *reader, uint64_t page)
{
	uint64_t chunk = page / CHUNK_BYTES;
	struct known_chunk *set = reader->memory->chunks[chunk % CHUNK_SETS];
	struct known_chunk fresh = {
	        chunk ^ reader->tag,
	        __atomic_load_n(&agent_config.unmaps->zones[chunk % UNMAP_ZONES], __ATOMIC_SEQ_CST),
	        UINT64_C(1) << page / MIN_PAGE_BYTES % CHUNK_PAGES};
	const struct known_chunk *known = likely(set[0].key == fresh.key) ? set : set + 1;

	if (likely(known->key == fresh.key && known->zone == fresh.zone &&
	           (known->readable & fresh.readable)))
		return true;
	reader->needs_daemon = count_in(fresh.zone, reader->tag);
	return !reader->needs_daemon && check_and_remember(set, fresh, page);
}

bool reader_enter_page(struct reader *reader, uint64_t page)
{
	if (!(likely(reader->announced) ? check(reader, page) : check_without_hooks(reader, page)))
		return false;
	reader->page = page;
	return true;
}

/* Memory can go without a hook's knowing, as when a mapped file is truncated. The daemon has then
 * taken a fault back, which is not to happen again. */
static __attribute__((noinline)) bool forget_page(struct reader *reader)
{
	struct known_chunk *set = reader->memory->chunks[reader->page / CHUNK_BYTES % CHUNK_SETS];

	set[0].readable = set[1].readable = 0;
	return false;
}

static bool copy_in_page(struct reader *reader, char *out, uint64_t addr, size_t size)
{
	size_t done = 0;

	for (; done + WORD <= size; done += WORD) {
		struct loaded loaded = machine_load(addr + done);

		if (unlikely(!loaded.succeeded))
			return forget_page(reader);
		*(loose_word *)(out + done) = loaded.word;
	}
	if (done == size)
		return true;
	uint64_t from = MIN_OF(addr + done, reader->page + MIN_PAGE_BYTES - WORD);
	struct loaded last = machine_load(from);

	if (unlikely(!last.succeeded))
		return forget_page(reader);
	for (last.word >>= 8 * (addr + done - from); done < size; last.word >>= 8)
		out[done++] = (char)last.word;
	return true;
}

bool reader_copy(struct reader *reader, void *out, uint64_t addr, size_t size)
{
	for (size_t done = 0, piece; done < size; done += piece) {
		uint64_t at = addr + done, page = ALIGN_DOWN(at, MIN_PAGE_BYTES);

		piece = MIN_OF(size - done, MIN_PAGE_BYTES - at % MIN_PAGE_BYTES);
		if ((page != reader->page && !reader_enter_page(reader, page)) ||
		    !copy_in_page(reader, (char *)out + done, at, piece))
			return false;
	}
	return true;
}

bool reader_copy_slowly(const struct hit *hit, void *out, uint64_t addr, size_t size)
{
	const struct page_memory *memory = agent_thread_memory(MEMORY_FOR_PAGES);

	if (!agent_config.sees_unmaps && is_time_to_ask(memory->checks))
		agent_ask_instance(hit, INSTANCE_ENGINE, ASK_WATCH_UNMAPS, (uint64_t[4]){0});
	for (size_t done = 0, piece; done < size; done += piece) {
		piece = MIN_OF(size - done, (size_t)MIN_PAGE_BYTES);
		if (!agent_ask_instance(hit, INSTANCE_ENGINE, ASK_COPY,
		                        (uint64_t[4]){(uintptr_t)out + done, addr + done, piece}))
			return false;
	}
	return true;
}
