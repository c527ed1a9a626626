/* The table of the kind "heap": what its reports give each format. */
#include "base/buffer.h"
#include "base/embed.h"
#include "base/macros.h"
#include "report/diff_stacks.h"
#include "report/kind.h"
#include "report/kinds/heap.h"
#include "report/line_names.h"
#include "report/text/csv.h"
#include "report/text/metrics.h"
#include "report/text/page.h"

EMBED_TEXT(heap_script, "report/kinds/heap.js");

static void visit_threads(const struct report *report, report_thread_visitor *visit, void *context)
{
	vec_foreach (site, &report_heap(report)->sites)
		vec_foreach (thread, &site->threads)
			visit(thread->tid, context);
}

static void name_lines(struct report *report)
{
	struct report_heap *heap = report_heap(report);
	report_stack_list stacks = {0};

	vec_foreach (site, &heap->sites)
		vec_push(&stacks, &site->stack);
	line_names_give(&stacks);
	vec_free(&stacks);
	heap->is_by_lines = true;
}

/* ---- CSV and metrics ---- */

static void write_csv(const struct report *report, struct buffer *out)
{
	buffer_printf(out, "name,source,allocations,bytes,live_allocations,live_bytes,"
	                   "bytes_at_peak,median_age_ns,stack,cache\n");
	vec_foreach (site, &report_heap(report)->sites) {
		const struct report_heap_usage *usage = &site->usage;
		const uint64_t counts[] = {
		        usage->allocations,      usage->bytes,
		        usage->live_allocations, usage->live_bytes,
		        usage->peak_bytes,       histogram_percentile(&usage->ages, 50)};
		struct buffer path = {0};

		vec_foreach (frame, &site->stack)
			buffer_printf(&path, "%s%s", path.size ? " < " : "", frame->name);
		csv_text(out, heap_site_name(site));
		csv_text(out, heap_source_names[site->source]);
		csv_counts(out, counts, ARRAY_SIZE(counts));
		csv_text(out, buffer_text(&path));
		csv_text(out, site->cache);
		csv_end_row(out);
		buffer_free(&path);
	}
}

static void write_metrics(const struct report *report, struct metrics *metrics)
{
	static const struct {
		size_t offset;
		enum metric_type type;
		const char *name, *help;
	} by_site[] = {
	        {offsetof(struct report_heap_usage, allocations), METRIC_COUNTER,
	         "sonde_heap_allocations_total", "Blocks allocated."},
	        {offsetof(struct report_heap_usage, bytes), METRIC_COUNTER,
	         "sonde_heap_allocated_bytes_total", "Bytes allocated."},
	        {offsetof(struct report_heap_usage, live_allocations), METRIC_GAUGE,
	         "sonde_heap_live_allocations", "Blocks allocated during the trace and not freed."},
	        {offsetof(struct report_heap_usage, live_bytes), METRIC_GAUGE,
	         "sonde_heap_live_bytes", "Bytes allocated during the trace and not freed."},
	};
	const struct report_heap *heap = report_heap(report);

	for (size_t i = 0; i < ARRAY_SIZE(by_site); i++) {
		vec_foreach (site, &heap->sites) {
			metrics_label(metrics, heap->is_by_lines ? "line" : "function",
			              heap_site_name(site));
			metrics_label(metrics, "source", heap_source_names[site->source]);
			if (site->cache)
				metrics_label(metrics, "cache", site->cache);
			metrics_observe(metrics, *(const uint64_t *)((const char *)&site->usage +
			                                             by_site[i].offset));
		}
		metrics_flush(metrics, by_site[i].type, by_site[i].name, by_site[i].help);
	}
	if (report->kind != &report_kind_heap && !heap->sites.count)
		return;
	metrics_observe(metrics, heap->total.peak_bytes);
	metrics_flush(metrics, METRIC_GAUGE, "sonde_heap_peak_bytes",
	              "The most that was live at once, without mappings.");
	if (heap->resident_bytes)
		metrics_observe(metrics, heap->resident_growth_bytes);
	metrics_flush(metrics, METRIC_GAUGE, "sonde_heap_resident_growth_bytes",
	              "How much the anonymous resident memory has grown.");
}

/* ---- Stacks ---- */

enum {
	INUSE_SPACE,
	ALLOC_OBJECTS,
	ALLOC_SPACE,
	INUSE_OBJECTS
};

static struct stack_legend stack_legend(const struct report *report)
{
	return (struct stack_legend){.types = {[INUSE_SPACE] = {"inuse_space", "bytes"},
	                                       [ALLOC_OBJECTS] = {"alloc_objects", "count"},
	                                       [ALLOC_SPACE] = {"alloc_space", "bytes"},
	                                       [INUSE_OBJECTS] = {"inuse_objects", "count"}},
	                             .main = INUSE_SPACE,
	                             .first_listed = ALLOC_OBJECTS,
	                             .period = report_heap(report)->sample_bytes,
	                             .title = "live bytes"};
}

static struct weighted_stack weigh(const struct report_heap *heap,
                                   const struct report_heap_site *site, int tid,
                                   const struct report_heap_usage *usage)
{
	static const char *const leaves[] = {
	        [HEAP_SITE_MMAP] = "[mmap]", [HEAP_SITE_BRK] = "[brk]", [HEAP_SITE_PAGES] = NULL};

	return (struct weighted_stack){
	        .leaf = leaves[site->source] ?: (site->stack.count ? NULL : "?"),
	        .stack = &site->stack,
	        .values = {[INUSE_SPACE] = usage->live_bytes,
	                   [ALLOC_OBJECTS] = usage->allocations,
	                   [ALLOC_SPACE] = usage->bytes,
	                   [INUSE_OBJECTS] = usage->live_allocations},
	        .owner = heap_site_owner(site),
	        .variance = heap_site_is_mapped(site) ? 0 : heap_variance(heap, usage),
	        .tid = tid};
}

static void visit_stacks(const struct report *report, stack_visitor *visit, void *context)
{
	const struct report_heap *heap = report_heap(report);

	vec_foreach (site, &heap->sites) {
		struct weighted_stack stack = weigh(heap, site, 0, &site->usage);

		visit(&stack, context);
	}
}

static void keep_stacks(struct report *report, stack_filter *keep, void *context)
{
	struct report_heap *heap = report_heap(report);
	size_t count = 0;

	vec_foreach (site, &heap->sites) {
		struct report_heap_site kept = {.source = site->source};
		struct weighted_stack stack = weigh(heap, site, 0, &site->usage);

		if (!site->threads.count && keep(&stack, context))
			heap_site_add(&kept, 0, &site->usage);
		vec_foreach (thread, &site->threads) {
			stack = weigh(heap, site, thread->tid, &thread->usage);
			if (keep(&stack, context))
				heap_site_add(&kept, thread->tid, &thread->usage);
		}
		if (kept.threads.count) {
			kept.stack = report_stack_copy(&site->stack);
			kept.cache = site->cache;
			site->cache = NULL;
		}
		heap_site_free(site);
		if (kept.threads.count)
			heap->sites.items[count++] = kept;
	}
	heap->sites.count = count;
	heap_sum_sites(heap);
}

/* The viewer's report has the heap if its tab was opened. */
static bool has_heap_to_show(const struct page *page, const struct report *report)
{
	return !page->brief && report_heap(report)->sites.count;
}

const struct report_kind report_kind_heap = {
        .name = "heap",
        .schema = &report_heap_schema,
        .empty = &(const struct report_heap){0},
        .main_list = "sites",
        .text = page_heap,
        .adds_text = has_heap_to_show,
        .diff = &(const struct diff_method){DIFF_OF_AMOUNTS, "live bytes", "FUNCTION", NULL,
                                            .add_rows = diff_add_function_rows},
        .threads = visit_threads,
        .name_lines = name_lines,
        .csv = write_csv,
        .metrics = write_metrics,
        .stacks = visit_stacks,
        .stack_legend = stack_legend,
        .keep_stacks = keep_stacks,
        .html_script = heap_script,
};
