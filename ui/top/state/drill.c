#include "ui/top/state/drill.h"

#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "ui/top/state/model.h"

/* Bounds that are within this many percentage points count as exact. They never quite meet, because
 * some calls are in progress during a reading. */
#define EXACT_WITHIN 2.0

static const struct row *timed_row(const struct model *model, uint64_t id)
{
	const struct row *row = map_get(&model->functions, id);

	return row && !row->paused ? row : NULL;
}

void drill_follow(struct drill *drill, const struct model *model, bool restart)
{
	const struct row *caller = timed_row(model, drill->id);
	uint64_t probes = caller != NULL;

	vec_foreach (callee, &drill->callees)
		if (timed_row(model, callee->id))
			probes = map_hash(&callee->id, sizeof(callee->id), probes);
	if (probes == drill->probes && !restart)
		return;
	drill->probes = probes;
	drill->from_ns = caller ? figures_outer_ns(&caller->series.reading) : 0;
	drill->from_self_ns = caller ? caller->series.reading.self_ns : 0;
	vec_foreach (callee, &drill->callees) {
		const struct row *row = timed_row(model, callee->id);

		callee->from_ns = row ? figures_outer_ns(&row->series.reading) : 0;
	}
}

/* Percentages of the caller's time. */
struct parts {
	bool known;
	double nested;       /* spent in any timed function */
	double own, callees; /* the time of one callee, and of them all, whoever called them */
};

static struct parts find_parts(const struct drill *drill, const struct model *model,
                               uint64_t callee)
{
	const struct row *caller = timed_row(model, drill->id);
	const struct figures *now = caller ? &caller->series.reading : NULL;
	double total_ns = now ? (double)count_subtract(figures_outer_ns(now), drill->from_ns) : 0;

	if (!now || total_ns <= 0)
		return (struct parts){0};

	double self_ns = (double)count_subtract(now->self_ns, drill->from_self_ns);
	struct parts parts = {.known = true, .nested = fmax(100 - 100 * self_ns / total_ns, 0)};

	vec_foreach (each, &drill->callees) {
		const struct row *row = timed_row(model, each->id);
		uint64_t ns =
		        row ? count_subtract(figures_outer_ns(&row->series.reading), each->from_ns)
		            : 0;

		parts.callees += 100 * (double)ns / total_ns;
		if (each->id == callee)
			parts.own = 100 * (double)ns / total_ns;
	}
	return parts;
}

struct time_share drill_self_share(const struct drill *drill, const struct model *model)
{
	struct parts parts = find_parts(drill, model, 0);
	double percent = 100 - fmin(parts.nested, parts.callees);

	return (struct time_share){parts.known, percent, percent};
}

struct time_share drill_share(const struct drill *drill, const struct model *model, uint64_t callee)
{
	struct parts parts = find_parts(drill, model, callee);
	double most = fmin(parts.own, parts.nested);
	double least = parts.nested - (parts.callees - parts.own);

	/* The caller also reaches other timed functions through pointers, so no lower bound can be
	 * derived. */
	if (parts.callees < parts.nested - EXACT_WITHIN)
		least = 0;
	return (struct time_share){parts.known && timed_row(model, callee),
	                           fmin(fmax(least, 0), most), most};
}

bool share_is_exact(struct time_share share)
{
	return share.most - share.least <= fmin(EXACT_WITHIN, share.most / 10);
}

struct share_text share_text(struct time_share share)
{
	struct share_text result = {""};
	const char *at_most = text_is_ascii() ? "<" : "≤";
	struct text_number percent = text_percent(share.most > 99 ? round(share.most) : share.most);
	bool exact = share_is_exact(share);

	if (share.known)
		snprintf(result.text, sizeof(result.text), "%s%s",
		         exact || percent.text[0] == '<' ? "" : at_most, percent.text);
	return result;
}
