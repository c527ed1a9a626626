#include "report/kind.h"
#include "report/kinds/time.h"

static void visit_threads(const struct report *report, report_thread_visitor *visit, void *context)
{
	vec_foreach (function, &report_time(report)->functions) {
		vec_foreach (call, &function->slowest)
			visit(call->tid, context);
		vec_foreach (call, &function->in_flight)
			visit(call->tid, context);
		vec_foreach (figures, &function->threads)
			visit(figures->tid, context);
	}
}

const struct report_kind report_kind_time = {
        .name = "time",
        .schema = &report_time_schema,
        .empty = &(const struct report_time){0},
        .main_list = "functions",
        .takes_patterns = true,
        .threads = visit_threads,
};
