/* The table of the kind "time": how its reports compare, and what they give each format. */
#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/embed.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kind.h"
#include "report/kinds/time.h"
#include "report/report_diff.h"
#include "report/text/csv.h"
#include "report/text/metrics.h"
#include "report/text/page.h"
#include "stats/chance.h"

EMBED_TEXT(time_script, "report/kinds/time.js");

static void visit_holders(const struct report_why *why, report_thread_visitor *visit, void *context)
{
	vec_foreach (wait, &why->waits)
		visit(wait->holder, context);
}

static void visit_threads(const struct report *report, report_thread_visitor *visit, void *context)
{
	vec_foreach (function, &report_time(report)->functions) {
		visit_holders(&function->why, visit, context);
		vec_foreach (call, &function->slowest)
			visit(call->tid, context);
		vec_foreach (call, &function->in_flight)
			visit(call->tid, context);
		vec_foreach (call, &function->cut_short)
			visit(call->tid, context);
		vec_foreach (figures, &function->threads)
			visit(figures->tid, context);
	}
}

static char *summarize(const struct report *report)
{
	size_t count = report_time(report)->functions.count;

	return mem_strdup(counted(count, "function").text);
}

/* ---- Comparing ---- */

static struct diff_side function_side(const struct report_function *function)
{
	if (!function || !function->returns)
		return (struct diff_side){0};
	return (struct diff_side){
	        .count = function->returns,
	        .ns = {[DIFF_P50] = report_percentile(function, 50),
	               [DIFF_P90] = report_percentile(function, 90),
	               [DIFF_P99] = report_percentile(function, 99),
	               [DIFF_MEAN] = function->total_ns / function->returns},
	};
}

static double function_chance(enum diff_measure measure, const struct report_function *then,
                              const struct report_function *now)
{
	if (!then || !now || !then->returns || !now->returns)
		return 1;
	if (measure == DIFF_MEAN)
		return chance_of_mean_gap(spread_of(&then->histogram, then->returns,
		                                    (double)then->total_ns / (double)then->returns),
		                          spread_of(&now->histogram, now->returns,
		                                    (double)now->total_ns / (double)now->returns),
		                          (double)MIN_OF(then->returns, now->returns) - 1);
	uint64_t then_ns = function_side(then).ns[measure], now_ns = function_side(now).ns[measure];

	return then_ns < now_ns ? chance_of_percentile_gap(&then->histogram, then_ns,
	                                                   &now->histogram, now_ns)
	                        : chance_of_percentile_gap(&now->histogram, now_ns,
	                                                   &then->histogram, then_ns);
}

/* How far the probes may have put a function's measure off. The measure is taken to be off by the
 * same fraction as the function's total time. */
static uint64_t timing_error_ns(const struct report *report, const struct report_function *function,
                                enum diff_measure measure)
{
	if (!function)
		return DIFF_ERROR_NS;
	uint64_t trap_ns =
	        function->engine != REPORT_ENGINE_JUMP && function->engine != REPORT_ENGINE_KERNEL
	                ? report_time(report)->trap_error_ns
	                : 0;
	unsigned __int128 share_ns = (unsigned __int128)function_side(function).ns[measure] *
	                             function->error_ns / MAX_OF(function->total_ns, 1);

	return MAX_OF(MAX_OF(trap_ns, (uint64_t)MIN_OF(share_ns, INT64_MAX)), DIFF_ERROR_NS);
}

static void compare_function(struct report_diff *diff, const void *then, const void *now)
{
	const struct report_function *named = now ?: then;

	diff_add_timed_row(diff,
	                   (struct diff_row){named->name, named->object, function_side(then),
	                                     function_side(now),
	                                     .chance = function_chance(diff->measure, then, now)},
	                   MAX_OF(timing_error_ns(diff->before, then, diff->measure),
	                          timing_error_ns(diff->after, now, diff->measure)));
}

static bool add_diff_rows(struct report_diff *diff, struct error *err)
{
	(void)err;
	diff_add_pairs(diff, &report_function_schema, &report_time(diff->before)->functions,
	               &report_time(diff->after)->functions, compare_function);
	return true;
}

/* ---- CSV and metrics ---- */

static void add_csv_row(struct buffer *out, const struct report_function *function)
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
	csv_counts(out, counts, ARRAY_SIZE(counts));
	buffer_printf(out, ",0x%" PRIx64, function->address);
	csv_text(out, function->location);
	csv_count(out, report_outer_ns(function));
	csv_count(out, function->error_ns);
	csv_end_row(out);
}

static void write_csv(const struct report *report, struct buffer *out)
{
	buffer_printf(out, "name,object,engine,calls,returns,total_ns,self_ns,min_ns,max_ns,"
	                   "p50_ns,p90_ns,p99_ns,paused_ns,abandoned,in_flight,address,"
	                   "location,outer_ns,error_ns\n");
	vec_foreach (function, &report_time(report)->functions)
		if (function->engine != REPORT_ENGINE_NONE)
			add_csv_row(out, function);
}

static struct histogram *observe_function(struct metrics *metrics,
                                          const struct report_function *function, uint64_t value)
{
	metrics_label(metrics, "function", function->name);
	metrics_label(metrics, "object", function->object);
	return metrics_observe(metrics, value);
}

/* Thousands of idle series would burden Prometheus, so a function that only a wildcard matched and
 * that was never called gets only its count of calls. */
static bool is_detailed(const struct report_function *function)
{
	return function->engine != REPORT_ENGINE_NONE &&
	       (function->calls || function->returns || function->in_flight.count ||
	        !function->from_glob);
}

static void write_metrics(const struct report *report, struct metrics *metrics)
{
	vec_foreach (function, &report_time(report)->functions)
		if (is_detailed(function))
			histogram_merge(observe_function(metrics, function, function->total_ns),
			                &function->histogram);
	metrics_flush(metrics, METRIC_HISTOGRAM, "sonde_call_duration_seconds",
	              "How long the calls that returned took, callees included.");
	vec_foreach (function, &report_time(report)->functions)
		if (function->engine != REPORT_ENGINE_NONE)
			observe_function(metrics, function, function->calls);
	metrics_flush(metrics, METRIC_COUNTER, "sonde_calls_total", "Calls entered.");
	vec_foreach (function, &report_time(report)->functions)
		if (is_detailed(function))
			observe_function(metrics, function, function->self_ns);
	metrics_flush(metrics, METRIC_SECONDS_COUNTER, "sonde_call_self_seconds_total",
	              "Time in the function, less that in traced callees.");
	vec_foreach (function, &report_time(report)->functions)
		if (is_detailed(function))
			observe_function(metrics, function, function->in_flight.count);
	metrics_flush(metrics, METRIC_GAUGE, "sonde_calls_in_flight",
	              "Calls that have not yet returned.");
	vec_foreach (function, &report_time(report)->functions)
		if (function->paused_ns)
			observe_function(metrics, function, function->paused_ns);
	metrics_flush(metrics, METRIC_SECONDS_COUNTER, "sonde_paused_seconds_total",
	              "Time for which the probe was paused and counted nothing.");
}

/* ---- Stacks and the timeline ---- */

enum {
	TIME_SELF_NS,
	TIME_TOTAL_NS,
	TIME_CALLS
};

static struct stack_legend stack_legend(const struct report *report)
{
	(void)report;
	return (struct stack_legend){.types = {[TIME_SELF_NS] = {"self", "nanoseconds"},
	                                       [TIME_TOTAL_NS] = {"total", "nanoseconds"},
	                                       [TIME_CALLS] = {"calls", "count"}}};
}

/* Only slow calls have stacks. Each takes its share of the function's figures to its stack, and
 * the rest is given to a stack that has only the function's name. */
static void visit_function(const struct report_function *function, stack_visitor *visit,
                           void *context)
{
	struct weighted_stack rest = {
	        function->name,
	        &(const report_stack){0},
	        .values = {[TIME_SELF_NS] = function->self_ns,
	                   [TIME_TOTAL_NS] = report_outer_ns(function),
	                   [TIME_CALLS] = function->calls},
	};

	vec_foreach (call, &function->slowest) {
		if (!call->stack.count || !rest.values[TIME_TOTAL_NS])
			continue;

		uint64_t total_ns = MIN_OF(call->duration_ns, rest.values[TIME_TOTAL_NS]);
		uint64_t self_ns = (uint64_t)((unsigned __int128)rest.values[TIME_SELF_NS] *
		                              total_ns / rest.values[TIME_TOTAL_NS]);
		struct weighted_stack slow = {
		        strcmp(call->stack.items[0].name, function->name) ? function->name : NULL,
		        &call->stack,
		        .values = {[TIME_SELF_NS] = self_ns,
		                   [TIME_TOTAL_NS] = total_ns,
		                   [TIME_CALLS] = MIN_OF(rest.values[TIME_CALLS], 1)},
		};

		for (size_t i = 0; i < STACK_VALUES; i++)
			rest.values[i] -= slow.values[i];
		visit(&slow, context);
	}
	if (rest.values[TIME_CALLS] || rest.values[TIME_TOTAL_NS] || rest.values[TIME_SELF_NS])
		visit(&rest, context);
}

static void visit_stacks(const struct report *report, stack_visitor *visit, void *context)
{
	vec_foreach (function, &report_time(report)->functions)
		visit_function(function, visit, context);
}

static json_t *slow_call_details(const void *source)
{
	const struct report_slow_call *call = source;
	json_t *values = json_object(), *arguments = json_object();

	vec_foreach (arg, &call->args) {
		json_t *name = json_text(arg->name);

		json_object_set_new(arguments, json_string_value(name), json_text(arg->value));
		json_decref(name);
	}
	json_object_set_new(values, "arguments", arguments);
	if (call->elapsed_ns)
		json_object_set_new(values, "duration_ns",
		                    json_integer((json_int_t)call->duration_ns));
	if (call->retval)
		json_object_set_new(values, "returned", json_text(call->retval));
	if (report_why_total_ns(&call->why))
		json_object_set_new(values, "why", report_why_details(&call->why));
	return values;
}

/* It has no name yet. */
static struct timeline_event event_of(const struct report_slow_call *call)
{
	return (struct timeline_event){.category = "slow call",
	                               .pid = call->pid,
	                               .tid = call->tid,
	                               .start_unix_ns = call->start_unix_ns,
	                               .duration_ns = call->elapsed_ns ?: call->duration_ns,
	                               .stack = &call->stack,
	                               .details = slow_call_details,
	                               .source = call};
}

static void add_waits(const struct report *report, timeline_events *events)
{
	size_t first = events->count;

	vec_foreach (function, &report_time(report)->functions)
		vec_foreach (call, &function->slowest)
			report_why_add_events(&call->why, event_of(call), events);
	report_why_drop_repeats(events, first);
}

/* When the run that traced this process ended. The age of a call in flight counts back from it. */
static uint64_t end_of_run_ns(const struct report *report, const struct map *runs, int pid)
{
	const struct report_run *found = map_get(runs, (uint64_t)pid) ?: &report->run;

	return count_add(found->start_unix_ns, found->duration_ns);
}

static void add_events(const struct report *report, timeline_events *events)
{
	struct map runs = {0}; /* by pid */

	vec_foreach (run, &report->merged_runs)
		vec_foreach (pid, &run->pids)
			map_put(&runs, (uint64_t)*pid, run);
	vec_foreach (function, &report_time(report)->functions) {
		vec_foreach (call, &function->slowest) {
			vec_push(events, event_of(call));
			vec_last(events)->name = mem_strdup(function->name);
		}
		vec_foreach (call, &function->in_flight) {
			uint64_t end_ns = end_of_run_ns(report, &runs, call->pid);

			vec_push(events,
			         (struct timeline_event){
			                 mem_printf("%s (in flight)", function->name), "in flight",
			                 call->pid, call->tid, count_subtract(end_ns, call->age_ns),
			                 call->age_ns, .stack = &call->stack});
		}
	}
	map_free(&runs);
	add_waits(report, events);
}

static const char *timeline_advice(const struct report *report)
{
	if (report_time(report)->slower_ns)
		return NULL;
	vec_foreach (function, &report_time(report)->functions)
		if (function->slowest.count)
			return NULL;
	return "a timeline shows only the calls that --slower keeps; trace with --slower TIME";
}

const struct report_kind report_kind_time = {
        .name = "time",
        .schema = &report_time_schema,
        .empty = &(const struct report_time){0},
        .main_list = "functions",
        .text = page_time,
        .takes_patterns = true,
        .diff = &(const struct diff_method){DIFF_OF_DURATIONS, NULL, "FUNCTION", "CALLS",
                                            .add_rows = add_diff_rows},
        .threads = visit_threads,
        .summary = summarize,
        .csv = write_csv,
        .metrics = write_metrics,
        .stacks = visit_stacks,
        .stack_legend = stack_legend,
        .timeline = add_events,
        .timeline_advice = timeline_advice,
        .html_script = time_script,
};
