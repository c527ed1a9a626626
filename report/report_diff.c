#include "report/report_diff.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kind.h"
#include "report/schema.h"

double diff_change_percent(uint64_t before_ns, uint64_t after_ns)
{
	return ((double)after_ns - (double)before_ns) / (double)MAX_OF(before_ns, 1) * 100;
}

void diff_add_row(struct report_diff *diff, struct diff_row row, bool is_measurable)
{
	if (!row.before.count && !row.after.count)
		return;
	if ((row.before.count && row.after.count) || diff->figures == DIFF_OF_SHARES ||
	    diff->figures == DIFF_OF_AMOUNTS) {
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

void diff_add_timed_row(struct report_diff *diff, struct diff_row row, uint64_t error_ns)
{
	uint64_t before_ns = row.before.ns[diff->measure], after_ns = row.after.ns[diff->measure];
	double gained_ns = (double)after_ns - (double)before_ns;
	/* A percentile is only as exact as its bucket. */
	bool is_resolved =
	        diff->measure == DIFF_MEAN || bucket_of(before_ns) != bucket_of(after_ns);

	row.change = diff_change_percent(before_ns, after_ns);
	row.weight = fabs(gained_ns) * (double)(row.after.count ?: row.before.count);
	diff_add_row(diff, row, is_resolved && fabs(gained_ns) > (double)error_ns);
}

void diff_add_pairs(struct report_diff *diff, const struct schema *schema, const void *before,
                    const void *after,
                    void (*add)(struct report_diff *diff, const void *then, const void *now))
{
	const struct list *earlier = before, *later = after;
	void **matches = schema_match(schema, later, earlier, KEY_NAME);
	bool *matched = mem_array(earlier->count, sizeof(*matched));

	for (size_t i = 0; i < later->count; i++) {
		if (matches[i])
			matched[(size_t)((char *)matches[i] - earlier->items) / schema->size] =
			        true;
		add(diff, matches[i], list_item(schema, later, i));
	}
	for (size_t i = 0; i < earlier->count; i++)
		if (!matched[i])
			add(diff, list_item(schema, earlier, i), NULL);
	free(matched);
	free(matches);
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
 * likely a change must be by chance in order to count. This is Hochberg's method. */
static void dismiss_luck(struct report_diff *diff)
{
	size_t in_question = diff->compared;
	double most = 0;

	vec_sort(&diff->rows, compare_chances);
	vec_foreach (row, &diff->rows)
		if (is_changed(row) &&
		    row->chance <= DIFF_FALSE_ALARM_CHANCE / (double)in_question--)
			most = row->chance;
	vec_foreach (row, &diff->rows) {
		if (is_changed(row) && row->chance > most) {
			row->verdict = DIFF_SAME;
			row->is_in_doubt = true;
		}
		row->is_steady &= is_changed(row);
		if (row->is_steady)
			row->verdict = DIFF_SAME;
	}
}

static int compare_rows(const void *left, const void *right)
{
	const struct diff_row *a = left, *b = right;

	return COMPARE(a->verdict, b->verdict) ?: COMPARE(b->weight, a->weight)
	       ?: strcmp(a->name, b->name) ?: strcmp(a->object ?: "", b->object ?: "");
}

void report_diff_prepare(struct report *before, struct report *after)
{
	if (before->kind == after->kind && before->kind->diff && before->kind->diff->prepare)
		before->kind->diff->prepare(before, after);
}

bool report_diff(const struct report *before, const struct report *after, enum diff_measure measure,
                 struct report_diff *diff, struct error *err)
{
	const struct report_kind *kind = before->kind;

	*diff = (struct report_diff){.before = before, .after = after, .method = kind->diff};
	if (kind != after->kind)
		return error_set(
		        err,
		        "a %s report does not compare with a %s report; give reports of one kind",
		        kind->name, after->kind->name);
	if (!kind->diff)
		return error_set(err, "%s reports cannot be compared", kind->name);
	if (!report_narrowed_alike(before, after, err))
		return false;
	diff->figures = kind->diff->figures;
	diff->measure = diff->figures == DIFF_OF_DURATIONS ? measure : DIFF_MEAN;
	if (!kind->diff->add_rows(diff, err))
		return false;
	dismiss_luck(diff);
	vec_sort(&diff->rows, compare_rows);
	return true;
}

const char *diff_measure_name(enum diff_measure measure)
{
	static const char *const names[] = {"p50", "p90", "p99", "mean"};

	return names[measure];
}

const char *diff_verdict_name(const struct report_diff *diff, enum diff_verdict verdict)
{
	static const char *const names[] = {"slower", "faster", "same", "new", "gone"};

	if (diff->method->figures == DIFF_OF_AMOUNTS && verdict <= DIFF_FASTER)
		return verdict == DIFF_SLOWER ? "larger" : "smaller";
	return names[verdict];
}
