/* The table of the kind "locks": how its reports compare, and what they give each format. */
#include <inttypes.h>

#include "base/buffer.h"
#include "base/embed.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "report/kind.h"
#include "report/kinds/locks.h"
#include "report/report_diff.h"
#include "report/schema.h"
#include "report/text/csv.h"
#include "report/text/metrics.h"
#include "report/text/page.h"
#include "stats/chance.h"

EMBED_TEXT(locks_script, "report/kinds/locks.js");

static void visit_threads(const struct report *report, report_thread_visitor *visit, void *context)
{
	vec_foreach (lock, &report_locks(report)->locks)
		visit(lock->held_by, context);
	vec_foreach (episode, &report_locks(report)->episodes)
		visit(episode->tid, context);
	vec_foreach (deadlock, &report_locks(report)->deadlocks)
		vec_foreach (thread, &deadlock->threads)
			visit(thread->tid, context);
}

static bool has_locks_to_show(const struct page *page, const struct report *report)
{
	vec_foreach (lock, &report_locks(report)->locks)
		if (!page->brief || lock->contentions)
			return true;
	return report_locks(report)->deadlocks.count;
}

/* ---- Comparing ---- */

/* What a lock's waiting is averaged over. */
static uint64_t lock_uses(const struct report_lock *lock)
{
	return report_lock_only_waits(lock) ? lock->contentions : lock->acquisitions;
}

static struct diff_side lock_side(const struct report_lock *lock)
{
	if (!lock || !lock_uses(lock))
		return (struct diff_side){0};
	return (struct diff_side){.count = lock_uses(lock),
	                          .ns[DIFF_MEAN] = lock->wait_ns / lock_uses(lock)};
}

static struct spread lock_spread(const struct report_lock *lock)
{
	double wait_ns = (double)lock->wait_ns;
	struct spread spread = spread_of(&lock->wait_histogram, lock_uses(lock),
	                                 wait_ns / (double)lock_uses(lock));

	/* With no histogram, the waits are taken to vary by as much as they last. */
	if (!lock->wait_histogram.count)
		spread.squares = 2 * wait_ns * wait_ns / (double)MAX_OF(lock->contentions, 1);
	return spread;
}

/* Only the acquisitions that waited count as evidence, however many others there were. */
static double lock_chance(const struct report_lock *then, const struct report_lock *now)
{
	if (!then || !now || !lock_uses(then) || !lock_uses(now))
		return 1;
	uint64_t evidence = MIN_OF(MAX_OF(then->contentions, now->contentions),
	                           MIN_OF(lock_uses(then), lock_uses(now)));

	return chance_of_mean_gap(lock_spread(then), lock_spread(now), (double)evidence - 1);
}

static void compare_lock(struct report_diff *diff, const void *then, const void *now)
{
	const struct report_lock *named = now ?: then;

	diff_add_timed_row(diff,
	                   (struct diff_row){named->name, NULL, lock_side(then), lock_side(now),
	                                     .chance = lock_chance(then, now)},
	                   DIFF_ERROR_NS);
}

static uint64_t count_uses(const struct report *report)
{
	uint64_t uses = 0;

	vec_foreach (lock, &report_locks(report)->locks)
		uses = count_add(uses, lock_uses(lock));
	return uses;
}

static bool has_only_waits(const struct report *report)
{
	vec_foreach (lock, &report_locks(report)->locks)
		if (!report_lock_only_waits(lock))
			return false;
	return true;
}

static bool add_diff_rows(struct report_diff *diff, struct error *err)
{
	static const struct diff_method of_waits = {
	        DIFF_OF_MEANS, "mean wait",        "LOCK",
	        "WAITS",       .work = count_uses, .work_noun = "wait"};

	(void)err;
	if (has_only_waits(diff->before) && has_only_waits(diff->after))
		diff->method = &of_waits;
	diff_add_pairs(diff, &report_lock_schema, &report_locks(diff->before)->locks,
	               &report_locks(diff->after)->locks, compare_lock);
	return true;
}

/* ---- CSV and metrics ---- */

static void add_csv_row(struct buffer *out, const struct report_lock *lock)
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
	csv_counts(out, counts, ARRAY_SIZE(counts));
	csv_end_row(out);
}

static void write_csv(const struct report *report, struct buffer *out)
{
	buffer_printf(out, "name,address,kind,acquisitions,contentions,wait_ns,hold_ns,"
	                   "failures,p50_wait_ns,p99_wait_ns,max_wait_ns,p50_hold_ns,"
	                   "p99_hold_ns,max_hold_ns\n");
	vec_foreach (lock, &report_locks(report)->locks)
		add_csv_row(out, lock);
}

static struct histogram *observe_lock(struct metrics *metrics, const struct report_lock *lock,
                                      uint64_t value)
{
	metrics_label(metrics, "lock", lock->name);
	metrics_label(metrics, "kind", lock->kind);
	return metrics_observe(metrics, value);
}

static void write_metrics(const struct report *report, struct metrics *metrics)
{
	vec_foreach (lock, &report_locks(report)->locks)
		observe_lock(metrics, lock, lock->acquisitions);
	metrics_flush(metrics, METRIC_COUNTER, "sonde_lock_acquisitions_total",
	              "Times the lock was taken.");
	vec_foreach (lock, &report_locks(report)->locks)
		observe_lock(metrics, lock, lock->contentions);
	metrics_flush(metrics, METRIC_COUNTER, "sonde_lock_contentions_total",
	              "Times a thread had to wait for the lock.");
	vec_foreach (lock, &report_locks(report)->locks)
		if (lock->wait_histogram.count)
			histogram_merge(observe_lock(metrics, lock, lock->wait_ns),
			                &lock->wait_histogram);
	metrics_flush(metrics, METRIC_HISTOGRAM, "sonde_lock_wait_seconds",
	              "How long threads waited for a contended lock.");
	vec_foreach (lock, &report_locks(report)->locks)
		if (lock->contentions && lock->hold_histogram.count)
			histogram_merge(observe_lock(metrics, lock, lock->hold_ns),
			                &lock->hold_histogram);
	metrics_flush(metrics, METRIC_HISTOGRAM, "sonde_lock_hold_seconds",
	              "How long a lock that has seen contention was held.");
	vec_foreach (condition, &report_locks(report)->conditions) {
		metrics_label(metrics, "condition", condition->name);
		metrics_observe(metrics, condition->wait_ns);
	}
	metrics_flush(metrics, METRIC_SECONDS_COUNTER, "sonde_condition_wait_seconds_total",
	              "Time spent waiting for the condition variable.");
	if (report->kind == &report_kind_locks)
		metrics_observe(metrics, report_locks(report)->deadlocks.count);
	metrics_flush(metrics, METRIC_GAUGE, "sonde_deadlocks",
	              "Cycles of threads that wait for each other.");
}

/* ---- Stacks and the timeline ---- */

enum {
	LOCK_WAIT_NS,
	LOCK_CAUSED_NS,
	LOCK_CONTENTIONS
};

static struct stack_legend stack_legend(const struct report *report)
{
	(void)report;
	return (struct stack_legend){.types = {[LOCK_WAIT_NS] = {"delay", "nanoseconds"},
	                                       [LOCK_CAUSED_NS] = {"caused", "nanoseconds"},
	                                       [LOCK_CONTENTIONS] = {"contentions", "count"}},
	                             .title = "waiting"};
}

/* Of a sum of waits whose number varies too. A stack has no histogram, so its waits are taken to
 * vary as the lock's do, and at least by as much as they last. long_wait_ns is the lock's mean
 * wait, with each weighed by its length. */
static double wait_variance(double long_wait_ns, uint64_t wait_ns, uint64_t count)
{
	double mean_ns = (double)wait_ns / (double)MAX_OF(count, 1);

	return (double)wait_ns * MAX_OF(long_wait_ns, 2 * mean_ns);
}

static void visit_lock(const struct report_lock *lock, stack_visitor *visit, void *context)
{
	struct weighted_stack rest = {
	        .stack = &(const report_stack){0},
	        .values = {[LOCK_WAIT_NS] = lock->wait_ns, [LOCK_CONTENTIONS] = lock->contentions},
	};
	char *leaf = mem_printf("[%s]", lock->name);
	double long_wait_ns =
	        spread_of(&lock->wait_histogram, 0, 0).squares / (double)MAX_OF(lock->wait_ns, 1);

	rest.leaf = leaf;
	vec_foreach (blame, &lock->waiters) {
		struct weighted_stack waiter = {
		        leaf,
		        &blame->stack,
		        {[LOCK_WAIT_NS] = blame->wait_ns, [LOCK_CONTENTIONS] = blame->count},
		        .variance = wait_variance(long_wait_ns, blame->wait_ns, blame->count),
		};

		for (size_t i = 0; i < STACK_VALUES; i++)
			rest.values[i] = count_subtract(rest.values[i], waiter.values[i]);
		visit(&waiter, context);
	}
	vec_foreach (blame, &lock->holders)
		visit(&(struct weighted_stack){leaf, &blame->stack,
		                               .values[LOCK_CAUSED_NS] = blame->wait_ns},
		      context);
	rest.variance = wait_variance(long_wait_ns, rest.values[LOCK_WAIT_NS],
	                              rest.values[LOCK_CONTENTIONS]);
	/* Waits whose stacks were lost still belong to the lock. */
	if (rest.values[LOCK_WAIT_NS] || rest.values[LOCK_CONTENTIONS])
		visit(&rest, context);
	free(leaf);
}

static void visit_stacks(const struct report *report, stack_visitor *visit, void *context)
{
	vec_foreach (lock, &report_locks(report)->locks)
		visit_lock(lock, visit, context);
}

static void add_events(const struct report *report, timeline_events *events)
{
	vec_foreach (episode, &report_locks(report)->episodes) {
		char *name =
		        mem_printf("%s %s", episode->holding ? "hold" : "wait for", episode->lock);

		vec_push(events,
		         (struct timeline_event){name, episode->holding ? "lock hold" : "lock wait",
		                                 episode->pid, episode->tid, episode->start_unix_ns,
		                                 episode->duration_ns, .stack = &episode->stack});
	}
}

const struct report_kind report_kind_locks = {
        .name = "locks",
        .schema = &report_locks_schema,
        .empty = &(const struct report_locks){0},
        .main_list = "locks",
        .text = page_locks,
        .diff = &(const struct diff_method){DIFF_OF_MEANS, "wait per acquisition", "LOCK",
                                            "ACQUIRED", add_diff_rows, report_locks_pool,
                                            count_uses, "acquisition"},
        .threads = visit_threads,
        .csv = write_csv,
        .metrics = write_metrics,
        .stacks = visit_stacks,
        .stack_legend = stack_legend,
        .timeline = add_events,
        .adds_text = has_locks_to_show,
        .html_script = locks_script,
};
