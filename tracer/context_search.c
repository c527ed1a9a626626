#include "tracer/context_search.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "tracer/proc/maps.h"
#include "tracer/proc/pages.h"
#include "tracer/proc/status.h"
#include "tracer/signal_frames.h"
#include "tracer/stops.h"

enum {
	PAGES_READ = 64,     /* at once: few enough to stay in the cache for the search */
	PAGES_LISTED = 4096, /* at once, from /proc/PID/pagemap */
	FRAME_PAGES = 4,     /* one more than the largest signal frame can reach below sp */
	FIRST_FREE_SIGNAL = 34,
	NEARLY_ALL_SIGNALS = 48,
};

#define LARGEST_MAPPING (UINT64_C(64) << 30) /* a larger one is a sanitizer's, and nearly empty */

struct searcher {
	const struct context_search *search;
	address_vec *out;
	pid_t tid;
	int pagemap;
	bool has_skipped;
	uint64_t bytes_left;
	uint64_t *words; /* PAGES_READ pages, and one more */
	uint64_t pages[PAGES_LISTED + 1];
	uint8_t *is_found;   /* a bit for each watched address */
	uint64_t *first_bit; /* of each watched stretch */
};

static bool is_worth_reading(struct searcher *searcher, uint64_t page)
{
	searcher->has_skipped |= (page & PAGE_SWAPPED) && !searcher->search->reads_swap;
	return !(page & PAGE_OF_FILE) &&
	       (page & (PAGE_PRESENT | (searcher->search->reads_swap ? PAGE_SWAPPED : 0)));
}

static void prepare_bits(struct searcher *searcher)
{
	const code_stretch_vec *watched = &searcher->search->watched;
	uint64_t bits = 0;

	searcher->first_bit = mem_array(watched->count + 1, sizeof(*searcher->first_bit));
	for (size_t i = 0; i < watched->count; i++) {
		searcher->first_bit[i] = bits;
		bits += watched->items[i].end - watched->items[i].start;
	}
	searcher->is_found = mem_zalloc(bits / 8 + 1);
}

/* Pointers come in runs to the same region, so the last gap between stretches is remembered. */
static void find_lone_pcs(const struct searcher *searcher, uint64_t addr, size_t count)
{
	const code_stretch_vec *watched = &searcher->search->watched;
	uint64_t first = watched->items[0].start, span = vec_last(watched)->end - first;
	uint64_t gap = 0, gap_size = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t word = searcher->words[i];

		if (word - first >= span || word - gap < gap_size)
			continue;
		const struct code_stretch *stretch = vec_floor(watched, start, word);

		if (word >= stretch->end) {
			gap = stretch->end;
			gap_size = stretch[1].start - gap;
			continue;
		}
		uint64_t bit =
		        searcher->first_bit[stretch - watched->items] + word - stretch->start;

		if (!(searcher->is_found[bit / 8] >> bit % 8 & 1) &&
		    signal_frames_may_be_lone_pc(searcher->words, count, i, addr)) {
			searcher->is_found[bit / 8] |= 1U << bit % 8;
			vec_push(searcher->search->lone_pcs, word);
		}
	}
}

/* The faster way to read would make the kernel copy each page that a forked process still shares.
 */
static bool read_pages(const struct searcher *searcher, const uint64_t *pages, uint64_t addr,
                       size_t size)
{
	const struct memory *memory = searcher->search->memory;
	uint64_t common = PAGE_EXCLUSIVE;

	for (size_t i = 0; i * page_size() < size; i++)
		common &= pages[i];
	return (common &&
	        memory_read_as(memory, searcher->tid, addr, searcher->words, size) == size) ||
	       memory_read(memory, addr, searcher->words, size);
}

/* A context may continue into the next page. */
static void search_pages(struct searcher *searcher, const uint64_t *pages, uint64_t addr,
                         size_t count, bool has_next)
{
	const struct context_search *search = searcher->search;
	size_t size = count * page_size() + (has_next ? SIGNAL_FRAMES_MARK_BYTES : 0);

	if (read_pages(searcher, pages, addr, size)) {
		signal_frames_search(searcher->words, size, addr, searcher->out);
		if (search->watched.count)
			find_lone_pcs(searcher, addr, size / sizeof(*searcher->words));
	}
	searcher->bytes_left -= MIN_OF(size, searcher->bytes_left);
	if (search->go_on && !search->go_on(search->context))
		searcher->bytes_left = 0;
}

static void search_stretch(struct searcher *searcher, uint64_t start, uint64_t mapping_end)
{
	size_t known = MIN_OF((mapping_end - start) / page_size(), (uint64_t)PAGES_LISTED + 1);
	size_t size = known * sizeof(*searcher->pages), last = MIN_OF(known, (size_t)PAGES_LISTED);

	if (pread(searcher->pagemap, searcher->pages, size,
	          (off_t)(start / page_size() * sizeof(*searcher->pages))) != (ssize_t)size)
		return;
	searcher->bytes_left -= MIN_OF(size, searcher->bytes_left);
	for (size_t first = 0, end; first < last && searcher->bytes_left;
	     first = end + (end == first)) {
		for (end = first; end < last && end - first < PAGES_READ &&
		                  is_worth_reading(searcher, searcher->pages[end]);)
			end++;
		if (end > first)
			search_pages(searcher, &searcher->pages[first], start + first * page_size(),
			             end - first,
			             end < known &&
			                     is_worth_reading(searcher, searcher->pages[end]));
	}
}

static bool may_hold_stacks(const struct context_search *search, const struct mapping *mapping)
{
	return mapping->writable && !mapping->shared &&
	       mapping->end - mapping->start <= LARGEST_MAPPING &&
	       mapping->start - search->skip_start >= search->skip_size &&
	       (!starts_with(mapping->path, "/dev/") || !strcmp(mapping->path, "/dev/zero"));
}

static int compare_sizes(const void *left, const void *right)
{
	const struct mapping *a = left, *b = right;

	return COMPARE(a->end - a->start, b->end - b->start);
}

bool context_search_all(const struct context_search *search, address_vec *out)
{
	struct searcher *searcher = mem_zalloc(sizeof(*searcher));
	pid_t tid = status_live_thread(search->pid);
	struct maps maps = {0};

	searcher->search = search;
	searcher->out = out;
	searcher->tid = tid;
	searcher->words = mem_array(PAGES_READ + 1, page_size());
	searcher->pagemap = proc_open(proc_path(tid, "pagemap"), O_RDONLY);
	searcher->bytes_left = search->most_bytes;
	prepare_bits(searcher);
	maps_read(tid, &maps, NULL);
	vec_sort(&maps.list, compare_sizes);
	vec_foreach (mapping, &maps.list)
		for (uint64_t addr = mapping->start; addr < mapping->end && searcher->bytes_left &&
		                                     may_hold_stacks(search, mapping);
		     addr += (uint64_t)PAGES_LISTED * page_size())
			search_stretch(searcher, addr, mapping->end);
	bool is_whole = searcher->pagemap >= 0 && searcher->bytes_left && !searcher->has_skipped;

	if (searcher->pagemap >= 0)
		close(searcher->pagemap);
	maps_free(&maps);
	free(searcher->is_found);
	free(searcher->first_bit);
	free(searcher->words);
	free(searcher);
	return is_whole;
}

void context_search_below(const struct memory *memory, uint64_t page, address_vec *out)
{
	uint64_t words[FRAME_PAGES * MIN_PAGE_BYTES / sizeof(uint64_t)];

	/* The stack may not reach that far down, so try ever smaller sizes. */
	for (size_t size = sizeof(words); size; size -= MIN_PAGE_BYTES) {
		uint64_t start = page + MIN_PAGE_BYTES - size;

		if (memory_read(memory, start, words, size)) {
			signal_frames_search(words, size, start, out);
			return;
		}
	}
}

static uint64_t free_signals(void)
{
	return UINT64_MAX << (FIRST_FREE_SIGNAL - 1);
}

bool context_search_catches_all(uint64_t caught)
{
	return __builtin_popcountll(caught) >= NEARLY_ALL_SIGNALS;
}

bool context_search_is_needed(uint64_t caught)
{
	return caught & (free_signals() | (SIGNAL_BIT(SIGSYS) * 2 - 1));
}
