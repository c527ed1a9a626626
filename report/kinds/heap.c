/* How the figures of `sonde heap` are saved, sorted, summed, merged and subtracted. */
#include "report/kinds/heap.h"

#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "report/fields.h"

const char *const heap_source_names[] = {"allocator", "mmap", "brk", "slab", "pages", NULL};

static int compare_sizes(const void *left, const void *right)
{
	return COMPARE(((const struct report_heap_size *)left)->lo_bytes,
	               ((const struct report_heap_size *)right)->lo_bytes);
}

static uint64_t size_end(const void *record)
{
	uint64_t lo_bytes = MAX_OF(((const struct report_heap_size *)record)->lo_bytes, 1);

	return count_add(lo_bytes, lo_bytes);
}

#define RECORD struct report_heap_size
static const struct field size_fields[] = {
        FIELD(lo_bytes, COUNT, REQUIRED, .key = KEY_NAME),
        DERIVED("hi_bytes", size_end, ALWAYS),
        FIELD(allocations, COUNT, ALWAYS, SUM),
        FIELD(bytes, COUNT, ALWAYS, SUM),
};
static const struct schema size_schema =
        SCHEMA(size_fields, .compare = compare_sizes, .folds_repeats = true);
#undef RECORD

#define COUNTS(usage)                                                                              \
	NAMED_FIELD("allocations", usage.allocations, COUNT, ALWAYS, SUM),                         \
	        NAMED_FIELD("bytes", usage.bytes, COUNT, ALWAYS, SUM),                             \
	        NAMED_FIELD("live_allocations", usage.live_allocations, COUNT, ALWAYS, SUM,        \
	                    FALLS_TO(usage.shrunk_allocations)),                                   \
	        NAMED_FIELD("live_bytes", usage.live_bytes, COUNT, ALWAYS, SUM,                    \
	                    FALLS_TO(usage.shrunk_bytes)),                                         \
	        NAMED_FIELD("shrunk_allocations", usage.shrunk_allocations, COUNT, SUM),           \
	        NAMED_FIELD("shrunk_bytes", usage.shrunk_bytes, COUNT, SUM)
#define SIZES(usage) NAMED_FIELD("sizes", usage.sizes, LIST, SUM, .items = &size_schema)
#define USAGE                                                                                      \
	COUNTS(usage), NAMED_FIELD("bytes_at_peak", usage.peak_bytes, COUNT, SUM),                 \
	        NAMED_FIELD("live_bytes_by_age", usage.ages, HISTOGRAM), SIZES(usage)

static int compare_usages(const struct report_heap_usage *a, const struct report_heap_usage *b)
{
	return COMPARE(b->live_bytes, a->live_bytes) ?: COMPARE(b->bytes, a->bytes);
}

static int compare_threads(const void *left, const void *right)
{
	const struct report_heap_thread *a = left, *b = right;

	return compare_usages(&a->usage, &b->usage) ?: COMPARE(a->tid, b->tid);
}

#define RECORD struct report_heap_thread
static const struct field thread_fields[] = {FIELD(tid, ID, .key = KEY_NAME), USAGE};
static const struct schema thread_schema = SCHEMA(thread_fields, .compare = compare_threads,
                                                  .folds_repeats = true, .drops_idle = true);
#undef RECORD

static int compare_sites(const void *left, const void *right)
{
	const struct report_heap_site *a = left, *b = right;

	return compare_usages(&a->usage, &b->usage)
	               ?: report_compare_stacks(&a->stack, &b->stack)
	               ?: report_compare_text(heap_site_origin(a), heap_site_origin(b));
}

static char *site_name(const void *site)
{
	return mem_strdup(heap_site_name(site));
}

#define RECORD struct report_heap_site
static const struct field site_fields[] = {
        DERIVED_TEXT("name", site_name),
        FIELD(stack, STACK, REQUIRED, .key = KEY_NAME),
        FIELD(source, CHOICE, ALWAYS, .choices = heap_source_names, .key = KEY_NAME),
        FIELD(cache, STRING, .key = KEY_NAME),
        USAGE,
        FIELD(threads, LIST, SUM, .items = &thread_schema),
};
static const struct schema site_schema =
        SCHEMA(site_fields, .compare = compare_sites, .folds_repeats = true, .drops_idle = true);
#undef RECORD

#define RECORD struct report_heap_point
static const struct field point_fields[] = {
        FIELD(at_ns, COUNT, REQUIRED),
        FIELD(live_bytes, COUNT, ALWAYS),
        FIELD(live_mapped_bytes, COUNT, ALWAYS),
        FIELD(resident_growth_bytes, COUNT, ALWAYS),
};
static const struct schema point_schema = SCHEMA(point_fields);
#undef RECORD

static void drop_whole_trace_figures(struct report_heap_usage *usage)
{
	usage->peak_bytes = 0;
	histogram_free(&usage->ages);
}

/* The points keep their times, so that those of merged intervals form one line. */
static void make_interval(void *record, const void *earlier)
{
	struct report_heap *heap = record;
	const heap_points *known = &((const struct report_heap *)earlier)->growth;
	size_t kept = 0;

	heap->is_of_intervals = true;
	vec_foreach (site, &heap->sites) {
		drop_whole_trace_figures(&site->usage);
		vec_foreach (thread, &site->threads)
			drop_whole_trace_figures(&thread->usage);
	}
	vec_foreach (point, &heap->growth)
		if (!known->count || point->at_ns > vec_last(known)->at_ns)
			heap->growth.items[kept++] = *point;
	heap->growth.count = kept;
}

#define RECORD struct report_heap
static const struct field heap_fields[] = {
        FIELD(sample_bytes, COUNT, ALWAYS, MAXIMUM),
        FIELD(is_of_intervals, FLAG),
        COUNTS(total),
        NAMED_FIELD("peak_bytes", total.peak_bytes, COUNT, ALWAYS, MAXIMUM),
        FIELD(peak_ns, COUNT),
        FIELD(mapped_bytes, COUNT, ALWAYS, SUM),
        FIELD(live_mapped_bytes, COUNT, ALWAYS, SUM, FALLS_TO(shrunk_mapped_bytes)),
        FIELD(shrunk_mapped_bytes, COUNT, SUM),
        FIELD(ended_bytes, COUNT, SUM),
        FIELD(resident_bytes, COUNT, MAXIMUM),
        FIELD(resident_growth_bytes, COUNT, ALWAYS, SUM, FALLS_TO(resident_shrunk_bytes)),
        FIELD(resident_shrunk_bytes, COUNT, SUM),
        SIZES(total),
        FIELD(growth, LIST, .items = &point_schema),
        FIELD(sites, LIST, SUM, .items = &site_schema, ALWAYS),
};
const struct schema report_heap_schema = SCHEMA(heap_fields, .after_subtract = make_interval);

/* ---- Sums ---- */

static void add_size(struct report_heap_usage *into, const struct report_heap_size *from)
{
	vec_foreach (size, &into->sizes) {
		if (size->lo_bytes == from->lo_bytes) {
			schema_merge_fields(&size_schema, size, from);
			return;
		}
	}
	vec_push(&into->sizes, *from);
}

static void add_counts(struct report_heap_usage *into, const struct report_heap_usage *from)
{
	into->allocations = count_add(into->allocations, from->allocations);
	into->bytes = count_add(into->bytes, from->bytes);
	into->live_allocations = count_add(into->live_allocations, from->live_allocations);
	into->live_bytes = count_add(into->live_bytes, from->live_bytes);
	into->shrunk_allocations = count_add(into->shrunk_allocations, from->shrunk_allocations);
	into->shrunk_bytes = count_add(into->shrunk_bytes, from->shrunk_bytes);
	schema_net(&into->live_allocations, &into->shrunk_allocations);
	schema_net(&into->live_bytes, &into->shrunk_bytes);
	vec_foreach (size, &from->sizes)
		add_size(into, size);
}

static void add_usage(struct report_heap_usage *into, const struct report_heap_usage *from)
{
	add_counts(into, from);
	into->peak_bytes = count_add(into->peak_bytes, from->peak_bytes);
	histogram_merge(&into->ages, &from->ages);
}

void heap_site_add(struct report_heap_site *site, int tid, const struct report_heap_usage *usage)
{
	size_t after = site->threads.count;

	while (after && site->threads.items[after - 1].tid != tid)
		after--;
	if (!after) {
		vec_push(&site->threads, (struct report_heap_thread){.tid = tid});
		after = site->threads.count;
	}
	add_usage(&site->threads.items[after - 1].usage, usage);
	add_usage(&site->usage, usage);
}

void heap_site_free(struct report_heap_site *site)
{
	schema_free(&site_schema, site);
}

void heap_sites_add(struct report_heap *heap, struct map *rows, struct report_heap_site site)
{
	vec_push(&heap->sites, site);
	list_fold_last(&site_schema, (struct list *)&heap->sites, rows);
}

void heap_sum_sites(struct report_heap *heap)
{
	vec_free(&heap->total.sizes);
	heap->total = (struct report_heap_usage){.peak_bytes = heap->total.peak_bytes};
	heap->mapped_bytes = heap->live_mapped_bytes = heap->shrunk_mapped_bytes = 0;
	vec_foreach (site, &heap->sites) {
		if (!heap_site_is_mapped(site)) {
			add_counts(&heap->total, &site->usage);
			continue;
		}
		heap->mapped_bytes = count_add(heap->mapped_bytes, site->usage.bytes);
		heap->live_mapped_bytes =
		        count_add(heap->live_mapped_bytes, site->usage.live_bytes);
		heap->shrunk_mapped_bytes =
		        count_add(heap->shrunk_mapped_bytes, site->usage.shrunk_bytes);
	}
	schema_net(&heap->live_mapped_bytes, &heap->shrunk_mapped_bytes);
}

/* A block of s bytes that is recorded with the chance p adds s * s * (1 - p) / p. Taking all the
 * blocks to be of the mean size errs on the high side. */
double heap_variance(const struct report_heap *heap, const struct report_heap_usage *usage)
{
	if (!heap->sample_bytes || !usage->live_bytes)
		return 0;
	double size = (double)usage->live_bytes / fmax((double)usage->live_allocations, 1);

	return (double)usage->live_bytes * size / expm1(size / (double)heap->sample_bytes);
}

/* ---- Names ---- */

static bool passes_on(const struct report_frame *frame)
{
	static const char *const parts[] = {"malloc",   "calloc",       "realloc",     "Malloc",
	                                    "Calloc",   "Realloc",      "strdup",      "strndup",
	                                    "asprintf", "operator new", "__gnu_cxx::", "__rust_",
	                                    "__rdl_",   "mmap",         "sbrk"};
	static const char *const namespaces[] = {"std::", "alloc::", "core::", "hashbrown::"};
	const char *name = frame->name + (*frame->name == '<');
	size_t length = strcspn(name, "<(");
	const char *trait = frame->file ? memmem(name, length, " as ", 4) : NULL;

	/* A program's own type may have a trait of Rust's library. */
	if (trait)
		length = (size_t)(trait - name);
	for (size_t i = 0; i < ARRAY_SIZE(namespaces); i++) {
		const char *at = memmem(name, length, namespaces[i], strlen(namespaces[i]));

		if (at && (at == name || at[-1] == ' '))
			return true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (memmem(name, length, parts[i], strlen(parts[i])))
			return true;
	/* An inlined function of the C++ or Rust library is often known by its last name only. */
	return frame->file && (strstr(frame->file, "/include/c++/") ||
	                       (strstr(frame->file, "/rustc") && strstr(frame->file, "/library/")));
}

size_t heap_site_passers(const struct report_heap_site *site)
{
	size_t count = 0;

	while (count < site->stack.count && passes_on(&site->stack.items[count]))
		count++;
	/* In brackets is the mark of a cut, or a frame with no name. */
	return count < site->stack.count && *site->stack.items[count].name != '[' ? count : 0;
}

size_t heap_site_owner(const struct report_heap_site *site)
{
	const report_stack *stack = &site->stack;

	if (heap_site_is_kernels(site))
		return 0;
	/* A language's own frames tell more than the C code that serves them. */
	for (size_t i = 0; i < stack->count; i++)
		if (stack->items[i].runtime != RUNTIME_NONE)
			return i;
	return heap_site_passers(site);
}

const char *heap_site_name(const struct report_heap_site *site)
{
	return site->stack.count ? site->stack.items[heap_site_owner(site)].name : "?";
}
