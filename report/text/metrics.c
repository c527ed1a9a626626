#include "report/text/metrics.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "stats/histogram.h"

/* Every host gives the same bounds, from 16 ns to 69 s, so that a fleet's histograms add up. */
enum {
	FIRST_OCTAVE = 4,
	LAST_OCTAVE = 36
};

struct series {
	uint64_t value; /* for a histogram, its sum */
	struct histogram histogram;
};

void metrics_label(struct metrics *metrics, const char *name, const char *value)
{
	struct buffer *labels = &metrics->labels, text = {0};

	text_add_printable(&text, value);
	buffer_printf(labels, "%s%s=\"", labels->size ? "," : "", name);
	for (const char *at = buffer_text(&text); *at; at++) {
		buffer_add(labels, "\\", *at == '\\' || *at == '"');
		buffer_add(labels, at, 1);
	}
	buffer_add(labels, "\"", 1);
	buffer_free(&text);
}

struct histogram *metrics_observe(struct metrics *metrics, uint64_t value)
{
	buffer_printf(&metrics->labels, "%s%s", metrics->labels.size ? "," : "",
	              metrics->shared_labels);

	struct dict_entry *entry = dict_add(&metrics->series, dict_text(metrics->labels.data, 0));
	struct series *series = entry->value = entry->value ?: mem_zalloc(sizeof(*series));

	buffer_free(&metrics->labels);
	series->value = count_add(series->value, value);
	return &series->histogram;
}

/* Writes the exact number, without trailing zeros. */
static void add_seconds(struct buffer *out, uint64_t ns)
{
	buffer_printf(out, "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S, ns % NS_PER_S);
	while (out->data[out->size - 1] == '0' && out->data[out->size - 2] != '.')
		out->size--;
}

static void write_buckets(struct buffer *out, const char *name, const char *labels,
                          const struct series *series)
{
	uint64_t counts[OCTAVE_COUNT], below = 0;

	histogram_octaves(&series->histogram, counts);
	for (unsigned octave = 0; octave <= LAST_OCTAVE; octave++) {
		if (octave >= FIRST_OCTAVE) {
			buffer_printf(out, "%s_bucket{%s,le=\"", name, labels);
			add_seconds(out, octave_lo_ns(octave));
			buffer_printf(out, "\"} %" PRIu64 "\n", below);
		}
		below = count_add(below, counts[octave]);
	}
	buffer_printf(out, "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n%s_count{%s} %" PRIu64 "\n",
	              name, labels, series->histogram.count, name, labels, series->histogram.count);
}

void metrics_flush(struct metrics *metrics, enum metric_type type, const char *name,
                   const char *help)
{
	struct buffer *out = metrics->out;

	if (!metrics->series.entries.count)
		return;
	buffer_printf(out, "# HELP %s %s\n", name, help);
	if (type != METRIC_COUNTER && type != METRIC_SECONDS_COUNTER)
		buffer_printf(out, "# TYPE %s %s\n", name,
		              type == METRIC_HISTOGRAM ? "histogram" : "gauge");
	vec_foreach (entry, &metrics->series.entries) {
		const char *labels = (*entry)->bytes;
		struct series *series = (*entry)->value;

		if (type == METRIC_HISTOGRAM)
			write_buckets(out, name, labels, series);
		buffer_printf(out, "%s%s{%s} ", name, type == METRIC_HISTOGRAM ? "_sum" : "",
		              labels);
		if (type == METRIC_COUNTER || type == METRIC_GAUGE)
			buffer_printf(out, "%" PRIu64, series->value);
		else
			add_seconds(out, series->value);
		buffer_add(out, "\n", 1);
		histogram_free(&series->histogram);
	}
	dict_free_with_values(&metrics->series);
}
