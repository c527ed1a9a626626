/* The tables that only a report on the kernel's memory has: by cache, and by process. */
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/heap.h"
#include "report/text/page.h"
#include "report/text/table.h"

struct share {
	const char *name; /* the dict's */
	uint64_t allocations, bytes, live_bytes;
};

struct shares {
	VEC(struct share) rows;
	struct dict names;
};

static void add_share(struct shares *shares, const char *name,
                      const struct report_heap_usage *usage)
{
	const struct dict_entry *entry = dict_add(&shares->names, dict_text(name, 0));

	if (entry->index >= shares->rows.count)
		vec_push(&shares->rows, (struct share){.name = entry->bytes});
	struct share *row = &shares->rows.items[entry->index];

	row->allocations = count_add(row->allocations, usage->allocations);
	row->bytes = count_add(row->bytes, usage->bytes);
	row->live_bytes = count_add(row->live_bytes, usage->live_bytes);
}

static int most_live_first(const void *left, const void *right)
{
	const struct share *a = left, *b = right;

	return COMPARE(b->live_bytes, a->live_bytes)
	               ?: COMPARE(b->bytes, a->bytes) ?: report_compare_text(a->name, b->name);
}

/* Frees the shares. */
static void print_shares(const struct page *page, const char *title, struct shares *shares)
{
	const struct table_column columns[] = {{"LIVE", TABLE_NUMBER, 0},
	                                       {"BYTES", TABLE_NUMBER, 0},
	                                       {"BLOCKS", TABLE_NUMBER, 0},
	                                       {title, TABLE_NAME, 0}};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t shown = MIN_OF(shares->rows.count, page_limit(page, 8, 40));

	vec_sort(&shares->rows, most_live_first);
	for (size_t i = 0; shares->rows.items && i < shown; i++) {
		const struct share *row = &shares->rows.items[i];

		table_add(&table, text_bytes(row->live_bytes).text);
		table_add(&table, text_bytes(row->bytes).text);
		table_add(&table, text_count(row->allocations).text);
		table_add(&table, row->name);
	}
	if (shown)
		page_gap(page);
	table_finish(&table, page->columns, page->out);
	page_more(page, shares->rows.count - shown, "with less live");
	vec_free(&shares->rows);
	dict_free(&shares->names);
}

/* A process has the name of its first thread, if the report mentions that one. */
static char *name_process(const struct map *threads, int tid)
{
	const struct report_thread *thread = map_get(threads, (uint64_t)tid);
	const struct report_thread *first = thread ? map_get(threads, (uint64_t)thread->pid) : NULL;

	if (!thread)
		return tid ? mem_printf("thread %d", tid) : mem_strdup("[others]");
	return mem_printf("%s (pid %d)", (first ?: thread)->name ?: "?", thread->pid);
}

void page_heap_of_kernel(const struct page *page, const struct report *report)
{
	struct shares caches = {0}, processes = {0};
	struct map threads = {0};

	vec_foreach (thread, &report->threads)
		map_put(&threads, (uint64_t)thread->tid, thread);
	vec_foreach (site, &report_heap(report)->sites) {
		if (!heap_site_is_kernels(site))
			continue;
		add_share(&caches, heap_site_origin(site), &site->usage);
		vec_foreach (thread, &site->threads) {
			char *name = name_process(&threads, thread->tid);

			add_share(&processes, name, &thread->usage);
			free(name);
		}
	}
	print_shares(page, "CACHE", &caches);
	print_shares(page, "PROCESS", &processes);
	map_free(&threads);
}
