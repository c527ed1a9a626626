/* The quick way to restore an object that has many patches. A patched page is the process's own
 * copy of a page of the file, so the kernel can be told to drop all such copies at once. That makes
 * a fork cost much the same however many probes the child must lose. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "tracer/inject.h"

struct patch_set;

struct page_span {
	uint64_t start, size;

	/* The longest run of the journal's records that all lie in it. A record keeps its place. */
	size_t first_record, record_count;
};

typedef VEC(struct page_span) page_span_vec;

/* What is known of one object's patches. It is worked out when it is first needed, and serves
 * every process that has the same patches. A zeroed one knows nothing yet. */
struct patched_pages {
	bool is_known;
	struct page_span span; /* from the first patched page to the last */
	uint8_t *bytes;        /* the span with its patches; NULL if the quick way does not apply */
};

void patched_pages_forget(struct patched_pages *pages);

/* Restores the objects for which this is quicker and safe, and appends the spans that are now as
 * in their files. Every thread must be stopped. */
void patched_pages_discard(const struct patch_set *patch_set, injection_source *injection,
                           void *context, page_span_vec *restored);
