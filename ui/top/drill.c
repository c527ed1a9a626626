#include "ui/top/drill.h"

#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "ui/top/model.h"

/* Bounds this close, in points of percentage, are one figure: calls that straddle a reading keep
 * them from ever meeting. */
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
	drill->from_ns = caller ? caller->series.reading.total_ns : 0;
	drill->from_self_ns = caller ? caller->series.reading.self_ns : 0;
	vec_foreach (callee, &drill->callees) {
		const struct row *row = timed_row(model, callee->id);

		callee->from_ns = row ? row->series.reading.total_ns : 0;
	}
}

static double caller_ns(const struct drill *drill, const struct model *model)
{
	const struct row *caller = timed_row(model, drill->id);

	return caller ? (double)count_subtract(caller->series.reading.total_ns, drill->from_ns) : 0;
}

struct share drill_self_share(const struct drill *drill, const struct model *model)
{
	const struct row *caller = timed_row(model, drill->id);
	double total_ns = caller_ns(drill, model);

	if (!caller || total_ns <= 0)
		return (struct share){0};

	uint64_t self_ns = count_subtract(caller->series.reading.self_ns, drill->from_self_ns);
	double percent = fmin(100 * (double)self_ns / total_ns, 100);

	return (struct share){true, percent, percent};
}

struct share drill_share(const struct drill *drill, const struct model *model, uint64_t callee)
{
	struct share self = drill_self_share(drill, model);
	double total_ns = caller_ns(drill, model), own = 0, others = 0;

	if (!self.known || !timed_row(model, callee))
		return (struct share){0};
	vec_foreach (each, &drill->callees) {
		const struct row *row = timed_row(model, each->id);
		uint64_t ns = row ? count_subtract(row->series.reading.total_ns, each->from_ns) : 0;

		*(each->id == callee ? &own : &others) += 100 * (double)ns / total_ns;
	}

	double nested = 100 - self.most, most = fmin(own, nested);

	return (struct share){true, fmin(fmax(nested - others, 0), most), most};
}

bool share_is_exact(struct share share)
{
	return share.most - share.least <= fmin(EXACT_WITHIN, share.most / 10);
}

struct share_text share_text(struct share share)
{
	struct share_text result = {""};
	const char *at_most = text_is_ascii() ? "<" : "≤";
	struct text_number percent = text_percent(share.most);
	bool exact = share_is_exact(share);

	if (share.known)
		snprintf(result.text, sizeof(result.text), "%s%s",
		         exact || percent.text[0] == '<' ? "" : at_most,
		         !exact && percent.text[0] == '>' ? "100%" : percent.text);
	return result;
}
