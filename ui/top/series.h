/* One row's figures over time, worked out from readings of its running totals: the whole run, the
 * last ten seconds, and a heat map. Its memory is bounded. A zeroed series is empty. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "stats/histogram.h"

enum {
	RECENT_SECONDS = 10,
	HEAT_SECONDS = 180,
};

struct figures {
	uint64_t calls, returns, total_ns, self_ns;
	uint64_t nested_ns, error_ns; /* as in struct report_function */
	uint64_t self_of_ns;          /* the part of total_ns that self_ns was counted over */
	uint64_t active_ns;           /* how long the probe was in: what rates are taken over */
	struct histogram histogram;
};

struct heat_cell {
	uint32_t second, octave;
	uint64_t count;
};

struct series {
	struct figures reading;       /* the latest */
	uint64_t max_ns;              /* of all readings */
	struct figures whole, recent; /* both since series_zero */
	struct figures seconds[RECENT_SECONDS];
	uint32_t second;            /* the one that gains go to */
	uint32_t skipped;           /* seconds before it that had no reading */
	bool self_is_stale;         /* the next return replaces the recent self time */
	VEC(struct heat_cell) heat; /* oldest first */
};

/* Moves on to a later second, and forgets what is then too old. */
void series_advance(struct series *series, uint32_t second);

/* Takes a reading over, and leaves it zeroed. With `history`, what it gained happened at unknown
 * times, before the viewer came, and counts for the whole run alone. */
void series_read(struct series *series, struct figures *reading, uint64_t max_ns, bool history);

/* The same for a reading in which only time has passed. */
void series_idle(struct series *series, uint64_t active_ns);

/* Takes rates over the same time as `whole`, of which it is a part, so that the parts add up. */
void series_share_time(struct series *series, const struct series *whole);

void series_forget_recent(struct series *series);
void series_zero(struct series *series);
void series_free(struct series *series);

/* Of series->whole or series->recent; 100 gives the maximum. */
uint64_t series_percentile(const struct series *series, const struct figures *figures,
                           double percent);

/* Their total, with each moment counted once. */
uint64_t figures_outer_ns(const struct figures *figures);

/* How far that may be off, or 0 if it is too little to be worth showing. */
uint64_t figures_error_ns(const struct figures *figures);

/* The self time of those figures, at its share of the time over which it was counted. */
uint64_t figures_self_ns(const struct figures *figures);

/* An amount of those figures, per second. */
double figures_rate(const struct figures *figures, uint64_t amount);
