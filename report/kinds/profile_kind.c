#include <inttypes.h>

#include "base/error.h"
#include "report/kind.h"
#include "report/kinds/profile.h"

static bool can_merge(const struct report *into, const struct report *from, struct error *err)
{
	const struct report_profile *a = report_profile(into), *b = report_profile(from);

	if (a->wall != b->wall)
		return error_set(err, "a profile taken with --wall does not merge with one taken "
		                      "without; give profiles of one sort");
	if (a->hz && b->hz && a->hz != b->hz)
		return error_set(err,
		                 "samples taken at %" PRIu64
		                 " Hz do not merge with samples taken at "
		                 "%" PRIu64 " Hz; profile with the same --hz",
		                 b->hz, a->hz);
	return true;
}

static void visit_threads(const struct report *report, report_thread_visitor *visit, void *context)
{
	vec_foreach (sample, &report_profile(report)->samples)
		visit(sample->tid, context);
}

const struct report_kind report_kind_profile = {
        .name = "profile",
        .schema = &report_profile_schema,
        .empty = &(const struct report_profile){0},
        .main_list = "samples",
        .can_merge = can_merge,
        .threads = visit_threads,
};
