#include "report/kind.h"
#include "report/kinds/locks.h"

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

const struct report_kind report_kind_locks = {
        .name = "locks",
        .schema = &report_locks_schema,
        .empty = &(const struct report_locks){0},
        .main_list = "locks",
        .threads = visit_threads,
};
