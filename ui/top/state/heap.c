#include "ui/top/state/heap.h"

#include <math.h>

#include "base/mem.h"

/* It is never 0. */
static uint64_t key_of(const struct report_heap_site *site)
{
	return report_stack_hash(&site->stack, site->source) | 1;
}

static void free_readings(struct map *all)
{
	map_foreach (entry, all)
		vec_free(&((struct readings *)entry->value)->recent);
	map_free_with_values(all);
}

void heap_rows_read(struct heap_rows *rows, const struct report *report)
{
	const struct report_heap *heap = report_heap(report);
	uint64_t now_ns = report->run.duration_ns;
	struct map kept = {0};

	vec_foreach (site, &heap->sites) {
		uint64_t key = key_of(site);
		struct readings *readings = map_remove(&rows->readings, key) ?: map_get(&kept, key);

		if (!readings) {
			readings = mem_zalloc(sizeof(*readings));
			if (rows->read_ns)
				readings_add(readings, (struct reading){.time_ns = rows->read_ns});
		}
		readings_add(readings, (struct reading){now_ns, {site->usage.live_bytes}});
		map_put(&kept, key, readings);
	}
	free_readings(&rows->readings);
	rows->readings = kept;
	rows->read_ns = heap->growth.count && heap->sites.count < WATCH_SITES_SENT ? now_ns : 0;
}

void heap_rows_list(struct heap_rows *rows, const struct report *report, enum window window,
                    bool keep_order)
{
	sheet_rows list = {0};

	vec_foreach (site, &report_heap(report)->sites) {
		const struct readings *readings = map_get(&rows->readings, key_of(site));
		const struct report_heap_usage *usage = &site->usage;

		vec_push(&list,
		         (struct sheet_row){
		                 .key = key_of(site),
		                 .name = site->source ? mem_printf("%s (%s)", heap_site_name(site),
		                                                   heap_source_names[site->source])
		                                      : mem_strdup(heap_site_name(site)),
		                 .values = {[SITE_LIVE] = (double)usage->live_bytes,
		                            [SITE_GROWTH] =
		                                    readings ? readings_rate(readings, window, 0)
		                                             : NAN,
		                            [SITE_BLOCKS] = (double)usage->live_allocations,
		                            [SITE_ALLOCATED] = (double)usage->bytes},
		                 .subject = site});
	}
	sheet_fill(&rows->sheet, list, keep_order);
}

const struct report_heap_site *heap_rows_find(const struct heap_rows *rows, uint64_t key)
{
	vec_foreach (row, &rows->sheet.rows)
		if (row->key == key)
			return row->subject;
	return NULL;
}

void heap_rows_free(struct heap_rows *rows)
{
	sheet_free(&rows->sheet);
	free_readings(&rows->readings);
}
