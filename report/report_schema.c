/* The fields of a report. Saved reports rely on every name here: add to them, and change none. */
#include "base/macros.h"
#include "report/schema.h"

/* Each table below first defines RECORD as the struct that it describes. */
#define NAMED(json, member, kind, ...)                                                             \
	{                                                                                          \
		.name = (json), .type = FIELD_##kind, .offset = offsetof(RECORD, member),          \
		__VA_ARGS__                                                                        \
	}
#define FIELD(member, kind, ...) NAMED(#member, member, kind, __VA_ARGS__)
#define DERIVED(json, function, ...)                                                               \
	{                                                                                          \
		.name = (json), .type = FIELD_DERIVED, .derive = (function), __VA_ARGS__           \
	}
#define SCHEMA(fields)                                                                             \
	{                                                                                          \
		sizeof(RECORD), (fields), ARRAY_SIZE(fields)                                       \
	}
#define ALWAYS .presence = SAVED_ALWAYS
#define REQUIRED .presence = SAVED_REQUIRED
#define NEVER .presence = SAVED_NEVER
#define SUM .rule = RULE_SUM
#define MAXIMUM .rule = RULE_MAX

#define RECORD struct report_value
static const struct field value_fields[] = {
        FIELD(name, STRING, ALWAYS),
        FIELD(type, STRING),
        FIELD(value, VALUE, ALWAYS),
};
static const struct schema value_schema = SCHEMA(value_fields);
#undef RECORD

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
};
const struct schema report_slow_call_schema = SCHEMA(slow_call_fields);
#undef RECORD

#define RECORD struct report_in_flight
static const struct field in_flight_fields[] = {
        FIELD(pid, ID),
        FIELD(tid, ID, ALWAYS),
        FIELD(age_ns, COUNT, REQUIRED),
        FIELD(before_attach, FLAG),
        FIELD(stack, STACK, ALWAYS),
};
static const struct schema in_flight_schema = SCHEMA(in_flight_fields);
#undef RECORD

/* The model keeps nested_ns, which is 0 for a report that has no outer_ns. */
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
const struct schema report_thread_figures_schema = SCHEMA(thread_figures_fields);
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

#define RECORD struct report_function
static const struct field function_fields[] = {
        FIELD(name, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(symbol, STRING, .key = KEY_EXACTLY),
        FIELD(object, STRING, ALWAYS, .key = KEY_SAME),
        FIELD(location, STRING, .key = KEY_EXACTLY),
        FIELD(address, ADDRESS, .key = KEY_EXACTLY),
        FIELD(id, COUNT),
        FIELD(from_glob, FLAG),
        FIELD(engine, ENGINE, REQUIRED),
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
        FIELD(slowest, LIST, ALWAYS, .rule = RULE_EVENTS, .items = &report_slow_call_schema),
        FIELD(threads, LIST, SUM, .items = &report_thread_figures_schema),
};
const struct schema report_function_schema = SCHEMA(function_fields);
#undef RECORD

#define RECORD struct report_blame
static const struct field blame_fields[] = {
        FIELD(stack, STACK, REQUIRED, .key = KEY_NAME),
        FIELD(count, COUNT, REQUIRED, SUM),
        FIELD(wait_ns, COUNT, REQUIRED, SUM),
};
static const struct schema blame_schema = SCHEMA(blame_fields);
#undef RECORD

#define RECORD struct report_lock
static const struct field lock_fields[] = {
        FIELD(name, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(address, ADDRESS, ALWAYS, .key = KEY_EXACTLY),
        FIELD(pid, ID, .key = KEY_EXACTLY),
        FIELD(kind, STRING, ALWAYS, .key = KEY_NAME),
        FIELD(first_used, STRING),
        FIELD(acquisitions, COUNT, REQUIRED, SUM),
        FIELD(contentions, COUNT, REQUIRED, SUM),
        FIELD(failures, COUNT, SUM),
        FIELD(wait_ns, COUNT, REQUIRED, SUM),
        FIELD(hold_ns, COUNT, REQUIRED, SUM),
        FIELD(max_wait_ns, COUNT, MAXIMUM),
        FIELD(max_hold_ns, COUNT, MAXIMUM),
        FIELD(wait_histogram, HISTOGRAM, ALWAYS, SUM),
        FIELD(hold_histogram, HISTOGRAM, ALWAYS, SUM),
        FIELD(waiters, LIST, ALWAYS, SUM, .items = &blame_schema),
        FIELD(holders, LIST, ALWAYS, SUM, .items = &blame_schema),
        FIELD(waiting_now, COUNT),
        FIELD(held_by, ID),
};
const struct schema report_lock_schema = SCHEMA(lock_fields);
#undef RECORD

#define RECORD struct report_condition
static const struct field condition_fields[] = {
        FIELD(name, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(address, ADDRESS, ALWAYS, .key = KEY_EXACTLY),
        FIELD(pid, ID, .key = KEY_EXACTLY),
        FIELD(waits, COUNT, REQUIRED, SUM),
        FIELD(wait_ns, COUNT, REQUIRED, SUM),
        FIELD(wait_histogram, HISTOGRAM, ALWAYS, SUM),
        FIELD(waiters, LIST, ALWAYS, SUM, .items = &blame_schema),
};
static const struct schema condition_schema = SCHEMA(condition_fields);
#undef RECORD

#define RECORD struct report_episode
static const struct field episode_fields[] = {
        FIELD(lock, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(pid, ID),
        FIELD(tid, ID, ALWAYS, .key = KEY_NAME),
        FIELD(holding, FLAG, ALWAYS, .key = KEY_NAME),
        FIELD(start_unix_ns, COUNT, REQUIRED, .key = KEY_NAME),
        FIELD(duration_ns, COUNT, REQUIRED),
        FIELD(stack, STACK),
};
static const struct schema episode_schema = SCHEMA(episode_fields);
#undef RECORD

#define RECORD struct report_deadlock_thread
static const struct field deadlock_thread_fields[] = {
        FIELD(tid, ID, REQUIRED), FIELD(waits_for, STRING, ALWAYS), FIELD(holds, STRINGS, ALWAYS),
        FIELD(wait_ns, COUNT),    FIELD(stack, STACK, ALWAYS),
};
static const struct schema deadlock_thread_schema = SCHEMA(deadlock_thread_fields);
#undef RECORD

#define RECORD struct report_deadlock
static const struct field deadlock_fields[] = {
        FIELD(threads, LIST, REQUIRED, .items = &deadlock_thread_schema),
};
static const struct schema deadlock_schema = SCHEMA(deadlock_fields);
#undef RECORD

#define RECORD struct report_order_warning
static const struct field order_warning_fields[] = {
        FIELD(first, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(second, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(stack, STACK, ALWAYS),
        FIELD(reverse_stack, STACK, ALWAYS),
};
static const struct schema order_warning_schema = SCHEMA(order_warning_fields);
#undef RECORD

#define RECORD struct report_sample
static const struct field sample_fields[] = {
        FIELD(stack, STACK, REQUIRED, .key = KEY_NAME),
        FIELD(count, COUNT, REQUIRED, SUM),
        FIELD(waiting, FLAG, .key = KEY_NAME),
        FIELD(syscall, STRING, .key = KEY_NAME),
        FIELD(tid, ID, .key = KEY_NAME),
};
const struct schema report_sample_schema = SCHEMA(sample_fields);
#undef RECORD

#define RECORD struct report_thread
static const struct field thread_fields[] = {
        FIELD(pid, ID, .key = KEY_NAME),
        FIELD(tid, ID, REQUIRED, .key = KEY_NAME),
        FIELD(name, STRING),
};
static const struct schema thread_schema = SCHEMA(thread_fields);
#undef RECORD

#define RECORD struct report_loss
static const struct field loss_fields[] = {
        FIELD(reason, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(count, COUNT, REQUIRED, SUM),
};
static const struct schema loss_schema = SCHEMA(loss_fields);
#undef RECORD

static uint64_t first_pid(const void *record)
{
	const struct report_run *run = record;

	return run->pids.count ? (uint64_t)MAX_OF(run->pids.items[0], 0) : 0;
}

static bool has_exited(const void *record)
{
	return ((const struct report_run *)record)->exited;
}

#define RECORD struct report_run
static const struct field run_fields[] = {
        FIELD(command, STRING, ALWAYS),
        DERIVED("pid", first_pid, ALWAYS),
        FIELD(pids, IDS, ALWAYS),
        FIELD(host, STRING, ALWAYS),
        FIELD(start_unix_ns, COUNT, ALWAYS),
        FIELD(duration_ns, COUNT, ALWAYS),
        FIELD(exited, FLAG),
        FIELD(exit_status, ID, .when = has_exited),
};
const struct schema report_run_schema = SCHEMA(run_fields);
#undef RECORD

static uint64_t lost(const void *report)
{
	return report_lost(report);
}

static bool is_time(const void *report)
{
	return ((const struct report *)report)->kind == REPORT_TIME;
}

static bool is_locks(const void *report)
{
	return ((const struct report *)report)->kind == REPORT_LOCKS;
}

static bool is_profile(const void *report)
{
	return ((const struct report *)report)->kind == REPORT_PROFILE;
}

static bool is_probed(const void *function)
{
	return ((const struct report_function *)function)->engine != REPORT_ENGINE_NONE;
}

static bool is_not_probed(const void *function)
{
	return !is_probed(function);
}

/* All but kind and run, whose fields are saved beside these. */
#define RECORD struct report
static const struct field report_fields[] = {
        FIELD(merged_runs, LIST, .items = &report_run_schema),
        FIELD(is_interval, FLAG),
        FIELD(interval_start_ns, COUNT),
        DERIVED("lost", lost, ALWAYS),
        FIELD(losses, LIST, ALWAYS, SUM, .items = &loss_schema),
        FIELD(warnings, STRINGS, ALWAYS),
        FIELD(notes, STRINGS),
        FIELD(unmatched, STRINGS, .when = is_time),
        FIELD(overhead_percent, REAL, MAXIMUM),
        FIELD(threads, LIST, SUM, .items = &thread_schema),

        FIELD(slower_ns, COUNT, MAXIMUM),
        FIELD(trap_error_ns, COUNT, MAXIMUM),
        FIELD(functions, LIST, SUM, .items = &report_function_schema, .when = is_time,
              .select = is_probed),
        NAMED("not_probed", functions, LIST, .items = &report_function_schema, .when = is_time,
              .select = is_not_probed, .alias = true),

        FIELD(lock_events, COUNT, SUM, .when = is_locks),
        FIELD(lock_events_recorded, COUNT, SUM, .when = is_locks),
        FIELD(locks_seen, COUNT, MAXIMUM),
        FIELD(locks, LIST, SUM, .items = &report_lock_schema, .when = is_locks),
        FIELD(conditions, LIST, SUM, .items = &condition_schema, .when = is_locks),
        FIELD(deadlocks, LIST, .items = &deadlock_schema, .when = is_locks),
        FIELD(order_warnings, LIST, SUM, .items = &order_warning_schema, .when = is_locks),
        FIELD(episodes, LIST, .rule = RULE_EVENTS, .items = &episode_schema, .when = is_locks),

        FIELD(hz, COUNT, .when = is_profile),
        FIELD(wall, FLAG, .when = is_profile),
        FIELD(sampler, STRING),
        FIELD(samples, LIST, SUM, .items = &report_sample_schema, .when = is_profile),
};
const struct schema report_schema = SCHEMA(report_fields);
