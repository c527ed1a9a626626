/* The figures of `sonde heap`. The rules at the top of report/report.h apply.
 *
 * Live means allocated during the trace and not freed by its end. The figures of allocators' blocks
 * are estimates, unless sample_bytes is 0. Those of mappings are exact, and are summed apart. */
#pragma once
#include "report/report.h"

struct page;

/* The blocks of lo_bytes up to twice that, or of 0 and 1 bytes. */
struct report_heap_size {
	uint64_t lo_bytes;
	uint64_t allocations, bytes;
};

struct report_heap_usage {
	uint64_t allocations, bytes;
	uint64_t live_allocations, live_bytes;
	uint64_t shrunk_allocations,
	        shrunk_bytes;  /* in their place, for an interval in which they fell */
	uint64_t peak_bytes;   /* what was live when the whole heap was at its peak */
	struct histogram ages; /* of the live blocks; it counts their bytes */
	VEC(struct report_heap_size) sizes;
};

enum heap_site_source {
	HEAP_SITE_ALLOCATOR,
	HEAP_SITE_MMAP,
	HEAP_SITE_BRK,
	HEAP_SITE_SLAB, /* this and the next are the kernel's */
	HEAP_SITE_PAGES,
};

extern const char *const heap_source_names[]; /* as JSON spells them; ends in NULL */

struct report_heap_thread {
	int tid; /* 0 for those that were not told apart */
	struct report_heap_usage usage;
};

struct report_heap_site {
	report_stack stack; /* from the allocator's caller outwards */
	enum heap_site_source source;
	char *cache; /* of the kernel's objects */
	struct report_heap_usage usage;
	VEC(struct report_heap_thread) threads; /* their usage adds up to the site's */
};

static inline bool heap_site_is_mapped(const struct report_heap_site *site)
{
	return site->source == HEAP_SITE_MMAP || site->source == HEAP_SITE_BRK;
}

static inline bool heap_site_is_kernels(const struct report_heap_site *site)
{
	return site->source == HEAP_SITE_SLAB || site->source == HEAP_SITE_PAGES;
}

/* Where its memory is from: a cache's name, or that of the source. */
static inline const char *heap_site_origin(const struct report_heap_site *site)
{
	return site->cache ?: heap_source_names[site->source];
}

/* The processes that were running at one time. */
struct report_heap_point {
	uint64_t at_ns; /* from the start of the run */
	uint64_t live_bytes, live_mapped_bytes, resident_growth_bytes;
};

typedef VEC(struct report_heap_point) heap_points;

struct report_heap {
	uint64_t sample_bytes;
	struct report_heap_usage total; /* of allocators' blocks; it has no ages */
	uint64_t peak_ns;               /* when the peak was */
	uint64_t mapped_bytes, live_mapped_bytes, shrunk_mapped_bytes;
	uint64_t ended_bytes; /* live, in processes that ended before the others */

	/* Anonymous memory, with what is swapped out. The first is 0 if that is not known. */
	uint64_t resident_bytes, resident_growth_bytes, resident_shrunk_bytes;
	heap_points growth; /* a merged report has those of each run, one after another */
	VEC(struct report_heap_site) sites;
	bool is_of_intervals; /* the live figures are changes, with no ages or shares of the peak */
	bool is_by_lines;     /* it is not saved */
};

extern const struct report_kind report_kind_heap;
extern const struct schema report_heap_schema;

#define report_heap(report) REPORT_PART(report, &report_kind_heap, struct report_heap)

/* Adds a copy of a thread's usage to a site. */
void heap_site_add(struct report_heap_site *site, int tid, const struct report_heap_usage *usage);
void heap_site_free(struct report_heap_site *site);

/* Takes over a site, and adds it to the one with the same stack and source, or as a new one. `rows`
 * is an index of the sites: it starts empty, and the caller frees it. */
void heap_sites_add(struct report_heap *heap, struct map *rows, struct report_heap_site site);

/* Makes the totals, but for the peak, those of the sites. */
void heap_sum_sites(struct report_heap *heap);

/* The variance that sampling gives the live bytes of some allocator's blocks. */
double heap_variance(const struct report_heap *heap, const struct report_heap_usage *usage);

/* How many of its innermost frames only pass a request on, as xmalloc and std::vector do. It is 0
 * if no named frame does more. */
size_t heap_site_passers(const struct report_heap_site *site);

/* The index of the frame that a site goes by: the first after those, or a runtime's innermost. */
size_t heap_site_owner(const struct report_heap_site *site);
const char *heap_site_name(const struct report_heap_site *site); /* that frame's; borrowed */

/* The body of the text report. */
void page_heap(const struct page *page, const struct report *report);

/* Its tables of caches and of processes, if it is about the kernel's memory. */
void page_heap_of_kernel(const struct page *page, const struct report *report);
