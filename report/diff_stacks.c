#include "report/diff_stacks.h"

#include <math.h>

#include "base/macros.h"
#include "base/mem.h"
#include "stats/chance.h"

/* An amount is as it was if it moved by less than this, or by what has this chance. */
#define STEADY_RATIO 1.1
#define STEADY_CHANCE 0.001

#define MANY_TRIALS 1e18
#define TREE_WEIGHT 1e12
#define EVIDENCE_LEAST 8 /* so few samples can show no change, so they are no test */

enum {
	BEFORE,
	AFTER,
	SIDES
};

/* What is known of one report as a whole. */
struct side {
	const struct report *report;
	struct stack_sums sums;
	double runs, scale;
	double span; /* runs or time, in the unit of the first value; 0 if that is not known */
};

struct comparison {
	struct side sides[SIDES];
	enum diff_figures figures;
};

/* Of one function or node. */
struct amounts {
	uint64_t amount[SIDES];
	double variance[SIDES];
};

static bool ran_to_the_end(const struct report *report)
{
	vec_foreach (run, &report->merged_runs)
		if (!run->exited)
			return false;
	return report->merged_runs.count || report->run.exited;
}

static struct comparison comparison_of(const struct report_diff *diff, enum diff_figures figures)
{
	struct comparison both = {{{.report = diff->before}, {.report = diff->after}}, figures};
	bool is_by_run = ran_to_the_end(diff->before) && ran_to_the_end(diff->after);
	uint64_t sample_ns[SIDES];

	for (size_t i = 0; i < SIDES; i++) {
		struct side *side = &both.sides[i];
		const struct report *report = side->report;

		sample_ns[i] = report->kind->stack_legend(report).sample_ns;
		side->sums = stack_sums_of(report);
		side->runs = (double)MAX_OF(report->merged_runs.count, 1U);
		side->scale = figures == DIFF_OF_SHARES ? (double)side->sums.whole
		              : diff->method->work      ? (double)diff->method->work(report)
		                                        : side->runs;
		side->scale = fmax(side->scale, 1);
		side->span = (is_by_run ? side->runs : (double)report->run.duration_ns) /
		             (double)(sample_ns[i] ?: 1);
	}
	if (!sample_ns[BEFORE] != !sample_ns[AFTER])
		both.sides[BEFORE].span = 0;
	return both;
}

/* An amount is judged as a count of independent events of this size, since that varies as much. */
static double event_size(const struct comparison *both, const struct amounts *amounts, size_t side)
{
	const struct stack_sums *sums = &both->sides[side].sums;
	double size = 1;

	if (both->figures == DIFF_OF_SHARES)
		return fmax(sums->variance / fmax((double)sums->kept, 1), size);
	/* A side with few events may have missed the large ones, so the larger size holds. */
	for (size_t i = 0; i < SIDES; i++)
		size = fmax(amounts->variance[i] / fmax((double)amounts->amount[i], 1), size);
	return size;
}

static uint64_t whole_number(double number)
{
	return (uint64_t)fmin(round(number), 9 * MANY_TRIALS);
}

/* The chance that two amounts lie so far apart, once each is divided. Shares are parts of their
 * divisors. Other amounts have no bound, like hits among very many trials. */
static double chance_of_gap(const struct comparison *both, const struct amounts *amounts,
                            const double divisors[SIDES], bool are_shares)
{
	struct proportion events[SIDES];
	double trials[SIDES];

	for (size_t i = 0; i < SIDES; i++) {
		double size = event_size(both, amounts, i);

		events[i].hits = whole_number((double)amounts->amount[i] / size);
		trials[i] = divisors[i] / size;
	}
	double factor = are_shares ? 1 : MANY_TRIALS / (trials[BEFORE] + trials[AFTER]);

	for (size_t i = 0; i < SIDES; i++)
		events[i].all = whole_number(trials[i] * factor);
	return (double)amounts->amount[AFTER] / divisors[AFTER] >
	                       (double)amounts->amount[BEFORE] / divisors[BEFORE]
	               ? chance_of_more_hits(events[BEFORE], events[AFTER])
	               : chance_of_more_hits(events[AFTER], events[BEFORE]);
}

static bool is_steady(const struct comparison *both, const struct amounts *amounts)
{
	const struct side *before = &both->sides[BEFORE], *after = &both->sides[AFTER];

	if (!amounts->amount[BEFORE] || !amounts->amount[AFTER] || before->span <= 0 ||
	    after->span <= 0)
		return false;
	double ratio = (double)amounts->amount[AFTER] / (double)amounts->amount[BEFORE];
	double by_span = fabs(log(ratio * before->span / after->span));
	double by_scale = fabs(log(ratio * before->scale / after->scale));

	return by_span < by_scale / 2 &&
	       (by_span < log(STEADY_RATIO) ||
	        chance_of_gap(both, amounts, (double[]){before->span, after->span}, false) >
	                STEADY_CHANCE);
}

static struct diff_side side_of(const struct side *side, uint64_t amount)
{
	return (struct diff_side){.count = amount,
	                          .share_percent = (double)amount / side->scale * 100,
	                          .amount = whole_number((double)amount / side->runs)};
}

static struct diff_row row_of(const struct comparison *both, const char *name,
                              const struct amounts *amounts)
{
	const double scales[] = {both->sides[BEFORE].scale, both->sides[AFTER].scale};
	struct diff_row row = {.name = name,
	                       .before = side_of(&both->sides[BEFORE], amounts->amount[BEFORE]),
	                       .after = side_of(&both->sides[AFTER], amounts->amount[AFTER])};
	double gain = row.after.share_percent - row.before.share_percent;

	row.weight = fabs(gain);
	/* As in diff_change_percent, nothing counts as 1. */
	row.change = both->figures == DIFF_OF_SHARES
	                     ? gain
	                     : gain * scales[BEFORE] / fmax((double)amounts->amount[BEFORE], 1);
	row.chance = chance_of_gap(both, amounts, scales, both->figures == DIFF_OF_SHARES);
	row.is_steady = is_steady(both, amounts);
	return row;
}

static void add_amount(struct amounts *amounts, size_t side, uint64_t amount, double variance)
{
	amounts->amount[side] = count_add(amounts->amount[side], amount);
	amounts->variance[side] += variance;
}

/* ---- By function ---- */

struct function_amounts {
	const char *name;
	struct amounts amounts;
};

struct function_pass {
	struct dict functions;
	size_t side;
};

static void add_to_function(const struct weighted_stack *stack, void *context)
{
	struct function_pass *pass = context;
	const char *name = stack->stack->count ? stack->stack->items[stack->owner].name : "?";
	struct dict_entry *entry = dict_add(&pass->functions, dict_text(name, 0));
	struct function_amounts *function = entry->value ?: mem_zalloc(sizeof(*function));

	entry->value = function;
	function->name = name;
	add_amount(&function->amounts, pass->side, stack->values[0], stack->variance);
}

/* Nothing has a share of no samples. */
static bool has_figures(const struct comparison *both)
{
	return both->figures != DIFF_OF_SHARES ||
	       (both->sides[BEFORE].sums.whole && both->sides[AFTER].sums.whole);
}

bool diff_add_function_rows(struct report_diff *diff, struct error *err)
{
	struct comparison both = comparison_of(diff, diff->figures);
	struct function_pass pass = {0};

	(void)err;
	for (; has_figures(&both) && pass.side < SIDES; pass.side++)
		diff->before->kind->stacks(both.sides[pass.side].report, add_to_function, &pass);
	vec_foreach (entry, &pass.functions.entries) {
		const struct function_amounts *function = (*entry)->value;
		struct diff_row row = row_of(&both, function->name, &function->amounts);

		diff_add_row(diff, row, row.weight > 0);
	}
	dict_free_with_values(&pass.functions);
	return true;
}

/* ---- As a tree ---- */

struct tree_pass {
	struct call_tree *calls;
	VEC(struct amounts) amounts; /* of each node */
	size_t side;
	double weight; /* in the tree, of an amount of 1 */
};

static void cover_nodes(struct tree_pass *pass)
{
	while (pass->amounts.count < pass->calls->nodes.count)
		vec_push(&pass->amounts, (struct amounts){0});
}

static void add_to_tree(const struct weighted_stack *stack, void *context)
{
	struct tree_pass *pass = context;
	struct weighted_stack scaled = {
	        stack->leaf, stack->stack,
	        .values[0] = whole_number(ceil((double)stack->values[0] * pass->weight))};

	if (!stack->values[0])
		return;
	uint32_t id = call_tree_add(pass->calls, &scaled);

	cover_nodes(pass);
	add_amount(&pass->amounts.items[id], pass->side, stack->values[0], stack->variance);
}

static void sum_up_to_callers(struct tree_pass *pass)
{
	for (size_t id = pass->amounts.count; id-- > CALL_ROOT + 1;) {
		const struct amounts *own = &pass->amounts.items[id];

		for (size_t i = 0; i < SIDES; i++)
			add_amount(&pass->amounts.items[pass->calls->nodes.items[id].parent], i,
			           own->amount[i], own->variance[i]);
	}
}

/* Whether the node gives luck a try of its own. One with all of its caller's amounts does not. */
static bool is_a_test(const struct comparison *both, const struct tree_pass *pass, size_t id)
{
	const struct amounts *own = &pass->amounts.items[id];
	const struct amounts *caller = &pass->amounts.items[pass->calls->nodes.items[id].parent];
	double events = 0;

	for (size_t i = 0; i < SIDES; i++)
		events += (double)own->amount[i] / event_size(both, own, i);
	return events >= EVIDENCE_LEAST &&
	       (id == CALL_ROOT || memcmp(own->amount, caller->amount, sizeof(own->amount)) != 0);
}

/* The chance of a false alarm is shared out among the nodes and the two directions. */
static void add_node_rows(const struct comparison *both, const struct tree_pass *pass,
                          struct report_diff *diff)
{
	size_t tests = 0;

	for (size_t id = 0; id < pass->amounts.count; id++)
		tests += is_a_test(both, pass, id);
	for (size_t id = 0; id < pass->amounts.count; id++) {
		const struct call_node *node = &pass->calls->nodes.items[id];
		struct diff_row row = row_of(both, node->frame.name, &pass->amounts.items[id]);
		bool is_sure = tests && row.chance <= DIFF_FALSE_ALARM_CHANCE / 2 / (double)tests;

		row.depth = node->depth;
		row.is_in_doubt = !is_sure && row.weight > 0;
		row.is_steady &= is_sure;
		row.verdict = !is_sure || row.is_steady ? DIFF_SAME
		              : row.change > 0          ? DIFF_SLOWER
		                                        : DIFF_FASTER;
		vec_push(&diff->rows, row);
	}
}

bool diff_has_tree(const struct report_diff *diff)
{
	return diff->before->kind->stacks && diff->figures != DIFF_OF_DURATIONS;
}

struct diff_tree diff_tree_of(const struct report_diff *diff)
{
	struct diff_tree tree = {
	        .diff = {diff->before, diff->after, diff->method, .measure = diff->measure,
	                 .figures = diff->figures == DIFF_OF_SHARES ? DIFF_OF_SHARES
	                                                            : DIFF_OF_AMOUNTS}};
	struct comparison both = comparison_of(diff, tree.diff.figures);
	struct tree_pass pass = {.calls = &tree.calls};
	double largest = 0;

	for (size_t i = 0; i < SIDES; i++)
		largest = fmax(largest, (double)both.sides[i].sums.kept / both.sides[i].scale);
	for (; has_figures(&both) && largest > 0 && pass.side < SIDES; pass.side++) {
		pass.weight = TREE_WEIGHT / largest / both.sides[pass.side].scale;
		diff->before->kind->stacks(both.sides[pass.side].report, add_to_tree, &pass);
	}
	call_tree_sort(&tree.calls, 0);
	cover_nodes(&pass);
	sum_up_to_callers(&pass);
	add_node_rows(&both, &pass, &tree.diff);
	vec_free(&pass.amounts);
	return tree;
}

void diff_tree_free(struct diff_tree *tree)
{
	vec_free(&tree->diff.rows);
	call_tree_free(&tree->calls);
}
