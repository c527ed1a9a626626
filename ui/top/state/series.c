#include "ui/top/state/series.h"

#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "report/kinds/time.h"

enum {
	HEAT_SLACK_SECONDS = 16
};

static void figures_clear(struct figures *figures)
{
	histogram_free(&figures->histogram);
	*figures = (struct figures){0};
}

static void figures_add(struct figures *into, const struct figures *from)
{
	into->calls = count_add(into->calls, from->calls);
	into->returns = count_add(into->returns, from->returns);
	into->total_ns = count_add(into->total_ns, from->total_ns);
	into->nested_ns = count_add(into->nested_ns, from->nested_ns);
	into->error_ns = count_add(into->error_ns, from->error_ns);
	into->self_ns = count_add(into->self_ns, from->self_ns);
	into->self_of_ns = count_add(into->self_of_ns, from->self_of_ns);
	into->active_ns = count_add(into->active_ns, from->active_ns);
	histogram_merge(&into->histogram, &from->histogram);
}

static void figures_subtract(struct figures *figures, const struct figures *earlier)
{
	figures->calls = count_subtract(figures->calls, earlier->calls);
	figures->returns = count_subtract(figures->returns, earlier->returns);
	figures->total_ns = count_subtract(figures->total_ns, earlier->total_ns);
	figures->nested_ns = count_subtract(figures->nested_ns, earlier->nested_ns);
	figures->error_ns = count_subtract(figures->error_ns, earlier->error_ns);
	figures->self_ns = count_subtract(figures->self_ns, earlier->self_ns);
	figures->self_of_ns = count_subtract(figures->self_of_ns, earlier->self_of_ns);
	figures->active_ns = count_subtract(figures->active_ns, earlier->active_ns);
	if (earlier->histogram.count)
		histogram_subtract(&figures->histogram, &earlier->histogram);
}

static void forget_heat(struct series *series)
{
	size_t old = 0;

	while (old < series->heat.count &&
	       series->heat.items[old].second + HEAT_SECONDS <= series->second)
		old++;
	if (!old)
		return;
	series->heat.count -= old;
	memmove(series->heat.items, series->heat.items + old,
	        series->heat.count * sizeof(struct heat_cell));
}

void series_advance(struct series *series, uint32_t second)
{
	series->skipped = 0;
	if (second <= series->second)
		return;
	for (uint32_t i = 1; i <= MIN_OF(second - series->second, RECENT_SECONDS); i++) {
		struct figures *old = &series->seconds[(series->second + i) % RECENT_SECONDS];

		figures_subtract(&series->recent, old);
		figures_clear(old);
	}
	series->skipped = second - series->second - 1;
	series->second = second;
	/* Old cells are dropped in batches, to avoid moving every cell each second. */
	if (series->heat.count &&
	    series->heat.items[0].second + HEAT_SECONDS + HEAT_SLACK_SECONDS <= second)
		forget_heat(series);
}

/* The gain of a late reading is spread over the seconds that had no reading. They would otherwise
 * look idle. */
static void add_heat(struct series *series, const struct histogram *gained)
{
	uint64_t counts[OCTAVE_COUNT];

	histogram_octaves(gained, counts);
	for (uint32_t back = MIN_OF(series->skipped, RECENT_SECONDS) + 1; back--;) {
		for (uint32_t octave = 0; octave < OCTAVE_COUNT; octave++) {
			uint64_t part = counts[octave] ? counts[octave] / (back + 1) : 0;

			counts[octave] -= part;
			if (part)
				vec_push(&series->heat,
				         (struct heat_cell){series->second - back, octave, part});
		}
	}
}

static void forget_recent_self(struct series *series)
{
	series->recent.self_ns = series->recent.self_of_ns = 0;
	for (size_t i = 0; i < RECENT_SECONDS; i++)
		series->seconds[i].self_ns = series->seconds[i].self_of_ns = 0;
	series->self_is_stale = false;
}

static void add_gain(struct series *series, const struct figures *gain)
{
	if (series->self_is_stale && gain->total_ns)
		forget_recent_self(series);
	figures_add(&series->whole, gain);
	figures_add(&series->recent, gain);
	figures_add(&series->seconds[series->second % RECENT_SECONDS], gain);
	if (gain->histogram.count)
		add_heat(series, &gain->histogram);
}

void series_read(struct series *series, struct figures *reading, uint64_t max_ns, bool history)
{
	struct figures gain = {0};

	reading->self_of_ns = reading->total_ns;
	figures_add(&gain, reading);
	figures_subtract(&gain, &series->reading);
	if (history)
		figures_add(&series->whole, &gain);
	else
		add_gain(series, &gain);
	figures_clear(&gain);
	figures_clear(&series->reading);
	series->reading = *reading;
	series->max_ns = max_ns;
	*reading = (struct figures){0};
}

void series_idle(struct series *series, uint64_t active_ns)
{
	series->reading.active_ns += active_ns;
	add_gain(series, &(struct figures){.active_ns = active_ns});
}

void series_share_time(struct series *series, const struct series *whole)
{
	series->whole.active_ns = whole->whole.active_ns;
	series->recent.active_ns = whole->recent.active_ns;
	for (size_t i = 0; i < RECENT_SECONDS; i++)
		series->seconds[i].active_ns = whole->seconds[i].active_ns;
}

void series_forget_recent(struct series *series)
{
	figures_clear(&series->recent);
	for (size_t i = 0; i < RECENT_SECONDS; i++)
		figures_clear(&series->seconds[i]);
}

void series_zero(struct series *series)
{
	figures_clear(&series->whole);
	series_forget_recent(series);
	vec_free(&series->heat);
}

void series_free(struct series *series)
{
	series_zero(series);
	figures_clear(&series->reading);
}

uint64_t series_percentile(const struct series *series, const struct figures *figures,
                           double percent)
{
	uint64_t ns = histogram_percentile(&figures->histogram, percent);

	/* The exact maximum is known only for the whole trace. Use it if it falls in the highest
	 * bucket of these figures. */
	if (ns && series->max_ns && percent >= 100 && bucket_of(ns) == bucket_of(series->max_ns))
		return series->max_ns;
	return series->max_ns ? MIN_OF(ns, series->max_ns) : ns;
}

uint64_t figures_outer_ns(const struct figures *figures)
{
	return count_subtract(figures->total_ns, figures->nested_ns);
}

uint64_t figures_error_ns(const struct figures *figures)
{
	return report_outer_error_ns(&(struct report_function){.total_ns = figures->total_ns,
	                                                       .nested_ns = figures->nested_ns,
	                                                       .error_ns = figures->error_ns});
}

uint64_t figures_self_ns(const struct figures *figures)
{
	if (!figures->self_of_ns || figures->self_of_ns == figures->total_ns)
		return figures->self_ns;

	double share = MIN_OF((double)figures->self_ns / (double)figures->self_of_ns, 1);

	return (uint64_t)(share * (double)MIN_OF(figures->total_ns, INT64_MAX));
}

double figures_rate(const struct figures *figures, uint64_t amount)
{
	return figures->active_ns ? (double)amount * NS_PER_S / (double)figures->active_ns : 0;
}
