/* report_sort(). Ties are broken by name, so that equal reports always look the same. */
#include <string.h>

#include "base/macros.h"
#include "report/report.h"

static int compare_text(const char *a, const char *b)
{
	return strcmp(a ? a : "", b ? b : "");
}

static int compare_stacks(const report_stack *a, const report_stack *b)
{
	for (size_t i = 0; i < a->count && i < b->count; i++) {
		int order = compare_text(a->items[i].name, b->items[i].name)
		                    ?: compare_text(a->items[i].location, b->items[i].location);

		if (order)
			return order;
	}
	return COMPARE(a->count, b->count);
}

static int compare_slow_calls(const void *left, const void *right)
{
	const struct report_slow_call *a = left, *b = right;

	return COMPARE(b->duration_ns, a->duration_ns)
	               ?: COMPARE(a->start_unix_ns, b->start_unix_ns);
}

static int compare_in_flight(const void *left, const void *right)
{
	const struct report_in_flight *a = left, *b = right;

	return COMPARE(b->age_ns, a->age_ns) ?: COMPARE(a->tid, b->tid);
}

static int compare_thread_figures(const void *left, const void *right)
{
	const struct report_thread_figures *a = left, *b = right;

	return COMPARE(b->total_ns, a->total_ns) ?: COMPARE(a->tid, b->tid);
}

static int compare_functions(const void *left, const void *right)
{
	const struct report_function *a = left, *b = right;

	return COMPARE(report_outer_ns(b), report_outer_ns(a)) ?: COMPARE(b->calls, a->calls)
	       ?: compare_text(a->name, b->name) ?: compare_text(a->object, b->object)
	       ?: COMPARE(a->address, b->address);
}

static int compare_blames(const void *left, const void *right)
{
	const struct report_blame *a = left, *b = right;

	return COMPARE(b->wait_ns, a->wait_ns) ?: compare_stacks(&a->stack, &b->stack);
}

static int compare_locks(const void *left, const void *right)
{
	const struct report_lock *a = left, *b = right;

	return COMPARE(b->wait_ns, a->wait_ns) ?: COMPARE(b->contentions, a->contentions)
	       ?: COMPARE(b->acquisitions, a->acquisitions) ?: compare_text(a->name, b->name)
	       ?: COMPARE(a->address, b->address);
}

static int compare_conditions(const void *left, const void *right)
{
	const struct report_condition *a = left, *b = right;

	return COMPARE(b->wait_ns, a->wait_ns) ?: compare_text(a->name, b->name);
}

static int compare_episodes(const void *left, const void *right)
{
	const struct report_episode *a = left, *b = right;

	return COMPARE(a->start_unix_ns, b->start_unix_ns) ?: COMPARE(a->tid, b->tid);
}

static int compare_samples(const void *left, const void *right)
{
	const struct report_sample *a = left, *b = right;

	return COMPARE(b->count, a->count) ?: compare_stacks(&a->stack, &b->stack)
	       ?: compare_text(a->syscall, b->syscall) ?: COMPARE(a->tid, b->tid);
}

static int compare_losses(const void *left, const void *right)
{
	const struct report_loss *a = left, *b = right;

	return COMPARE(b->count, a->count) ?: compare_text(a->reason, b->reason);
}

void report_sort(struct report *report)
{
	vec_foreach (function, &report->functions) {
		vec_sort(&function->slowest, compare_slow_calls);
		vec_sort(&function->in_flight, compare_in_flight);
		vec_sort(&function->cut_short, compare_in_flight);
		vec_sort(&function->threads, compare_thread_figures);
	}
	vec_foreach (lock, &report->locks) {
		vec_sort(&lock->waiters, compare_blames);
		vec_sort(&lock->holders, compare_blames);
	}
	vec_foreach (condition, &report->conditions)
		vec_sort(&condition->waiters, compare_blames);
	vec_sort(&report->functions, compare_functions);
	vec_sort(&report->locks, compare_locks);
	vec_sort(&report->conditions, compare_conditions);
	vec_sort(&report->episodes, compare_episodes);
	vec_sort(&report->samples, compare_samples);
	vec_sort(&report->losses, compare_losses);
}
