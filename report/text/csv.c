/* A row per function, lock or sampled function, under the names that JSON uses. */
#include "report/text/csv.h"

#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "report/kinds/profile_shares.h"
#include "report/kinds/time.h"
#include "ui/formats/render.h"

static bool begins_line(const struct buffer *out)
{
	return !out->size || out->data[out->size - 1] == '\n';
}

void csv_text(struct buffer *out, const char *text)
{
	struct buffer cell = {0};

	text_add_printable(&cell, text);

	const char *at = buffer_text(&cell), *first = at + strspn(at, " ");
	/* Some spreadsheets split at semicolons. An empty first cell must not look like none. */
	bool quoted = strpbrk(at, ",;\"") || (!*at && begins_line(out));

	buffer_printf(out, "%s%s%s", begins_line(out) ? "" : ",", quoted ? "\"" : "",
	              *first && strchr("=+-@", *first) ? "'" : "");
	for (; *at; at++)
		buffer_add(out, *at == '"' ? "\"\"" : at, *at == '"' ? 2 : 1);
	buffer_add(out, "\"", quoted);
	buffer_free(&cell);
}

void csv_count(struct buffer *out, uint64_t count)
{
	buffer_printf(out, "%s%" PRIu64, begins_line(out) ? "" : ",", count);
}

void csv_end_row(struct buffer *out)
{
	buffer_add(out, "\n", 1);
}

static void add_counts(struct buffer *out, const uint64_t *counts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		csv_count(out, counts[i]);
}

static void add_function(struct buffer *out, const struct report_function *function)
{
	const uint64_t counts[] = {
	        function->calls,
	        function->returns,
	        function->total_ns,
	        function->self_ns,
	        function->min_ns,
	        function->max_ns,
	        report_percentile(function, 50),
	        report_percentile(function, 90),
	        report_percentile(function, 99),
	        function->paused_ns,
	        function->abandoned,
	        function->in_flight.count,
	};

	csv_text(out, function->name);
	csv_text(out, function->object);
	csv_text(out, report_engine_name(function->engine));
	add_counts(out, counts, ARRAY_SIZE(counts));
	buffer_printf(out, ",0x%" PRIx64, function->address);
	csv_text(out, function->location);
	csv_count(out, report_outer_ns(function));
	csv_count(out, function->error_ns);
	csv_end_row(out);
}

static void add_lock(struct buffer *out, const struct report_lock *lock)
{
	const uint64_t counts[] = {
	        lock->acquisitions,
	        lock->contentions,
	        lock->wait_ns,
	        lock->hold_ns,
	        lock->failures,
	        report_lock_percentile(&lock->wait_histogram, lock->max_wait_ns, 50),
	        report_lock_percentile(&lock->wait_histogram, lock->max_wait_ns, 99),
	        lock->max_wait_ns,
	        report_lock_percentile(&lock->hold_histogram, lock->max_hold_ns, 50),
	        report_lock_percentile(&lock->hold_histogram, lock->max_hold_ns, 99),
	        lock->max_hold_ns,
	};

	csv_text(out, lock->name);
	buffer_printf(out, ",0x%" PRIx64, lock->address);
	csv_text(out, lock->kind);
	add_counts(out, counts, ARRAY_SIZE(counts));
	csv_end_row(out);
}

static void add_profile(struct buffer *out, const struct report *report)
{
	share_list shares = shares_by_function(report);

	buffer_printf(out, "name,self_samples,total_samples\n");
	vec_foreach (share, &shares) {
		csv_text(out, share->name);
		csv_count(out, share->self);
		csv_count(out, share->total);
		csv_end_row(out);
	}
	vec_free(&shares);
}

void render_csv(const struct report *report, struct buffer *out)
{
	if (report->kind == &report_kind_time) {
		buffer_printf(out,
		              "name,object,engine,calls,returns,total_ns,self_ns,min_ns,max_ns,"
		              "p50_ns,p90_ns,p99_ns,paused_ns,abandoned,in_flight,address,"
		              "location,outer_ns,error_ns\n");
		vec_foreach (function, &report_time(report)->functions)
			if (function->engine != REPORT_ENGINE_NONE)
				add_function(out, function);
	} else if (report->kind == &report_kind_locks) {
		buffer_printf(out, "name,address,kind,acquisitions,contentions,wait_ns,hold_ns,"
		                   "failures,p50_wait_ns,p99_wait_ns,max_wait_ns,p50_hold_ns,"
		                   "p99_hold_ns,max_hold_ns\n");
		vec_foreach (lock, &report_locks(report)->locks)
			add_lock(out, lock);
	} else {
		add_profile(out, report);
	}
}
