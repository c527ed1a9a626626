#include "report/kind.h"

static void add_to_sums(const struct weighted_stack *stack, void *context)
{
	struct stack_sums *sums = context;

	sums->kept = count_add(sums->kept, stack->values[0]);
	sums->variance += stack->variance;
}

struct stack_sums stack_sums_of(const struct report *report)
{
	const char *name = report->kind->stack_legend(report).types[0].name;
	struct stack_sums sums = {0};

	report->kind->stacks(report, add_to_sums, &sums);
	sums.whole = count_add(sums.kept, report_left_out(report, name));
	return sums;
}
