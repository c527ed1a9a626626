/* Writes metrics as text that is both OpenMetrics and the older Prometheus format, which
 * node_exporter's textfile collector reads. The two disagree on a counter's TYPE line, so counters
 * have none. For each series, give its labels and then observe it; then flush the metric. */
#pragma once
#include "base/buffer.h"
#include "base/dict.h"

/* The values of histograms and of the types in seconds are given in nanoseconds. */
enum metric_type {
	METRIC_COUNTER,
	METRIC_SECONDS_COUNTER,
	METRIC_GAUGE,
	METRIC_SECONDS_GAUGE,
	METRIC_HISTOGRAM,
};

/* Set the first two, and leave the rest zeroed. After a flush it holds no memory. */
struct metrics {
	struct buffer *out;
	const char *shared_labels; /* of every series */
	struct buffer labels;      /* of the next series */
	struct dict series;        /* of the metric in hand, by their labels */
};

/* The value may be untrusted, or NULL. */
void metrics_label(struct metrics *metrics, const char *name, const char *value);

/* Adds to the series that has the labels given since the last call, so namesakes share a series.
 * For a histogram, `value` is its sum, and the caller merges its durations into the result. */
struct histogram *metrics_observe(struct metrics *metrics, uint64_t value);

/* Writes the series observed since the last flush as one metric, unless there are none. */
void metrics_flush(struct metrics *metrics, enum metric_type type, const char *name,
                   const char *help);
