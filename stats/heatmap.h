/* How durations were spread over the time of a run, in bounded memory: when the run outgrows the
 * columns, neighbours are joined and the step doubles. A zeroed heat map is empty. */
#pragma once
#include <stdint.h>

#include "base/vec.h"
#include "stats/histogram.h"

enum {
	HEATMAP_COLUMNS = 64
};

struct heatmap_cell {
	uint64_t column : 8; /* covers column * step_ns onwards, from the start of the run */
	uint64_t octave : 8;
	uint64_t count : 48;
};

struct heatmap {
	uint64_t step_ns;               /* one second, unless set before the first addition */
	VEC(struct heatmap_cell) cells; /* by column, then octave */
};

/* Counts durations that ended at_ns after the start of the run. To feed it from running totals,
 * pass what was gained since the last reading, and the middle of that period. */
void heatmap_add(struct heatmap *map, uint64_t at_ns, const struct histogram *gained);
void heatmap_add_octave(struct heatmap *map, uint64_t at_ns, unsigned octave, uint64_t count);

/* Adds `from` to `into`, as if both runs began together. Into a zeroed map, it makes a copy. */
void heatmap_merge(struct heatmap *into, const struct heatmap *from);
void heatmap_free(struct heatmap *map);
