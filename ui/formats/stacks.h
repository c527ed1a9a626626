/* Any kind of report as weighted stacks, for folded text, pprof and the flame graph. */
#pragma once
#include "report/report.h"

/* What each kind puts in values. The first weighs a flame graph, and no time is in it twice. */
enum {
	STACK_VALUES = 3
};
enum {
	TIME_SELF_NS,
	TIME_TOTAL_NS,
	TIME_CALLS
};
enum {
	LOCK_WAIT_NS,
	LOCK_CAUSED_NS,
	LOCK_CONTENTIONS
};
enum {
	PROFILE_SAMPLES,
	PROFILE_NS
};

struct weighted_stack {
	const char *leaf;          /* if set, a frame inside the innermost of stack */
	const report_stack *stack; /* with the leaf, at least one frame */
	uint64_t values[STACK_VALUES];
};

/* What it is given lasts only for the call. */
typedef void stack_visitor(const struct weighted_stack *stack, void *context);

void stacks_visit(const struct report *report, stack_visitor *visit, void *context);
