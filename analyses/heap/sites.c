/* Sums the shared tallies up into the sites of a report. */
#include "analyses/heap/private.h"
#include "base/mem.h"
#include "stats/heap/blocks.h"
#include "stats/heap/mappings.h"

enum {
	BUCKETS_PER_AGE = 4 /* ages are coarser than durations, since every site has them */
};

/* ---- Ages ---- */

void heap_add_age(struct map *ages, const struct heap_block *block, uint64_t bytes, uint64_t now_ns)
{
	uint32_t age = (uint32_t)(now_ns >> HEAP_TIME_SHIFT) - block->born;
	uint64_t age_ns = (uint64_t)age << HEAP_TIME_SHIFT;
	/* A block may have been born since now_ns was read. */
	unsigned bucket = age_ns > now_ns ? 0 : bucket_of(age_ns);

	if (!bytes || block->tally >= HEAP_TALLY_LIMIT)
		return;
	histogram_add_bucket(map_obtain(ages, block->tally, sizeof(struct histogram)),
	                     bucket ? ALIGN_DOWN(bucket, BUCKETS_PER_AGE) + 1 : 0,
	                     MIN_OF(bytes, INT64_MAX));
}

void heap_free_ages(struct map *ages)
{
	map_foreach (entry, ages)
		histogram_free(entry->value);
	map_free_with_values(ages);
}

static struct map read_ages(struct heap *heap)
{
	const struct heap_accounts *accounts = &heap->accounts;
	const struct heap_tables *tables = accounts->tables;
	uint64_t now_ns = heap_now_ns(heap);
	struct map ages = {0};

	pthread_mutex_lock(&heap->mutex);
	uint32_t space_count = heap->space_count;

	map_foreach (entry, &heap->ended_ages)
		histogram_merge(map_obtain(&ages, entry->key, sizeof(struct histogram)),
		                entry->value);
	pthread_mutex_unlock(&heap->mutex);
	for (size_t place = 0, end = heap_places_end(accounts); place < end; place++) {
		uint32_t space = heap_key_space(LOAD(tables->block_keys[place]));

		if (!space || space > space_count)
			continue;
		struct heap_block block = *heap_block_at(accounts, place);

		heap_add_age(&ages, &block,
		             heap_weight_of(block.size, accounts->sample_bytes).bytes, now_ns);
	}
	for (uint32_t i = 0, end = heap_mappings_end(tables); i < end; i++) {
		uint64_t bytes = heap_pages_bytes(heap_range_pages(LOAD(tables->mapped_ranges[i])));
		struct heap_mapping mapping = tables->mappings[i];

		heap_add_age(&ages, &(struct heap_block){bytes, mapping.tally, mapping.born}, bytes,
		             now_ns);
	}
	return ages;
}

/* ---- Tallies ---- */

static uint64_t at_least_zero(int64_t amount)
{
	return amount > 0 ? (uint64_t)amount : 0;
}

static uint64_t whole(uint64_t allocations)
{
	return allocations / HEAP_ONE + (allocations % HEAP_ONE >= HEAP_ONE / 2);
}

/* False for an entry that is not in use, and for most that the target has overwritten. */
static bool is_well_formed(union heap_tally_key key)
{
	return key.is_used == 1 && key.stack < STACK_NODE_LIMIT && key.source < HEAP_SOURCES &&
	       key.size_class < 62;
}

void heap_add_tally(struct report_heap_site *site, const struct heap_tally *tally,
                    int64_t peak_bytes, const struct histogram *ages)
{
	union heap_tally_key key = {.wide = tally->key.wide};
	struct report_heap_size size = {
	        .lo_bytes = key.size_class ? UINT64_C(1) << key.size_class % 62 : 0,
	        .allocations = whole(tally->allocations),
	        .bytes = MIN_OF(tally->bytes, INT64_MAX)};
	struct report_heap_usage usage = {.allocations = size.allocations,
	                                  .bytes = size.bytes,
	                                  .live_allocations =
	                                          whole(at_least_zero(tally->live_allocations)),
	                                  .live_bytes = at_least_zero(tally->live_bytes),
	                                  .sizes = {&size, is_well_formed(key), 0}};

	if (!heap_site_is_mapped(site))
		usage.peak_bytes = at_least_zero(heap_tally_at_peak(tally, peak_bytes));
	if (ages && usage.live_bytes)
		usage.ages = *ages;
	heap_site_add(site, (int)(tally->key.narrow & INT32_MAX), &usage);
}

struct report_heap_site *heap_group(struct heap_groups *groups, uint32_t stack, uint32_t tag)
{
	uint64_t key = (uint64_t)tag << 32 | stack;
	size_t number = (uintptr_t)map_get(&groups->numbers, key);

	if (!number) {
		vec_push(&groups->list, (struct heap_group){.stack = stack, .is_named = true});
		number = groups->list.count;
		map_put(&groups->numbers, key, (void *)(uintptr_t)number);
	}
	return &groups->list.items[number - 1].site;
}

static struct heap_groups read_groups(struct heap *heap, struct report_heap *figures)
{
	static const enum heap_site_source sources[HEAP_SOURCES] = {HEAP_SITE_ALLOCATOR,
	                                                            HEAP_SITE_MMAP, HEAP_SITE_BRK};
	const struct heap_tables *tables = heap->accounts.tables;
	struct map ages = read_ages(heap);
	int64_t peak_bytes = LOAD(tables->peak_bytes);
	uint64_t peak_ns = LOAD(tables->peak_ns), now_ns = heap_now_ns(heap);
	struct heap_groups groups = {0};

	for (uint32_t i = 0, end = shared_table_end(tables->tallies); i < end; i++) {
		struct heap_tally tally = tables->tallies.entries[i];
		union heap_tally_key key = {.wide = tally.key.wide};
		enum heap_site_source source = sources[key.source % HEAP_SOURCES];

		if (!tally.allocations || (i && !is_well_formed(key)))
			continue;
		struct report_heap_site *site = heap_group(&groups, key.stack, source);

		site->source = source;
		heap_add_tally(site, &tally, peak_bytes, map_get(&ages, i));
		figures->ended_bytes =
		        count_add(figures->ended_bytes, at_least_zero(tally.ended_bytes));
	}
	figures->total.peak_bytes = at_least_zero(peak_bytes);
	figures->peak_ns = count_subtract(MIN_OF(peak_ns, now_ns), heap->armed_ns);
	heap_free_ages(&ages);
	return groups;
}

static int most_live_first(const void *left, const void *right)
{
	return COMPARE(((const struct heap_group *)right)->site.usage.live_bytes,
	               ((const struct heap_group *)left)->site.usage.live_bytes);
}

static int most_bytes_first(const void *left, const void *right)
{
	return COMPARE(((const struct heap_group *)right)->site.usage.bytes,
	               ((const struct heap_group *)left)->site.usage.bytes);
}

static void name_only_largest(heap_group_vec *groups)
{
	vec_sort(groups, most_live_first);
	for (size_t i = HEAP_BRIEF_SITES; i < groups->count; i++)
		groups->items[i].is_named = false;
	vec_sort(groups, most_bytes_first);
	for (size_t i = 0; i < groups->count && i < HEAP_BRIEF_SITES; i++)
		groups->items[i].is_named = true;
}

void heap_name_groups(struct heap_groups *groups, bool brief, heap_stack_namer *name, void *context,
                      struct report_heap *figures)
{
	struct map rows = {0};

	if (brief)
		name_only_largest(&groups->list);
	vec_foreach (group, &groups->list) {
		if (group->is_named)
			group->site.stack = name(context, group->stack);
		if (!group->site.stack.count)
			report_stack_push(&group->site.stack,
			                  group->is_named ? "[unknown]" : "[other sites]", NULL);
		heap_sites_add(figures, &rows, group->site);
	}
	heap_sum_sites(figures);
	map_free(&rows);
	map_free(&groups->numbers);
	vec_free(&groups->list);
}

void heap_report_sites(struct heap *heap, bool brief, heap_stack_namer *name, void *context,
                       struct report_heap *figures)
{
	struct heap_groups groups = read_groups(heap, figures);

	figures->sample_bytes = heap->accounts.sample_bytes;
	heap_name_groups(&groups, brief, name, context, figures);
}
