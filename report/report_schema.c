/* The fields that every kind of report has. */
#include "report/fields.h"
#include "report/kind.h"

#define RECORD struct report_thread
static const struct field thread_fields[] = {
        FIELD(pid, ID, .key = KEY_NAME),
        FIELD(tid, ID, REQUIRED, .key = KEY_NAME),
        FIELD(name, STRING),
};
static const struct schema thread_schema = SCHEMA(thread_fields);
#undef RECORD

static int compare_losses(const void *left, const void *right)
{
	const struct report_loss *a = left, *b = right;

	return COMPARE(b->count, a->count) ?: report_compare_text(a->reason, b->reason);
}

#define RECORD struct report_loss
static const struct field loss_fields[] = {
        FIELD(reason, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(count, COUNT, REQUIRED, SUM),
};
static const struct schema loss_schema = SCHEMA(loss_fields, .compare = compare_losses);
#undef RECORD

#define RECORD struct report_left_out
static const struct field left_out_fields[] = {
        FIELD(name, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(amount, COUNT, REQUIRED, SUM),
};
static const struct schema left_out_schema = SCHEMA(left_out_fields);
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

static bool takes_patterns(const void *report)
{
	return ((const struct report *)report)->kind->takes_patterns;
}

/* The fields of the run and of the parts are saved in the same object as these. */
#define RECORD struct report
static const struct field report_fields[] = {
        FIELD(merged_runs, LIST, .items = &report_run_schema),
        FIELD(is_interval, FLAG),
        FIELD(interval_start_ns, COUNT),
        DERIVED("lost", lost, ALWAYS),
        FIELD(losses, LIST, REQUIRED, SUM, .items = &loss_schema),
        FIELD(warnings, STRINGS, ALWAYS),
        FIELD(notes, STRINGS),
        FIELD(unmatched, STRINGS, .rule = RULE_COMMON, .when = takes_patterns),
        FIELD(overhead_percent, REAL, MAXIMUM),
        FIELD(overhead_least_percent, REAL, MAXIMUM),
        FIELD(overhead_most_percent, REAL, MAXIMUM),
        FIELD(threads, LIST, SUM, .items = &thread_schema),
        FIELD(narrowed_by, STRINGS),
        FIELD(left_out, LIST, SUM, .items = &left_out_schema),
};
const struct schema report_schema = SCHEMA(report_fields);
