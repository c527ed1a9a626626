/* Turns the accounts of the kernel's memory into a report. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "analyses/heap/kernel/private.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/text.h"

enum {
	UNSEEN_BYTES_LEAST = 32 << 20 /* free memory moves by that much on a machine at rest */
};

_Static_assert((int)KERNEL_HEAP_TIME_SHIFT == (int)HEAP_TIME_SHIFT, "the ages are read alike");

static struct map read_ages(const struct kernel_heap *heap)
{
	uint64_t now_ns = kernel_heap_now_ns(heap);
	struct map ages = {0};

	for (size_t i = 0; i < heap->settings.bucket_count; i++) {
		for (size_t place = 0; place < KERNEL_BUCKET_BLOCKS; place++) {
			if (!heap->buckets[i].addresses[place])
				continue;
			struct kernel_heap_block block = heap->buckets[i].blocks[place];

			heap_add_age(&ages,
			             &(struct heap_block){block.size, block.tally, block.born},
			             heap_weight_of(block.size, heap->settings.sample_bytes).bytes,
			             now_ns);
		}
	}
	return ages;
}

/* kmalloc's caches are named as the kernel names them. NULL for pages. */
static char *name_cache(const struct kernel_heap_tables *tables, uint32_t slot)
{
	uint64_t key = tables->cache_keys[slot];

	if (key == KERNEL_CACHE_OF_PAGES)
		return NULL;
	if ((int64_t)key < 0)
		return mem_strndup(tables->cache_names[slot], KERNEL_CACHE_NAME_SIZE);
	if (!key)
		return mem_strdup("[unknown]");
	return key < 1024 ? mem_printf("kmalloc-%" PRIu64, key)
	                  : mem_printf("kmalloc-%" PRIu64 "k", key / 1024);
}

static bool is_allocator(const char *name)
{
	static const char *const starts[] = {
	        "kmalloc",
	        "kmem_cache_alloc",
	        "kvmalloc",
	        "krealloc",
	        "do_kmalloc",
	        "alloc_pages",
	        "folio_alloc",
	        "vma_alloc_folio",
	        "get_free_pages",
	        "get_zeroed_page",
	        "alloc_frozen_",
	        "vmalloc",
	        "vzalloc",
	        "kmemdup",
	        "kstrdup",
	        "filemap_alloc_folio",
	        NULL,
	};

	name += strspn(name, "_");
	return starts_with_any(name, starts);
}

static report_stack name_stack(void *context, uint32_t id)
{
	report_stack stack = kernel_stacks_name(context, id, true);
	size_t inner = 0;

	while (inner + 1 < stack.count && is_allocator(stack.items[inner].name))
		inner++;
	report_stack_drop_inner(&stack, inner);
	return stack;
}

static void add_sites(struct kernel_heap *heap, bool brief, struct report_heap *figures)
{
	const struct kernel_heap_tables *tables = heap->tables;
	int64_t peak_bytes = LOAD(tables->peak_bytes);
	struct map ages = read_ages(heap);
	struct heap_groups groups = {0};

	for (uint32_t slot = 0; slot < KERNEL_HEAP_TALLIES; slot++) {
		const struct kernel_heap_tally from = tables->tallies[slot];
		const union kernel_heap_key key = {tables->tally_keys[slot]};
		const union heap_tally_key sized = {.size_class = key.size_class,
		                                    .is_used = key.is_used};

		if (!from.allocations)
			continue;
		struct report_heap_site *site = heap_group(&groups, key.stack, key.cache);
		const struct heap_tally tally = {.key = {.wide = sized.wide, .narrow = key.tid},
		                                 .allocations = from.allocations,
		                                 .bytes = from.bytes,
		                                 .live_allocations = from.live_allocations,
		                                 .live_bytes = from.live_bytes,
		                                 .at_peak = from.at_peak,
		                                 .for_peak_of = from.for_peak_of};

		site->cache = site->cache ?: name_cache(tables, key.cache);
		site->source = site->cache ? HEAP_SITE_SLAB : HEAP_SITE_PAGES;
		heap_add_tally(site, &tally, peak_bytes, map_get(&ages, slot));
	}
	figures->sample_bytes = heap->settings.sample_bytes;
	figures->total.peak_bytes = (uint64_t)MAX_OF(peak_bytes, 0);
	figures->peak_ns =
	        MIN_OF(count_subtract(tables->peak_ns, heap->start_ns), kernel_heap_now_ns(heap));
	heap_name_groups(&groups, brief, name_stack, heap->recorder.stacks, figures);
	heap_free_ages(&ages);
}

static const char *direction(int64_t change)
{
	return change < 0 ? "shrank" : "grew";
}

/* Only a trace of the whole system can be set against the machine's own count. */
static void compare_with_machine(const struct kernel_heap *heap, struct report *report)
{
	const struct report_heap *figures = report_heap(report);
	int64_t used = heap->last.used_bytes - heap->first.used_bytes;
	int64_t slab = heap->last.slab_bytes - heap->first.slab_bytes;
	double unseen = (double)used - (double)figures->total.live_bytes;

	if (!host_is_system(heap->host))
		return;
	if (heap->stop_ns)
		report_add_string(&report->notes,
		                  "By /proc/meminfo, the memory in use %s by %s, and the caches of "
		                  "objects %s by %s.",
		                  direction(used), text_bytes((uint64_t)llabs(used)).text,
		                  direction(slab), text_bytes((uint64_t)llabs(slab)).text);
	if (unseen >
	    MAX_OF(UNSEEN_BYTES_LEAST + 3 * sqrt(heap_variance(figures, &figures->total)),
	           (double)used / 4) +
	            (double)count_subtract(figures->total.peak_bytes, figures->total.live_bytes))
		report_add_string(&report->warnings,
		                  "the machine's memory in use grew by %s more than sonde saw "
		                  "allocated, so a leak cannot be ruled out",
		                  text_bytes((uint64_t)unseen).text);
}

void kernel_heap_report(struct kernel_heap *heap, bool brief, struct report *report)
{
	struct report_heap *figures = report_heap(report);

	heap_growth_copy(&heap->growth, &figures->growth);
	vec_push(&figures->growth, kernel_heap_point(heap));
	add_sites(heap, brief, figures);
	report_add_loss(report, "blocks with no room to count as live; give a larger --sample",
	                heap->tables->lost[KERNEL_LOST_BLOCKS]);
	report_add_loss(report, "stacks with no room; the totals hold",
	                heap->tables->lost[KERNEL_LOST_SITES]);
	if (host_is_system(heap->host))
		report_add_loss(report,
		                "allocations in interrupts that came while another was recorded",
		                heap->missed);
	compare_with_machine(heap, report);
	recorder_finish_report(&heap->recorder, report);
}
