/* The text of `sonde heap`: what grew, who allocates most, the peak and the sizes. */
#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/heap.h"
#include "report/text/page.h"
#include "report/text/table.h"

enum {
	BAR_COLUMNS = 24,
	PASSERS_SHOWN = 3,
	RESIDENT_SLACK_BYTES = 4 << 20,

	/* A site with less than this part of the largest is not shown. */
	SMALL_SITE_DIVISOR = 1000,
	DOUBTFUL_SITE_DIVISOR = 10,
};

/* The sites that go by one name. */
struct function_row {
	const char *name;
	const struct report_heap_site *first;
	uint64_t allocations, bytes, live_bytes, peak_bytes;
};

typedef VEC(struct function_row) function_rows;

static struct text_number per_second(const struct report *report, uint64_t bytes)
{
	double rate = (double)bytes * NS_PER_S / (double)MAX_OF(report->run.duration_ns, 1);

	return text_bytes((uint64_t)fmin(rate, 0x1p62));
}

static bool is_one_whole_run(const struct report *report)
{
	return !report_heap(report)->is_of_intervals && !report->merged_runs.count;
}

/* ---- What grew ---- */

/* 1 if the resident set grew by far more than was seen, -1 if by far less, and otherwise 0. */
static int compare_resident(const struct report *report)
{
	const struct report_heap *heap = report_heap(report);
	uint64_t growth = heap->resident_growth_bytes;
	uint64_t seen = count_add(count_add(heap->total.live_bytes, heap->live_mapped_bytes),
	                          report_left_out(report, "inuse_space"));
	uint64_t slack = count_add(MAX_OF(seen, growth) / 2, RESIDENT_SLACK_BYTES);

	return (growth > count_add(seen, slack)) - (seen > count_add(growth, slack));
}

static void print_resident(const struct page *page, const struct report *report)
{
	uint64_t growth = report_heap(report)->resident_growth_bytes;

	if (!report_heap(report)->resident_bytes)
		return;
	if (compare_resident(report) > 0)
		page_line(page,
		          "But the resident set grew by %s, far more than the live memory that was "
		          "seen.",
		          text_bytes(growth).text);
	else if (compare_resident(report) < 0)
		page_line(page,
		          "The resident set grew by only %s: that memory may be untouched, or in "
		          "place of blocks from before the trace.",
		          text_bytes(growth).text);
	else
		page_line(page, "The resident set grew by %s.", text_bytes(growth).text);
}

static void print_summary(const struct page *page, const struct report *report)
{
	const struct report_heap *heap = report_heap(report);
	const struct report_heap_usage *total = &heap->total;

	if (total->live_bytes)
		page_line(page, "Live memory grew by %s%s in %s, %s/s.",
		          heap->sample_bytes ? "about " : "", text_bytes(total->live_bytes).text,
		          counted(total->live_allocations, "block").text,
		          per_second(report, total->live_bytes).text);
	else if (total->shrunk_bytes)
		page_line(page, "Live memory shrank by %s%s.", heap->sample_bytes ? "about " : "",
		          text_bytes(total->shrunk_bytes).text);
	else if (heap->is_of_intervals)
		page_line(page, "The live memory that sonde sees did not grow.");
	else if (report->narrowed_by.count)
		page_line(page, "No block of these stacks is live.");
	else if (total->allocations)
		page_line(page, "Every block that sonde %s was freed.",
		          heap->sample_bytes ? "sampled" : "saw allocated");
	else if (heap->sample_bytes && compare_resident(report) <= 0)
		page_line(page, "No allocation was sampled. Trace for longer, or add --sample 0.");
	else
		page_line(page, "No allocation was seen.");
	if (heap->live_mapped_bytes)
		page_line(page, "Mappings outside the allocators grew by %s, %s/s.",
		          text_bytes(heap->live_mapped_bytes).text,
		          per_second(report, heap->live_mapped_bytes).text);
	if (heap->ended_bytes && !report->narrowed_by.count)
		page_line(page, "That includes %s left by processes that have ended.",
		          text_bytes(heap->ended_bytes).text);
	print_resident(page, report);
}

static void describe_ages(struct buffer *line, const struct histogram *ages)
{
	uint64_t newest_ns = histogram_percentile(ages, 0);
	uint64_t median_ns = histogram_percentile(ages, 50);
	uint64_t oldest_ns = histogram_percentile(ages, 100);

	if (oldest_ns < NS_PER_MS)
		buffer_printf(line, "; under 1ms old");
	else if (newest_ns >= oldest_ns - oldest_ns / 8)
		buffer_printf(line, "; %s old", text_duration_short(oldest_ns).text);
	else
		buffer_printf(line, "; %s to %s old, median %s",
		              newest_ns < NS_PER_MS ? "0" : text_duration_short(newest_ns).text,
		              text_duration_short(oldest_ns).text,
		              median_ns < NS_PER_MS ? "under 1ms"
		                                    : text_duration_short(median_ns).text);
}

/* Two standard deviations of its live bytes. */
static double error_of(const struct report_heap *heap, const struct report_heap_site *site)
{
	return heap_site_is_mapped(site) ? 0 : 2 * sqrt(heap_variance(heap, &site->usage));
}

static bool is_worth_showing(const struct report_heap *heap, const struct report_heap_site *site)
{
	bool is_doubtful = error_of(heap, site) >= (double)site->usage.live_bytes;

	return site->usage.live_bytes >=
	       heap->sites.items->usage.live_bytes /
	               (is_doubtful ? DOUBTFUL_SITE_DIVISOR : SMALL_SITE_DIVISOR);
}

/* A container's insides can be dozens of frames, which would crowd out the program's own. The
 * outermost of them stays, since it tells what the program asked for. */
static void print_stack(const struct page *page, const struct report_heap *heap,
                        const struct report_heap_site *site)
{
	size_t passers = heap_site_passers(site);
	size_t hidden = passers > PASSERS_SHOWN ? passers - 1 : 0;
	report_stack shown = site->stack;

	/* The wrappers in C are few, and each says something. */
	if (hidden && !heap_site_is_kernels(site) &&
	    (shown.items[hidden].inlined || strstr(shown.items[hidden].name, "::"))) {
		page_line(page, "    (%s)", counted(hidden, "inner frame").text);
		shown.items += hidden;
		shown.count -= hidden;
	}
	if (heap->is_by_lines)
		page_path(page, "    ", &shown);
	else
		page_stack(page, 4, &shown);
}

static void print_site(const struct page *page, const struct report *report,
                       const struct report_heap_site *site)
{
	const struct report_heap_usage *usage = &site->usage;
	bool is_mapped = heap_site_is_mapped(site);
	double error = error_of(report_heap(report), site);
	struct buffer line = {0};

	buffer_printf(&line, "%s", text_bytes(usage->live_bytes).text);
	if (error >= (double)usage->live_bytes)
		buffer_printf(&line, " (from very few samples)");
	else if (error >= (double)usage->live_bytes / 200)
		buffer_printf(&line, " %s%.0f%%", text_is_ascii() ? "+-" : "±",
		              100 * error / (double)usage->live_bytes);
	buffer_printf(&line, " in %s",
	              counted(usage->live_allocations, is_mapped ? "mapping" : "block").text);
	if (site->source != HEAP_SITE_ALLOCATOR)
		buffer_printf(&line, " %s %s", is_mapped ? "by" : "of", heap_site_origin(site));
	buffer_printf(&line, ", %s/s", per_second(report, usage->live_bytes).text);
	if (usage->ages.count)
		describe_ages(&line, &usage->ages);
	page_gap(page);
	page_line(page, "%s", buffer_text(&line));
	print_stack(page, report_heap(report), site);
	buffer_free(&line);
}

static void print_growing_sites(const struct page *page, const struct report *report)
{
	const struct report_heap *heap = report_heap(report);
	size_t shown = 0, hidden = 0;

	vec_foreach (site, &heap->sites) {
		if (!site->usage.live_bytes)
			continue;
		if (shown < page_limit(page, 5, 20) && is_worth_showing(heap, site)) {
			print_site(page, report, site);
			shown++;
		} else {
			hidden++;
		}
	}
	page_more(page, hidden, "with less live");
}

/* ---- Who allocates most ---- */

static int most_bytes_first(const void *left, const void *right)
{
	const struct function_row *a = left, *b = right;

	return COMPARE(b->bytes, a->bytes)
	               ?: report_compare_text(a->name, b->name) ?: report_compare_text(heap_site_origin(a->first), heap_site_origin(b->first));
}

static function_rows rows_by_name(const struct report_heap *heap)
{
	function_rows rows = {0};
	struct dict names = {0}, origins = {0};

	vec_foreach (site, &heap->sites) {
		if (!site->usage.allocations)
			continue;
		const char *name = heap_site_name(site);
		size_t index =
		        dict_add(&names,
		                 dict_text(name,
		                           dict_add(&origins, dict_text(heap_site_origin(site), 0))
		                                   ->index))
		                ->index;

		if (index >= rows.count)
			vec_push(&rows, (struct function_row){.name = name, .first = site});
		struct function_row *row = &rows.items[index];

		row->allocations = count_add(row->allocations, site->usage.allocations);
		row->bytes = count_add(row->bytes, site->usage.bytes);
		row->live_bytes = count_add(row->live_bytes, site->usage.live_bytes);
		row->peak_bytes = count_add(row->peak_bytes, site->usage.peak_bytes);
	}
	dict_free(&names);
	dict_free(&origins);
	vec_sort(&rows, most_bytes_first);
	return rows;
}

static void print_functions(const struct page *page, const struct report *report)
{
	const struct report_heap *heap = report_heap(report);
	const struct table_column columns[] = {
	        {"BYTES", TABLE_NUMBER, 0},
	        {"BLOCKS", TABLE_NUMBER, 0},
	        {"MEAN", TABLE_NUMBER, 2},
	        {"AT PEAK", TABLE_NUMBER, 1},
	        {"LIVE", TABLE_NUMBER, 0},
	        {heap->is_by_lines ? "LINE" : "FUNCTION", TABLE_NAME, 0},
	        {"", TABLE_WORDS, 0},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	function_rows rows = rows_by_name(heap);
	size_t shown = MIN_OF(rows.count, page_limit(page, 10, 50));

	for (const struct function_row *row = rows.items; row && row < rows.items + shown; row++) {
		bool is_mapped = heap_site_is_mapped(row->first);

		table_add(&table, text_bytes(row->bytes).text);
		table_add(&table, text_count(row->allocations).text);
		table_add(&table, text_bytes(row->bytes / MAX_OF(row->allocations, 1)).text);
		table_add(&table, is_one_whole_run(report) && !is_mapped
		                          ? text_bytes(row->peak_bytes).text
		                          : NULL);
		table_add(&table, text_bytes(row->live_bytes).text);
		table_add(&table, row->name);
		table_add(&table, row->first->source == HEAP_SITE_ALLOCATOR
		                          ? NULL
		                          : heap_site_origin(row->first));
	}
	if (shown) {
		page_gap(page);
		page_line(page, "Allocated %s in %s, %s/s%s:", text_bytes(heap->total.bytes).text,
		          counted(heap->total.allocations, "block").text,
		          per_second(report, heap->total.bytes).text,
		          heap->mapped_bytes ? ", besides mappings" : "");
	}
	table_finish(&table, page->columns, page->out);
	page_more(page, rows.count - shown, "that allocate less");
	vec_free(&rows);
}

/* ---- The peak and the sizes ---- */

static void print_peak(const struct page *page, const struct report *report)
{
	const struct report_heap *heap = report_heap(report);

	if (!heap->total.peak_bytes || report->is_interval)
		return;
	page_gap(page);
	if (is_one_whole_run(report))
		page_line(page, "The peak%s was %s, after %s.",
		          report->narrowed_by.count ? " of the whole heap" : "",
		          text_bytes(heap->total.peak_bytes).text,
		          text_duration(heap->peak_ns).text);
	else
		page_line(page, "The highest peak%s was %s.",
		          heap->is_of_intervals ? " since the trace began" : "",
		          text_bytes(heap->total.peak_bytes).text);
}

static void print_sizes(const struct page *page, const struct report_heap_usage *total)
{
	static const struct table_column columns[] = {
	        {"SIZE FROM", TABLE_NUMBER, 0},
	        {"BLOCKS", TABLE_NUMBER, 0},
	        {"BYTES", TABLE_NUMBER, 0},
	        {"", TABLE_WORDS, 1},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	uint64_t most = 0;

	vec_foreach (size, &total->sizes)
		most = MAX_OF(most, size->allocations);
	vec_foreach (size, &total->sizes) {
		struct buffer bar = {0};

		if (!size->allocations)
			continue;
		page_add_bar(&bar, size->allocations, most, BAR_COLUMNS);
		bar.data[strcspn(bar.data, " ")] = '\0';
		table_add(&table, text_bytes(size->lo_bytes).text);
		table_add(&table, text_count(size->allocations).text);
		table_add(&table, text_bytes(size->bytes).text);
		table_add(&table, buffer_text(&bar));
		buffer_free(&bar);
	}
	if (most)
		page_gap(page);
	table_finish(&table, page->columns, page->out);
}

void page_heap(const struct page *page, const struct report *report)
{
	const struct report_heap *heap = report_heap(report);

	print_summary(page, report);
	if (!report->shows_tree)
		print_growing_sites(page, report);
	print_functions(page, report);
	page_heap_of_kernel(page, report);
	print_peak(page, report);
	if (report->is_interval)
		return;
	print_sizes(page, &heap->total);
	if (heap->sample_bytes && heap->total.allocations) {
		page_gap(page);
		page_line(page, "These are estimates, from a sample every %s; --sample 0 is exact.",
		          text_bytes(heap->sample_bytes).text);
	}
}
