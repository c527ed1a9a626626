/* Text that is at once OpenMetrics and the older Prometheus format, which node_exporter's textfile
 * collector reads. The two disagree on a counter's TYPE line, so counters go without one. */
#include <inttypes.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "report/kinds/profile_shares.h"
#include "report/kinds/time.h"
#include "ui/formats/render.h"

/* Every host gives the same bounds, from 16 ns to 69 s, or a fleet could not be summed. */
enum {
	FIRST_OCTAVE = 4,
	LAST_OCTAVE = 36
};

enum metric_type {
	METRIC_COUNTER,
	METRIC_SECONDS_COUNTER,
	METRIC_GAUGE,
	METRIC_SECONDS_GAUGE,
	METRIC_HISTOGRAM,
};

struct series {
	char *labels;
	uint64_t value; /* for a histogram, its sum */
	struct histogram histogram;
};

/* Collects one metric at a time. Namesakes, such as static functions, share a series. */
struct writer {
	struct buffer *out;
	struct buffer target, labels;
	struct map by_labels;
	VEC(struct series *) series;
};

static void add_label(struct buffer *labels, const char *name, const char *value)
{
	struct buffer text = {0};

	text_add_printable(&text, value);
	buffer_printf(labels, "%s%s=\"", labels->size ? "," : "", name);
	for (const char *at = buffer_text(&text); *at; at++) {
		buffer_add(labels, "\\", *at == '\\' || *at == '"');
		buffer_add(labels, at, 1);
	}
	buffer_add(labels, "\"", 1);
	buffer_free(&text);
}

/* Names the target, so that the files of two traces on one host do not clash. */
static void label_target(struct buffer *labels, const struct report *report)
{
	char *program = report_program(report);

	add_label(labels, "program", program);
	if (report->run.pids.count && !report->merged_runs.count)
		buffer_printf(labels, ",pid=\"%d\"", report->run.pids.items[0]);
	free(program);
}

/* Adds to the series with the labels given since the last call. */
static struct series *observe(struct writer *writer, uint64_t value)
{
	buffer_printf(&writer->labels, "%s%s", writer->labels.size ? "," : "",
	              buffer_text(&writer->target));

	uint64_t key = map_hash(writer->labels.data, writer->labels.size, 0);
	struct series *series = map_get(&writer->by_labels, key);

	if (!series) {
		series = mem_zalloc(sizeof(*series));
		series->labels = buffer_take(&writer->labels);
		map_put(&writer->by_labels, key, series);
		vec_push(&writer->series, series);
	}
	writer->labels.size = 0;
	series->value = count_add(series->value, value);
	return series;
}

/* Exact, and with no zeros to spare. */
static void add_seconds(struct buffer *out, uint64_t ns)
{
	buffer_printf(out, "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S, ns % NS_PER_S);
	while (out->data[out->size - 1] == '0' && out->data[out->size - 2] != '.')
		out->size--;
}

static void write_buckets(struct buffer *out, const char *name, const struct series *series)
{
	uint64_t counts[OCTAVE_COUNT], below = 0;

	histogram_octaves(&series->histogram, counts);
	for (unsigned octave = 0; octave <= LAST_OCTAVE; octave++) {
		if (octave >= FIRST_OCTAVE) {
			buffer_printf(out, "%s_bucket{%s,le=\"", name, series->labels);
			add_seconds(out, octave_lo_ns(octave));
			buffer_printf(out, "\"} %" PRIu64 "\n", below);
		}
		below = count_add(below, counts[octave]);
	}
	buffer_printf(out, "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n%s_count{%s} %" PRIu64 "\n",
	              name, series->labels, series->histogram.count, name, series->labels,
	              series->histogram.count);
}

/* Writes the series observed so far as one metric, and starts afresh. */
static void flush(struct writer *writer, enum metric_type type, const char *name, const char *help)
{
	struct buffer *out = writer->out;

	if (writer->series.count)
		buffer_printf(out, "# HELP %s %s\n", name, help);
	if (writer->series.count && type != METRIC_COUNTER && type != METRIC_SECONDS_COUNTER)
		buffer_printf(out, "# TYPE %s %s\n", name,
		              type == METRIC_HISTOGRAM ? "histogram" : "gauge");
	vec_foreach (item, &writer->series) {
		struct series *series = *item;

		if (type == METRIC_HISTOGRAM)
			write_buckets(out, name, series);
		buffer_printf(out, "%s%s{%s} ", name, type == METRIC_HISTOGRAM ? "_sum" : "",
		              series->labels);
		if (type == METRIC_COUNTER || type == METRIC_GAUGE)
			buffer_printf(out, "%" PRIu64, series->value);
		else
			add_seconds(out, series->value);
		buffer_add(out, "\n", 1);
		histogram_free(&series->histogram);
		free(series->labels);
		free(series);
	}
	vec_free(&writer->series);
	map_free(&writer->by_labels);
}

static struct series *observe_function(struct writer *writer,
                                       const struct report_function *function, uint64_t value)
{
	add_label(&writer->labels, "function", function->name);
	add_label(&writer->labels, "object", function->object);
	return observe(writer, value);
}

/* Thousands of idle series would burden Prometheus, so an uncalled match has only its counter. */
static bool is_detailed(const struct report_function *function)
{
	return function->engine != REPORT_ENGINE_NONE &&
	       (function->calls || function->returns || function->in_flight.count ||
	        !function->from_glob);
}

static void write_functions(struct writer *writer, const struct report *report)
{
	vec_foreach (function, &report_time(report)->functions)
		if (is_detailed(function))
			histogram_merge(
			        &observe_function(writer, function, function->total_ns)->histogram,
			        &function->histogram);
	flush(writer, METRIC_HISTOGRAM, "sonde_call_duration_seconds",
	      "How long the calls that returned took, callees included.");
	vec_foreach (function, &report_time(report)->functions)
		if (function->engine != REPORT_ENGINE_NONE)
			observe_function(writer, function, function->calls);
	flush(writer, METRIC_COUNTER, "sonde_calls_total", "Calls entered.");
	vec_foreach (function, &report_time(report)->functions)
		if (is_detailed(function))
			observe_function(writer, function, function->self_ns);
	flush(writer, METRIC_SECONDS_COUNTER, "sonde_call_self_seconds_total",
	      "Time in the function, less that in traced callees.");
	vec_foreach (function, &report_time(report)->functions)
		if (is_detailed(function))
			observe_function(writer, function, function->in_flight.count);
	flush(writer, METRIC_GAUGE, "sonde_calls_in_flight", "Calls that have not yet returned.");
	vec_foreach (function, &report_time(report)->functions)
		if (function->paused_ns)
			observe_function(writer, function, function->paused_ns);
	flush(writer, METRIC_SECONDS_COUNTER, "sonde_paused_seconds_total",
	      "Time for which the probe was paused and counted nothing.");
}

static struct series *observe_lock(struct writer *writer, const struct report_lock *lock,
                                   uint64_t value)
{
	add_label(&writer->labels, "lock", lock->name);
	add_label(&writer->labels, "kind", lock->kind);
	return observe(writer, value);
}

static void write_locks(struct writer *writer, const struct report *report)
{
	vec_foreach (lock, &report_locks(report)->locks)
		observe_lock(writer, lock, lock->acquisitions);
	flush(writer, METRIC_COUNTER, "sonde_lock_acquisitions_total", "Times the lock was taken.");
	vec_foreach (lock, &report_locks(report)->locks)
		observe_lock(writer, lock, lock->contentions);
	flush(writer, METRIC_COUNTER, "sonde_lock_contentions_total",
	      "Times a thread had to wait for the lock.");
	vec_foreach (lock, &report_locks(report)->locks)
		if (lock->wait_histogram.count)
			histogram_merge(&observe_lock(writer, lock, lock->wait_ns)->histogram,
			                &lock->wait_histogram);
	flush(writer, METRIC_HISTOGRAM, "sonde_lock_wait_seconds",
	      "How long threads waited for a contended lock.");
	vec_foreach (lock, &report_locks(report)->locks)
		if (lock->contentions && lock->hold_histogram.count)
			histogram_merge(&observe_lock(writer, lock, lock->hold_ns)->histogram,
			                &lock->hold_histogram);
	flush(writer, METRIC_HISTOGRAM, "sonde_lock_hold_seconds",
	      "How long a lock that has seen contention was held.");
	vec_foreach (condition, &report_locks(report)->conditions) {
		add_label(&writer->labels, "condition", condition->name);
		observe(writer, condition->wait_ns);
	}
	flush(writer, METRIC_SECONDS_COUNTER, "sonde_condition_wait_seconds_total",
	      "Time spent waiting for the condition variable.");
	if (report->kind == &report_kind_locks)
		observe(writer, report_locks(report)->deadlocks.count);
	flush(writer, METRIC_GAUGE, "sonde_deadlocks",
	      "Cycles of threads that wait for each other.");
}

static void write_samples(struct writer *writer, const struct report *report)
{
	share_list shares = shares_by_function(report);

	vec_foreach (share, &shares) {
		if (!share->self)
			continue;
		add_label(&writer->labels, "function", share->name);
		observe(writer, share->self);
	}
	flush(writer, METRIC_COUNTER, "sonde_samples_total",
	      "Samples taken in the function itself.");
	vec_free(&shares);
}

void render_openmetrics(const struct report *report, struct buffer *out)
{
	struct writer writer = {.out = out};

	label_target(&writer.target, report);
	write_functions(&writer, report);
	write_locks(&writer, report);
	write_samples(&writer, report);
	observe(&writer, report_lost(report));
	flush(&writer, METRIC_COUNTER, "sonde_lost_events_total", "Events that were dropped.");
	observe(&writer, report->run.duration_ns);
	flush(&writer, METRIC_SECONDS_GAUGE, "sonde_traced_seconds", "How long the trace has run.");
	buffer_printf(out, "# EOF\n");
	buffer_free(&writer.target);
	buffer_free(&writer.labels);
}
