/* What a viewer is told each second, and its form on the wire. A thousand busy rows would be too
 * slow as JSON, so they are packed as numbers; the rest is a JSON report. The order of the packed
 * fields is fixed, so that a viewer can watch a trace that an older sonde started. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/vec.h"
#include "report/report.h"

struct buffer;
struct error;

enum {
	WATCH_SITES_SENT =
	        60 /* of the heap, by their live bytes; those that allocate much come too */
};

/* A function's calls that have not come back. */
struct watch_flight {
	uint64_t id, count, oldest_ns;
	bool is_older; /* the oldest began before its probes went in */
};

/* Empty when zeroed. */
struct watch_update {
	uint64_t since;     /* for the next request */
	VEC(uint64_t) gone; /* the ids of rows that were removed */
	VEC(struct watch_flight) flights;
	uint64_t thread_count;
	bool has_locks; /* lock probes are in; the report has only the worst locks */

	/* Its functions are the rows that changed, with totals since the start. They have no heat
	 * maps, calls in flight or slow calls. */
	struct report report;

	/* If the viewer asked for it: one function, with the stacks of its calls. The samples are
	 * the chains of its callers, and slower_ns is its threshold. */
	struct report focus;
};

void watch_update_pack(struct watch_update *update, struct buffer *out);

/* Overwrites *update, and leaves it zeroed on failure. The bytes are untrusted. */
bool watch_update_unpack(const void *bytes, size_t size, struct watch_update *update,
                         struct error *err);
void watch_update_free(struct watch_update *update);
