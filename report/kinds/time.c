/* How the figures of `sonde time` are saved, sorted, merged and subtracted. */
#include "report/kinds/time.h"

#include "report/fields.h"

static const char *const engine_names[] = {"none", "jump", "trap", "mixed", "kernel", NULL};

const char *report_engine_name(enum report_engine engine)
{
	return engine_names[engine];
}

uint64_t report_percentile(const struct report_function *function, double percent)
{
	uint64_t ns = histogram_percentile(&function->histogram, percent);

	if (!function->histogram.count || !function->max_ns)
		return ns;
	return MIN_OF(MAX_OF(ns, function->min_ns), function->max_ns);
}

uint64_t report_outer_ns(const struct report_function *function)
{
	return count_subtract(function->total_ns, function->nested_ns);
}

uint64_t report_outer_error_ns(const struct report_function *function)
{
	if (function->error_ns <= function->total_ns / REPORT_ERROR_PARTS)
		return 0;
	if (!function->total_ns)
		return function->error_ns;
	return (uint64_t)((unsigned __int128)function->error_ns * report_outer_ns(function) /
	                  function->total_ns);
}

#define RECORD struct report_value
static const struct field value_fields[] = {
        FIELD(name, STRING, ALWAYS),
        FIELD(type, STRING),
        FIELD(value, VALUE, ALWAYS),
};
static const struct schema value_schema = SCHEMA(value_fields);
#undef RECORD

static int compare_slow_calls(const void *left, const void *right)
{
	const struct report_slow_call *a = left, *b = right;

	return COMPARE(b->duration_ns, a->duration_ns)
	               ?: COMPARE(a->start_unix_ns, b->start_unix_ns);
}

#define RECORD struct report_slow_call
static const struct field slow_call_fields[] = {
        FIELD(duration_ns, COUNT, REQUIRED, .key = KEY_NAME),
        FIELD(start_unix_ns, COUNT),
        FIELD(elapsed_ns, COUNT),
        FIELD(pid, ID),
        FIELD(tid, ID, ALWAYS, .key = KEY_NAME),
        FIELD(stack, STACK, ALWAYS),
        FIELD(args, LIST, ALWAYS, .items = &value_schema),
        FIELD(retval, VALUE, ALWAYS),
        FIELD(retval_type, STRING),
        FIELD(why, OBJECT, .items = &report_why_schema),
};
static const struct schema slow_call_schema =
        SCHEMA(slow_call_fields, .compare = compare_slow_calls);
#undef RECORD

struct report_slow_call report_slow_call_copy(const struct report_slow_call *call)
{
	struct report_slow_call copy;

	schema_copy(&slow_call_schema, &copy, call);
	return copy;
}

void report_slow_call_free(struct report_slow_call *call)
{
	schema_free(&slow_call_schema, call);
}

static int compare_in_flight(const void *left, const void *right)
{
	const struct report_in_flight *a = left, *b = right;

	return COMPARE(b->age_ns, a->age_ns) ?: COMPARE(a->tid, b->tid);
}

#define RECORD struct report_in_flight
static const struct field in_flight_fields[] = {
        FIELD(pid, ID),
        FIELD(tid, ID, ALWAYS),
        FIELD(age_ns, COUNT, REQUIRED),
        FIELD(before_attach, FLAG),
        FIELD(goroutine, COUNT),
        FIELD(stack, STACK, ALWAYS),
};
static const struct schema in_flight_schema =
        SCHEMA(in_flight_fields, .compare = compare_in_flight);
#undef RECORD

/* The struct has nested_ns and the file has outer_ns, so that a missing one means no nesting. */
static uint64_t thread_outer_ns(const void *record)
{
	const struct report_thread_figures *thread = record;

	return count_subtract(thread->total_ns, thread->nested_ns);
}

static bool thread_has_nested(const void *thread)
{
	return ((const struct report_thread_figures *)thread)->nested_ns;
}

static void restore_thread_nested(void *record, uint64_t outer_ns)
{
	struct report_thread_figures *thread = record;

	thread->nested_ns = count_subtract(thread->total_ns, outer_ns);
}

static uint64_t function_outer_ns(const void *function)
{
	return report_outer_ns(function);
}

static bool knows_nested(const void *function)
{
	return ((const struct report_function *)function)->knows_nested;
}

static void restore_function_nested(void *record, uint64_t outer_ns)
{
	struct report_function *function = record;

	function->nested_ns = count_subtract(function->total_ns, outer_ns);
	function->knows_nested = true;
}

/* A minimum means nothing where no call returned. */
static uint64_t merge_minimum(uint64_t a_ns, uint64_t a_returns, uint64_t b_ns, uint64_t b_returns)
{
	if (!a_returns || !b_returns)
		return a_returns ? a_ns : b_ns;
	return MIN_OF(a_ns, b_ns);
}

static void narrow_range(uint64_t *min_ns, uint64_t *max_ns, uint64_t earlier_min_ns,
                         uint64_t earlier_max_ns, const struct histogram *histogram)
{
	uint64_t least_ns = *min_ns;

	schema_narrow(max_ns, earlier_max_ns, histogram, true);
	schema_narrow(min_ns, earlier_min_ns, histogram, false);
	if (histogram->count)
		*max_ns = MAX_OF(*max_ns, least_ns);
	*min_ns = MIN_OF(*min_ns, *max_ns);
}

static int compare_thread_figures(const void *left, const void *right)
{
	const struct report_thread_figures *a = left, *b = right;

	return COMPARE(b->total_ns, a->total_ns) ?: COMPARE(a->tid, b->tid);
}

static void merge_thread_figures(const struct schema *schema, void *record, const void *other)
{
	const struct report_thread_figures *from = other;
	struct report_thread_figures *into = record;
	uint64_t min_ns = merge_minimum(into->min_ns, into->returns, from->min_ns, from->returns);

	schema_merge_fields(schema, into, from);
	into->min_ns = min_ns;
}

static void narrow_thread_figures(void *record, const void *earlier)
{
	const struct report_thread_figures *then = earlier;
	struct report_thread_figures *now = record;

	narrow_range(&now->min_ns, &now->max_ns, then->min_ns, then->max_ns, &now->histogram);
}

#define RECORD struct report_thread_figures
static const struct field thread_figures_fields[] = {
        FIELD(tid, ID, REQUIRED, .key = KEY_NAME),
        FIELD(calls, COUNT, ALWAYS, SUM),
        FIELD(returns, COUNT, ALWAYS, SUM),
        FIELD(total_ns, COUNT, ALWAYS, SUM),
        FIELD(self_ns, COUNT, ALWAYS, SUM),
        FIELD(min_ns, COUNT, ALWAYS),
        FIELD(max_ns, COUNT, ALWAYS, MAXIMUM),
        FIELD(histogram, HISTOGRAM, ALWAYS, SUM),
        FIELD(nested_ns, COUNT, NEVER, SUM),
        DERIVED("outer_ns", thread_outer_ns, .when = thread_has_nested,
                .restore = restore_thread_nested),
        FIELD(error_ns, COUNT, SUM),
};
static const struct schema thread_figures_schema =
        SCHEMA(thread_figures_fields, .compare = compare_thread_figures,
               .merge = merge_thread_figures, .after_subtract = narrow_thread_figures);
#undef RECORD

static uint64_t p50_ns(const void *function)
{
	return report_percentile(function, 50);
}

static uint64_t p90_ns(const void *function)
{
	return report_percentile(function, 90);
}

static uint64_t p99_ns(const void *function)
{
	return report_percentile(function, 99);
}

static int compare_functions(const void *left, const void *right)
{
	const struct report_function *a = left, *b = right;

	return COMPARE(report_outer_ns(b), report_outer_ns(a)) ?: COMPARE(b->calls, a->calls)
	       ?: report_compare_text(a->name, b->name) ?: report_compare_text(a->object, b->object)
	       ?: COMPARE(a->address, b->address);
}

static void merge_function(const struct schema *schema, void *record, const void *other)
{
	const struct report_function *from = other;
	struct report_function *into = record;
	uint64_t min_ns = merge_minimum(into->min_ns, into->returns, from->min_ns, from->returns);
	size_t slowest = MAX_OF(into->slowest.count, from->slowest.count);
	bool from_glob = into->from_glob && from->from_glob;

	schema_merge_fields(schema, into, from);
	into->min_ns = min_ns;
	into->from_glob = from_glob;
	into->inlined |= from->inlined;
	into->untimed |= from->untimed;
	into->approximate |= from->approximate;
	into->at_least |= from->at_least;
	if (from->engine != REPORT_ENGINE_NONE && from->engine != into->engine)
		into->engine =
		        into->engine == REPORT_ENGINE_NONE && from->engine == REPORT_ENGINE_KERNEL
		                ? REPORT_ENGINE_KERNEL
		                : REPORT_ENGINE_MIXED;
	vec_sort(&into->slowest, compare_slow_calls);
	while (into->slowest.count > MAX_OF(slowest, (size_t)REPORT_SLOWEST_KEPT))
		report_slow_call_free(&into->slowest.items[--into->slowest.count]);
}

static void narrow_function(void *record, const void *earlier)
{
	const struct report_function *then = earlier;
	struct report_function *now = record;

	narrow_range(&now->min_ns, &now->max_ns, then->min_ns, then->max_ns, &now->histogram);
	vec_foreach (call, &now->slowest)
		if (now->returns)
			now->max_ns = MAX_OF(now->max_ns, call->duration_ns);
}

#define RECORD struct report_function
static const struct field function_fields[] = {
        FIELD(name, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(symbol, STRING, .key = KEY_EXACTLY),
        FIELD(object, STRING, ALWAYS, .key = KEY_SAME),
        FIELD(location, STRING, .key = KEY_EXACTLY),
        FIELD(address, ADDRESS, .key = KEY_EXACTLY),
        FIELD(id, COUNT),
        FIELD(from_glob, FLAG),
        FIELD(inlined, FLAG),
        FIELD(untimed, FLAG),
        FIELD(approximate, FLAG),
        FIELD(at_least, FLAG),
        FIELD(engine, CHOICE, REQUIRED, .choices = engine_names),
        FIELD(reason, STRING),
        FIELD(note, STRING),
        FIELD(calls, COUNT, REQUIRED, SUM),
        FIELD(returns, COUNT, REQUIRED, SUM),
        FIELD(abandoned, COUNT, SUM),
        FIELD(total_ns, COUNT, REQUIRED, SUM),
        FIELD(nested_ns, COUNT, NEVER, SUM),
        DERIVED("outer_ns", function_outer_ns, .when = knows_nested,
                .restore = restore_function_nested),
        FIELD(error_ns, COUNT, SUM, .when = knows_nested),
        FIELD(knows_nested, FLAG, NEVER),
        FIELD(self_ns, COUNT, REQUIRED, SUM),
        FIELD(min_ns, COUNT, REQUIRED),
        FIELD(max_ns, COUNT, REQUIRED, MAXIMUM),
        DERIVED("p50_ns", p50_ns, ALWAYS),
        DERIVED("p90_ns", p90_ns, ALWAYS),
        DERIVED("p99_ns", p99_ns, ALWAYS),
        FIELD(histogram, HISTOGRAM, REQUIRED, SUM),
        FIELD(heatmap, HEATMAP, SUM),
        FIELD(paused, FLAG),
        FIELD(paused_ns, COUNT, ALWAYS, SUM),
        FIELD(in_flight, LIST, ALWAYS, .items = &in_flight_schema),
        FIELD(cut_short, LIST, .items = &in_flight_schema),
        FIELD(slowest, LIST, ALWAYS, .rule = RULE_EVENTS, .items = &slow_call_schema),
        FIELD(why, OBJECT, SUM, .items = &report_why_schema),
        FIELD(threads, LIST, SUM, .items = &thread_figures_schema),
};
const struct schema report_function_schema =
        SCHEMA(function_fields, .compare = compare_functions, .merge = merge_function,
               .after_subtract = narrow_function);
#undef RECORD

static bool is_probed(const void *function)
{
	return ((const struct report_function *)function)->engine != REPORT_ENGINE_NONE;
}

static bool is_not_probed(const void *function)
{
	return !is_probed(function);
}

#define RECORD struct report_time
static const struct field time_fields[] = {
        FIELD(slower_ns, COUNT, MAXIMUM),
        FIELD(trap_error_ns, COUNT, MAXIMUM),
        FIELD(functions, LIST, SUM, .items = &report_function_schema, ALWAYS, .select = is_probed),
        NAMED_FIELD("not_probed", functions, LIST, .items = &report_function_schema, ALWAYS,
                    .select = is_not_probed, .alias = true),
};
const struct schema report_time_schema = SCHEMA(time_fields);
