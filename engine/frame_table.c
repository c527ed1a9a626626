#include "engine/frame_table.h"

#include "agent/local.h"
#include "agent/site.h"
#include "base/mem.h"
#include "tracer/memory.h"

enum {
	PAGES_AT_ONCE = 16,
	WORD_BITS = 64,
};

/* In the cache, a site is its function with these bits. */
#define SITE_IS_KNOWN (UINT64_C(1) << 32)
#define SITE_IS_PYTHON (UINT64_C(1) << 33)

struct reader {
	const struct frame_table *table;
	pid_t tid;
	struct map *sites;
	live_call_vec *out;
	struct iovec pages[PAGES_AT_ONCE];
	size_t page_count;
};

static uint32_t function_of(struct reader *reader, const struct frame *frame)
{
	uint64_t known = (uintptr_t)map_get(reader->sites, frame->site);
	struct site site;

	if (!known && memory_peek(reader->tid, reader->table->agent + frame->site, &site,
	                          sizeof(site)) == sizeof(site)) {
		known = SITE_IS_KNOWN | (site.flags & SITE_PYTHON ? SITE_IS_PYTHON : 0) |
		        site.function;
		map_put(reader->sites, frame->site, (void *)(uintptr_t)known);
	}
	return known & SITE_IS_PYTHON ? frame->python.function : (uint32_t)known;
}

static void read_pages(struct reader *reader)
{
	struct frame frames[PAGES_AT_ONCE * FRAMES_PER_PAGE];
	size_t count = reader->page_count;
	bool has_all = memory_peek_pieces(reader->tid, reader->pages, count,
	                                  (struct iovec){frames, count * MIN_PAGE_BYTES});

	reader->page_count = 0;
	for (size_t i = 0; i < count * FRAMES_PER_PAGE; i++) {
		const struct frame *frame = &frames[i];

		if (!has_all && i % FRAMES_PER_PAGE == 0 &&
		    memory_peek(reader->tid, (uintptr_t)reader->pages[i / FRAMES_PER_PAGE].iov_base,
		                &frames[i], MIN_PAGE_BYTES) != MIN_PAGE_BYTES)
			return;
		if (!frame->return_address || frame->generation != reader->table->generation)
			continue;
		struct live_call call = {function_of(reader, frame), frame->tid,
		                         frame->started_ticks,
		                         frame->key & GOROUTINE_KEY ? frame->goroutine : 0};

		if (call.function && (call.goroutine || !(frame->key & GOROUTINE_KEY)))
			vec_push(reader->out, call);
	}
}

bool frame_table_read(const struct frame_table *table, pid_t tid, struct map *sites,
                      live_call_vec *out)
{
	struct reader reader = {.table = table, .tid = tid, .sites = sites, .out = out};
	size_t words = ALIGN_UP((size_t)table->page_count, WORD_BITS) / WORD_BITS;
	uint64_t *used = mem_resize(NULL, words, sizeof(*used));
	bool is_read = memory_peek(tid, table->used_pages, used, words * sizeof(*used)) ==
	               words * sizeof(*used);

	for (size_t word = 0; is_read && word < words; word++) {
		for (uint64_t bits = used[word]; bits; bits &= bits - 1) {
			size_t page = word * WORD_BITS + (size_t)__builtin_ctzll(bits);

			reader.pages[reader.page_count++] = (struct iovec){
			        (void *)(uintptr_t)(table->frames + page * MIN_PAGE_BYTES),
			        MIN_PAGE_BYTES};
			if (reader.page_count == PAGES_AT_ONCE)
				read_pages(&reader);
		}
	}
	if (reader.page_count)
		read_pages(&reader);
	free(used);
	return is_read;
}
