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
	uint64_t active_ns;           /* how long the probe was active; rates are taken over this */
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
	uint32_t second;            /* the second that new gains are credited to */
	uint32_t skipped;           /* seconds before it that had no reading */
	bool self_is_stale;         /* the recent self time restarts at the next return */
	VEC(struct heat_cell) heat; /* oldest first */
};

/* Moves on to a later second, and forgets what is then too old. */
void series_advance(struct series *series, uint32_t second);

/* Takes a reading of the running totals over, and leaves it zeroed. With `history`, the gain since
 * the last reading happened at unknown times, such as before the viewer came, so it is added to the
 * whole run alone. */
void series_read(struct series *series, struct figures *reading, uint64_t max_ns, bool history);

/* The same for a reading in which only time has passed. */
void series_idle(struct series *series, uint64_t active_ns);

/* Makes a thread's series take its rates over the same time as `whole`, its function's series, so
 * that the threads' rates add up to the function's. */
void series_share_time(struct series *series, const struct series *whole);

void series_forget_recent(struct series *series);
void series_zero(struct series *series);
void series_free(struct series *series);

/* A percentile of `figures`, which is series->whole or series->recent. 100 gives the maximum. */
uint64_t series_percentile(const struct series *series, const struct figures *figures,
                           double percent);

/* The total time, with a recursive call counted only once. */
uint64_t figures_outer_ns(const struct figures *figures);

/* How far that total may be off, or 0 if the error is too small to show. */
uint64_t figures_error_ns(const struct figures *figures);

/* The self time. If it was counted over only part of the total time, it is scaled up to the whole.
 */
uint64_t figures_self_ns(const struct figures *figures);

/* Turns an amount from those figures into a rate per second. */
double figures_rate(const struct figures *figures, uint64_t amount);
