/* From the timing analysis's rows to a report. */
#include <string.h>

#include "analyses/timing/private.h"
#include "analyses/timing/python.h"
#include "analyses/timing/salvage.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "engine/loaded.h"
#include "report/kinds/time.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"
#include "symbols/object_name.h"

enum {
	IN_FLIGHT_KEPT = 1000, /* the oldest, of each function */
	CUT_SHORT_KEPT = 16,
};

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
	return MIN_OF(MAX_OF(value, least), most);
}

static uint64_t clamp_to_bucket(uint64_t ns, unsigned bucket)
{
	return clamp(ns, bucket_lo_ns(bucket),
	             bucket == BUCKET_COUNT - 1 ? INT64_MAX : bucket_lo_ns(bucket + 1) - 1);
}

static uint64_t multiply(uint64_t a, uint64_t b)
{
	uint64_t product;

	return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : MIN_OF(product, INT64_MAX);
}

/* A running thread's words are read at slightly different times, and a target can overwrite them.
 * The histogram is taken as true, and the rest is made to agree with it. */
static struct report_thread_figures reconcile(const struct timing_figures *figures)
{
	const struct histogram *histogram = &figures->histogram;
	struct report_thread_figures out = {.returns = histogram->count};

	out.calls = clamp(figures->calls, out.returns, INT64_MAX);
	if (!out.returns)
		return out;
	out.min_ns = clamp_to_bucket(~figures->inverted_min_ns, histogram->bins.items[0].bucket);
	out.max_ns = clamp_to_bucket(figures->max_ns, vec_last(&histogram->bins)->bucket);
	out.min_ns = MIN_OF(out.min_ns, out.max_ns);
	out.total_ns = clamp(figures->total_ns,
	                     count_add(multiply(out.min_ns, out.returns - 1), out.max_ns),
	                     multiply(out.max_ns, out.returns));
	out.self_ns = MIN_OF(figures->self_ns, out.total_ns);
	out.nested_ns = count_subtract(out.total_ns, MAX_OF(figures->outer_ns, out.self_ns));
	out.error_ns = figures->error_ns;
	histogram_merge(&out.histogram, histogram);
	return out;
}

/* Takes over the text. */
static void add_note(struct report_function *function, char *text)
{
	char *old = function->note;

	function->note = old ? mem_printf("%s; %s", old, text) : mem_strdup(text);
	free(old);
	free(text);
}

static void describe_probes(const struct timing_row *row, struct report_function *function)
{
	static const enum report_engine engines[] = {[PROBE_NONE] = REPORT_ENGINE_NONE,
	                                             [PROBE_JUMP] = REPORT_ENGINE_JUMP,
	                                             [PROBE_TRAP] = REPORT_ENGINE_TRAP,
	                                             [PROBE_MIXED] = REPORT_ENGINE_MIXED};
	const char *reason = row->verdict.reason;

	function->engine = engines[row->verdict.engine];
	if (row->is_ifunc)
		reason = "an ifunc that has chosen no implementation in its own file";
	else if (!reason && row->verdict.engine == PROBE_NONE)
		reason = "its probes were not planted";
	if (reason && row->verdict.engine == PROBE_JUMP)
		add_note(function, mem_strdup(reason));
	else if (reason)
		function->reason = mem_strdup(reason);
	if (row->note)
		add_note(function, mem_strdup(row->note));
	if (row->alias && !(row->note && strstr(row->note, row->alias)))
		add_note(function, mem_printf("the same code as %s", row->alias));
	if (row->is_too_costly && row->paused_at_rate <= 0)
		add_note(function, mem_strdup("its trap stops the target at each system call"));
	else if (row->is_too_costly)
		add_note(function, mem_printf("too hot (~%s calls/s)",
		                              text_count_short(row->paused_at_rate).text));
}

static void describe_region(const struct timing_row *row, struct report_function *function)
{
	const struct region *region = row->region;
	char *caveat = region_caveat(region);

	function->inlined = region->is_inlined;
	function->untimed = region->untimed;
	function->approximate = region->inexact || (row->lacks_probe && row->verdict.engine);
	function->at_least = region->may_lack_work;
	if (region->location && !row->has_function)
		function->location = mem_strdup(region->location);
	if (caveat)
		add_note(function, caveat);
	if (row->lacks_probe && row->verdict.engine)
		add_note(function,
		         mem_strdup("some of its probes are missing, so the figures may be wrong"));
}

void timing_describe_figures(const struct timing_figures *figures, struct report_function *function)
{
	struct report_thread_figures agreed = reconcile(figures);

	function->calls = agreed.calls;
	function->returns = agreed.returns;
	function->total_ns = agreed.total_ns;
	function->self_ns = agreed.self_ns;
	function->nested_ns = agreed.nested_ns;
	function->error_ns = agreed.error_ns;
	function->knows_nested = true;
	function->min_ns = agreed.min_ns;
	function->max_ns = agreed.max_ns;
	histogram_free(&function->histogram);
	function->histogram = agreed.histogram;
}

static struct report_function describe_row(const struct timing *timing,
                                           const struct timing_row *row, bool brief)
{
	struct report_function function = {
	        .name = mem_strdup(row->name),
	        .symbol = row->symbol ? mem_strdup(row->symbol) : NULL,
	        .object = mem_strdup(object_name(row->file->path)),
	        .address = row->addr,
	        .id = row->id,
	        .from_glob = !timing_row_is_exact(row),
	        .paused = row->paused,
	        .abandoned = row->abandoned,
	        .paused_ns = row->paused_ns,
	};

	timing_describe_figures(&row->figures, &function);
	if (row->idle_since_ns)
		function.paused_ns += count_subtract(timing_now_ns(timing), row->idle_since_ns);
	if (!brief)
		heatmap_merge(&function.heatmap, &row->heatmap);
	describe_probes(row, &function);
	if (row->region)
		describe_region(row, &function);
	if (row->python.is_one)
		function.location = mem_printf("%s:%u", row->file->path, row->python.line);
	if (python_timing_note(row))
		add_note(&function, mem_strdup(python_timing_note(row)));
	return function;
}

/* What one report needs to know of each row, by id. */
struct row_notes {
	uint64_t calls_before, in_flight;
	size_t place; /* one more than its index in the report's functions, or 0 */
};

struct collection {
	struct timing *timing;
	struct report *report;
	engine_call_vec calls;
	struct row_notes *rows;
	size_t row_count;
};

static struct report_function *function_of(const struct collection *collection, uint64_t id)
{
	size_t place = id <= collection->row_count ? collection->rows[id].place : 0;

	return place ? &report_time(collection->report)->functions.items[place - 1] : NULL;
}

/* Reads the calls, then the calls in flight, and then the returns. A call that is in neither of the
 * last two was abandoned. In any other order, a call that is merely running could seem so. */
static void read_figures(struct collection *collection)
{
	struct timing *timing = collection->timing;

	timing_read_threads(timing);
	pthread_mutex_lock(&timing->lock);
	collection->row_count = timing->rows.count;
	collection->rows = mem_array(collection->row_count + 1, sizeof(struct row_notes));
	vec_foreach (row, &timing->rows)
		collection->rows[(*row)->id].calls_before = (*row)->figures.calls;
	pthread_mutex_unlock(&timing->lock);

	timing_calls_in_flight(timing, &collection->calls);
	vec_foreach (call, &collection->calls)
		if (call->function <= collection->row_count && !call->was_cut_short)
			collection->rows[call->function].in_flight++;
	timing_read_threads(timing);
}

static void count_abandoned(struct timing *timing, struct timing_row *row,
                            const struct row_notes *notes)
{
	uint64_t abandoned = count_subtract(
	        notes->calls_before, count_add(row->figures.histogram.count, notes->in_flight));

	if (row->region && row->region->untimed)
		abandoned = 0; /* those calls were never meant to return */
	if (abandoned != row->abandoned || notes->in_flight || row->had_calls_in_flight)
		row->version = timing->version;
	row->abandoned = abandoned;
	row->had_calls_in_flight = notes->in_flight;
}

/* Returns the version that the rows were taken at. */
static uint64_t add_rows(struct collection *collection, const struct timing_query *query)
{
	struct timing *timing = collection->timing;
	struct report *report = collection->report;

	pthread_mutex_lock(&timing->lock);
	for (size_t id = 1; id <= collection->row_count; id++) {
		struct timing_row *row = timing_row(timing, id);

		count_abandoned(timing, row, &collection->rows[id]);
		if (row->version <= query->since)
			continue;
		if (row->shown) {
			vec_push(&report_time(report)->functions,
			         describe_row(timing, row, query->brief));
			collection->rows[id].place = report_time(report)->functions.count;
		} else if (row->was_shown && query->gone) {
			vec_push(query->gone, row->id);
		}
	}
	uint64_t version = timing->version++;

	/* Rows that appeared meanwhile belong to the next report. */
	for (size_t id = collection->row_count + 1; id <= timing->rows.count; id++)
		timing_row(timing, id)->version = timing->version;
	pthread_mutex_unlock(&timing->lock);
	return version;
}

static int compare_ages(const void *a, const void *b)
{
	return COMPARE(((const struct engine_call *)b)->age_ns,
	               ((const struct engine_call *)a)->age_ns);
}

static void add_calls_in_flight(struct collection *collection)
{
	vec_sort(&collection->calls, compare_ages);
	vec_foreach (call, &collection->calls) {
		struct report_function *function = function_of(collection, call->function);
		struct report_in_flight open = {.pid = call->pid,
		                                .tid = call->tid,
		                                .age_ns = MIN_OF(call->age_ns, INT64_MAX),
		                                .goroutine_record = call->goroutine};

		if (function && call->was_cut_short && function->cut_short.count < CUT_SHORT_KEPT)
			vec_push(&function->cut_short, open);
		if (!function || call->was_cut_short || function->in_flight.count == IN_FLIGHT_KEPT)
			continue;
		uint64_t all = collection->rows[call->function].in_flight;

		vec_push(&function->in_flight, open);
		if (function->in_flight.count == IN_FLIGHT_KEPT && all > IN_FLIGHT_KEPT)
			add_note(function, mem_printf("%s calls in flight; the oldest are listed",
			                              text_count(all).text));
	}
}

static void add_thread(const struct collection *collection, const struct timing_thread *thread)
{
	map_foreach (entry, &thread->figures) {
		struct report_function *function = function_of(collection, entry->key);

		if (!function)
			continue;
		vec_push(&function->threads, reconcile(entry->value));
		vec_last(&function->threads)->tid = thread->tid;
	}
}

static void add_threads(const struct collection *collection)
{
	map_foreach (entry, &collection->timing->threads)
		add_thread(collection, entry->value);
	vec_foreach (thread, &collection->timing->ended_threads)
		add_thread(collection, *thread);
}

static void look_up(struct timing *timing, struct report_function *function)
{
	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, function->id);

	pthread_mutex_unlock(&timing->lock);
	timing_look_up_source(timing, row);
	if (row->location)
		function->location = mem_strdup(row->location);
	if (row->unseen_copies)
		add_note(function, mem_strdup(row->unseen_copies));
}

/* Debug information is slow to read, so only for functions that were asked for by name. */
static void add_debug_information(const struct collection *collection)
{
	size_t lookups = 0;

	vec_foreach (function, &report_time(collection->report)->functions)
		if (function_of(collection, function->id) == function && !function->from_glob &&
		    lookups++ < LOOKUPS_MOST)
			look_up(collection->timing, function);
}

void timing_add_losses(const struct arena *arena, const uint64_t *before, struct report *report)
{
	static const char *const reasons[LOSS_KINDS] = {
	        [LOSS_THREADS] = "too many threads at once",
	        [LOSS_FRAMES] = "too many calls in flight",
	        [LOSS_ARENA] = "no memory left for figures",
	        [LOSS_PYTHON_DEPTH] = "Python calls so deep that those inside them were not seen",
	};
	struct arena_header *header = arena->header;

	for (size_t kind = 0; kind < LOSS_KINDS; kind++)
		report_add_loss(report, reasons[kind],
		                count_add(count_subtract(__atomic_load_n(&header->lost[kind],
		                                                         __ATOMIC_RELAXED),
		                                         before[kind]),
		                          0));
}

static void warn_of_refused(struct timing *timing, struct report *report)
{
	pthread_mutex_lock(&timing->lock);
	if (timing->functions_refused)
		report_add_string(&report->warnings,
		                  "a trace holds at most %s functions, and the rest were not "
		                  "probed; use narrower patterns",
		                  text_count(FUNCTION_LIMIT - 1).text);
	pthread_mutex_unlock(&timing->lock);
}

static void add_unmatched(struct timing *timing, bool explain, struct report *report)
{
	vec_foreach (item, &timing->requests) {
		const struct timing_request *request = *item;
		struct error why = {0};

		pthread_mutex_lock(&timing->lock);
		bool missed = timing_request_is_unmatched(request);

		pthread_mutex_unlock(&timing->lock);
		if (!missed)
			continue;
		report_add_string(&report->unmatched, "%s",
		                  pattern_text(request->patterns.items[0]));
		if (explain) {
			if (!python_timing_explain_miss(timing, request, &why))
				loaded_explain_miss(timing->engine, request->patterns.items[0],
				                    &why);
			report_add_string(&report->warnings, "%s", why.message);
		}
	}
}

void timing_note_errors(struct report *report)
{
	const struct report_function *worst = NULL;
	size_t count = 0;

	vec_foreach (function, &report_time(report)->functions) {
		if (!report_outer_error_ns(function))
			continue;
		count++;
		if (!worst || function->error_ns > worst->error_ns)
			worst = function;
	}
	if (worst)
		report_add_string(&report->notes,
		                  "what sonde's probes and stops cost inside %s%s is known only "
		                  "roughly, so %s",
		                  worst->name, count > 1 ? " and others" : "",
		                  count > 1 ? "their totals are ranges" : "its total is a range");
}

static void add_whole_trace(struct timing *timing, bool brief, struct report *report)
{
	warn_of_refused(timing, report);
	python_timing_warn(timing, report);
	add_unmatched(timing, timing->stop_ns && !brief, report);
	timing_report_overhead(timing, brief, report);
	report_time(report)->slower_ns = timing->options.slower_ns;
	if (timing->latest.costs.trap_stops_ns)
		report_time(report)->trap_error_ns = timing->latest.costs.unseen_ns;
	if (!brief)
		timing_note_errors(report);
}

uint64_t timing_report(struct timing *timing, const struct timing_query *query,
                       struct report *report)
{
	struct collection collection = {.timing = timing, .report = report};
	static const struct timing_query everything = {0};

	query = query ? query : &everything;
	read_figures(&collection);
	uint64_t version = add_rows(&collection, query);

	add_calls_in_flight(&collection);
	if (query->per_thread)
		add_threads(&collection);
	if (!query->brief)
		add_debug_information(&collection);
	timing_add_losses(engine_arena(timing->engine), timing->lost_before, report);
	add_whole_trace(timing, query->brief, report);
	vec_free(&collection.calls);
	free(collection.rows);
	return version;
}

struct timing_notes timing_save(struct timing *timing, struct report *report)
{
	timing_read_threads(timing);
	pthread_mutex_lock(&timing->lock);
	size_t count = timing->rows.count;

	vec_foreach (row, &timing->rows)
		if ((*row)->shown)
			vec_push(&report_time(report)->functions,
			         describe_row(timing, *row, false));
	/* The newest rows may be too new to be shown, and then a later checkpoint must have them.
	 */
	while (count && !timing->rows.items[count - 1]->was_shown)
		count--;
	pthread_mutex_unlock(&timing->lock);
	add_whole_trace(timing, false, report);
	struct timing_notes notes = {count, timing_ns_per_tick(timing), timing->lane, {0}};

	memcpy(notes.lost_before, timing->lost_before, sizeof(notes.lost_before));
	return notes;
}

bool timing_has_rows_beyond(const struct timing *timing, size_t count)
{
	return __atomic_load_n(&timing->row_count, __ATOMIC_ACQUIRE) > count;
}
