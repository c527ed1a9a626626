#include "ui/formats/stacks.h"

#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/locks.h"
#include "report/kinds/profile.h"
#include "report/kinds/time.h"

static const report_stack no_stack;

/* Only slow calls have stacks. Each takes its part of the function's figures there, and the rest
 * stays under the bare name. */
static void visit_function(const struct report_function *function, stack_visitor *visit,
                           void *context)
{
	struct weighted_stack rest = {
	        function->name,
	        &no_stack,
	        {[TIME_SELF_NS] = function->self_ns,
	         [TIME_TOTAL_NS] = report_outer_ns(function),
	         [TIME_CALLS] = function->calls},
	};

	vec_foreach (call, &function->slowest) {
		if (!call->stack.count || !rest.values[TIME_TOTAL_NS])
			continue;

		uint64_t total_ns = MIN_OF(call->duration_ns, rest.values[TIME_TOTAL_NS]);
		uint64_t self_ns = (uint64_t)((unsigned __int128)rest.values[TIME_SELF_NS] *
		                              total_ns / rest.values[TIME_TOTAL_NS]);
		struct weighted_stack slow = {
		        strcmp(call->stack.items[0].name, function->name) ? function->name : NULL,
		        &call->stack,
		        {[TIME_SELF_NS] = self_ns,
		         [TIME_TOTAL_NS] = total_ns,
		         [TIME_CALLS] = MIN_OF(rest.values[TIME_CALLS], 1)},
		};

		for (size_t i = 0; i < STACK_VALUES; i++)
			rest.values[i] -= slow.values[i];
		visit(&slow, context);
	}
	if (rest.values[TIME_CALLS] || rest.values[TIME_TOTAL_NS] || rest.values[TIME_SELF_NS])
		visit(&rest, context);
}

static void visit_lock(const struct report_lock *lock, stack_visitor *visit, void *context)
{
	struct weighted_stack rest = {
	        .stack = &no_stack,
	        .values = {[LOCK_WAIT_NS] = lock->wait_ns, [LOCK_CONTENTIONS] = lock->contentions},
	};
	char *leaf = mem_printf("[%s]", lock->name);

	rest.leaf = leaf;
	vec_foreach (blame, &lock->waiters) {
		struct weighted_stack waiter = {
		        leaf,
		        &blame->stack,
		        {[LOCK_WAIT_NS] = blame->wait_ns, [LOCK_CONTENTIONS] = blame->count},
		};

		for (size_t i = 0; i < STACK_VALUES; i++)
			rest.values[i] = count_subtract(rest.values[i], waiter.values[i]);
		visit(&waiter, context);
	}
	vec_foreach (blame, &lock->holders)
		visit(&(struct weighted_stack){leaf,
		                               &blame->stack,
		                               {[LOCK_CAUSED_NS] = blame->wait_ns}},
		      context);
	/* Waits whose stacks were lost still belong to the lock. */
	if (rest.values[LOCK_WAIT_NS] || rest.values[LOCK_CONTENTIONS])
		visit(&rest, context);
	free(leaf);
}

static void visit_sample(const struct report_sample *sample, uint64_t hz, stack_visitor *visit,
                         void *context)
{
	bool waits = sample->waiting || sample->syscall;
	char *wait = waits ? mem_printf("[%s]", sample->syscall ?: "waiting") : NULL;
	unsigned __int128 ns = hz ? (unsigned __int128)sample->count * NS_PER_S / hz : 0;
	struct weighted_stack stack = {
	        wait ?: (sample->stack.count ? NULL : "?"),
	        &sample->stack,
	        {[PROFILE_SAMPLES] = sample->count, [PROFILE_NS] = (uint64_t)MIN_OF(ns, INT64_MAX)},
	};

	visit(&stack, context);
	free(wait);
}

void stacks_visit(const struct report *report, stack_visitor *visit, void *context)
{
	if (report->kind == &report_kind_time) {
		vec_foreach (function, &report_time(report)->functions)
			visit_function(function, visit, context);
	} else if (report->kind == &report_kind_locks) {
		vec_foreach (lock, &report_locks(report)->locks)
			visit_lock(lock, visit, context);
	} else {
		vec_foreach (sample, &report_profile(report)->samples)
			visit_sample(sample, report_profile(report)->hz, visit, context);
	}
}
