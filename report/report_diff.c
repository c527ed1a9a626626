#include "report/report_diff.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "report/kind.h"
#include "report/kinds/locks.h"
#include "report/kinds/profile.h"
#include "report/kinds/profile_shares.h"
#include "report/kinds/time.h"
#include "report/schema.h"
#include "stats/chance.h"

/* Taking the probes' cost out leaves about this much doubt in a time on jumps. */
#define JUMP_ERROR_NS UINT64_C(15)

/* The most chance that a comparison of two like runs may have of calling any row slower. */
#define FALSE_ALARM_CHANCE 0.03

double diff_change_percent(uint64_t before_ns, uint64_t after_ns)
{
	return ((double)after_ns - (double)before_ns) / (double)MAX_OF(before_ns, 1) * 100;
}

static void add_row(struct report_diff *diff, struct diff_row row, bool is_measurable)
{
	if (!row.before.count && !row.after.count)
		return;
	/* A function that a profile lacks has a share of 0, which compares like any other. */
	if ((row.before.count && row.after.count) || diff->kind == &report_kind_profile) {
		row.verdict = !is_measurable   ? DIFF_SAME
		              : row.change > 0 ? DIFF_SLOWER
		                               : DIFF_FASTER;
		diff->compared++;
	} else {
		row.verdict = row.after.count ? DIFF_NEW : DIFF_GONE;
		row.change = 0;
	}
	vec_push(&diff->rows, row);
}

static void add_timed_row(struct report_diff *diff, struct diff_row row, uint64_t error_ns)
{
	uint64_t before_ns = row.before.ns[diff->measure], after_ns = row.after.ns[diff->measure];
	double gained_ns = (double)after_ns - (double)before_ns;
	/* A percentile is only known to its bucket. */
	bool is_resolved =
	        diff->measure == DIFF_MEAN || bucket_of(before_ns) != bucket_of(after_ns);

	row.change = diff_change_percent(before_ns, after_ns);
	row.weight = fabs(gained_ns) * (double)(row.after.count ?: row.before.count);
	add_row(diff, row, is_resolved && fabs(gained_ns) > (double)error_ns);
}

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
	if (!then || !then->returns || !now->returns)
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

/* The doubt that the probes leave in a function's figure, which has its share of the row's. */
static uint64_t timing_error_ns(const struct report *report, const struct report_function *function,
                                enum diff_measure measure)
{
	if (!function)
		return JUMP_ERROR_NS;
	uint64_t trap_ns =
	        function->engine != REPORT_ENGINE_JUMP ? report_time(report)->trap_error_ns : 0;
	unsigned __int128 share_ns = (unsigned __int128)function_side(function).ns[measure] *
	                             function->error_ns / MAX_OF(function->total_ns, 1);

	return MAX_OF(MAX_OF(trap_ns, (uint64_t)MIN_OF(share_ns, INT64_MAX)), JUMP_ERROR_NS);
}

static void diff_functions(struct report_diff *diff, const struct report *before,
                           const struct report *after)
{
	void **matches = schema_match(&report_function_schema, &report_time(after)->functions,
	                              &report_time(before)->functions, KEY_NAME);
	bool *matched = mem_array(report_time(before)->functions.count, sizeof(*matched));

	vec_foreach (now, &report_time(after)->functions) {
		const struct report_function *then =
		        matches[now - report_time(after)->functions.items];

		if (then)
			matched[then - report_time(before)->functions.items] = true;
		add_timed_row(
		        diff,
		        (struct diff_row){now->name, now->object, function_side(then),
		                          .after = function_side(now),
		                          .chance = function_chance(diff->measure, then, now)},
		        MAX_OF(timing_error_ns(before, then, diff->measure),
		               timing_error_ns(after, now, diff->measure)));
	}
	vec_foreach (then, &report_time(before)->functions)
		if (!matched[then - report_time(before)->functions.items])
			add_timed_row(diff,
			              (struct diff_row){then->name, then->object,
			                                .before = function_side(then)},
			              0);
	free(matched);
	free(matches);
}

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

/* However many acquisitions there were, the evidence is in those that waited. */
static double lock_chance(const struct report_lock *then, const struct report_lock *now)
{
	if (!then || !lock_uses(then) || !lock_uses(now))
		return 1;
	uint64_t evidence = MIN_OF(MAX_OF(then->contentions, now->contentions),
	                           MIN_OF(lock_uses(then), lock_uses(now)));

	return chance_of_mean_gap(lock_spread(then), lock_spread(now), (double)evidence - 1);
}

static void diff_locks(struct report_diff *diff, const struct report *before,
                       const struct report *after)
{
	void **matches = schema_match(&report_lock_schema, &report_locks(after)->locks,
	                              &report_locks(before)->locks, KEY_NAME);
	bool *matched = mem_array(report_locks(before)->locks.count, sizeof(*matched));

	vec_foreach (now, &report_locks(after)->locks) {
		const struct report_lock *then = matches[now - report_locks(after)->locks.items];

		if (then)
			matched[then - report_locks(before)->locks.items] = true;
		add_timed_row(diff,
		              (struct diff_row){now->name, NULL, lock_side(then),
		                                .after = lock_side(now),
		                                .chance = lock_chance(then, now)},
		              JUMP_ERROR_NS);
	}
	vec_foreach (then, &report_locks(before)->locks)
		if (!matched[then - report_locks(before)->locks.items])
			add_timed_row(diff,
			              (struct diff_row){then->name, .before = lock_side(then)}, 0);
	free(matched);
	free(matches);
}

static struct diff_side share_side(struct proportion share)
{
	return (struct diff_side){.count = share.hits,
	                          .share_percent = (double)share.hits / (double)share.all * 100};
}

static void add_share_row(struct report_diff *diff, const char *name, const uint64_t self[2],
                          const uint64_t samples[2])
{
	const struct proportion then = {self[0], samples[0]}, now = {self[1], samples[1]};
	struct diff_row row = {.name = name, .before = share_side(then), .after = share_side(now)};

	row.change = row.after.share_percent - row.before.share_percent;
	row.weight = fabs(row.change);
	row.chance =
	        row.change > 0 ? chance_of_more_hits(then, now) : chance_of_more_hits(now, then);
	add_row(diff, row, row.weight > 0);
}

static uint64_t key_of(const struct share *share)
{
	return map_hash(share->name, strlen(share->name), 0);
}

static void diff_profiles(struct report_diff *diff, const struct report *before,
                          const struct report *after)
{
	const uint64_t samples[] = {shares_sample_count(before), shares_sample_count(after)};
	struct map unmatched = {0};

	if (!samples[0] || !samples[1])
		return;

	share_list earlier = shares_by_function(before), later = shares_by_function(after);

	vec_foreach (share, &earlier)
		map_put(&unmatched, key_of(share), share);
	vec_foreach (now, &later) {
		const struct share *then = map_remove(&unmatched, key_of(now));

		add_share_row(diff, now->name, (uint64_t[]){then ? then->self : 0, now->self},
		              samples);
	}
	vec_foreach (then, &earlier)
		if (map_get(&unmatched, key_of(then)))
			add_share_row(diff, then->name, (uint64_t[]){then->self, 0}, samples);
	map_free(&unmatched);
	vec_free(&earlier);
	vec_free(&later);
}

static int compare_chances(const void *left, const void *right)
{
	return COMPARE(((const struct diff_row *)left)->chance,
	               ((const struct diff_row *)right)->chance);
}

static bool is_changed(const struct diff_row *row)
{
	return row->verdict == DIFF_SLOWER || row->verdict == DIFF_FASTER;
}

/* Among many rows, some look changed by luck. So the more rows are still in question, the less
 * chance a change may have: this is Hochberg's method. */
static void dismiss_luck(struct report_diff *diff)
{
	size_t in_question = diff->compared;
	double most = 0;

	vec_sort(&diff->rows, compare_chances);
	vec_foreach (row, &diff->rows)
		if (is_changed(row) && row->chance <= FALSE_ALARM_CHANCE / (double)in_question--)
			most = row->chance;
	vec_foreach (row, &diff->rows) {
		if (is_changed(row) && row->chance > most) {
			row->verdict = DIFF_SAME;
			row->is_in_doubt = true;
		}
	}
}

static int compare_rows(const void *left, const void *right)
{
	const struct diff_row *a = left, *b = right;

	return COMPARE(a->verdict, b->verdict) ?: COMPARE(b->weight, a->weight)
	       ?: strcmp(a->name, b->name) ?: strcmp(a->object ?: "", b->object ?: "");
}

bool report_diff(const struct report *before, const struct report *after, enum diff_measure measure,
                 struct report_diff *diff, struct error *err)
{
	*diff = (struct report_diff){
	        .kind = before->kind,
	        .measure = before->kind == &report_kind_time ? measure : DIFF_MEAN,
	};
	if (before->kind != after->kind)
		return error_set(
		        err,
		        "a %s report does not compare with a %s report; give reports of one "
		        "kind",
		        before->kind->name, after->kind->name);
	if (report_profile(before)->wall != report_profile(after)->wall)
		return error_set(err, "a profile taken with --wall does not compare with one taken "
		                      "without; give profiles of one sort");
	if (diff->kind == &report_kind_time)
		diff_functions(diff, before, after);
	else if (diff->kind == &report_kind_locks)
		diff_locks(diff, before, after);
	else
		diff_profiles(diff, before, after);
	dismiss_luck(diff);
	vec_sort(&diff->rows, compare_rows);
	return true;
}

const char *diff_measure_name(enum diff_measure measure)
{
	static const char *const names[] = {"p50", "p90", "p99", "mean"};

	return names[measure];
}

const char *diff_verdict_name(enum diff_verdict verdict)
{
	static const char *const names[] = {"slower", "faster", "same", "new", "gone"};

	return names[verdict];
}
