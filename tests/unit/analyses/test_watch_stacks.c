/* Ranking functions by made-up samples, whose frames are functions of this program. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "analyses/watch/stacks.h"
#include "base/buffer.h"
#include "report/kinds/profile.h"
#include "sampler/sampler.h"
#include "tracer/proc/layout.h"

#define FRAME(name)                                                                                \
	static const char *name(void)                                                              \
	{                                                                                          \
		return #name;                                                                      \
	}

FRAME(loop)
FRAME(handle)
FRAME(parse)
FRAME(flush)
FRAME(rare)
FRAME(janitor)
FRAME(nap)
FRAME(kernel_door)

int main(void);

static struct layout *layout;

/* The frames are innermost first, and end with NULL. */
static void add(struct watch_stacks *stacks, pid_t tid, bool waiting, uint64_t count, ...)
{
	struct unwind_frame frames[8];
	struct sample sample = {.tid = tid,
	                        .count = count,
	                        .waiting = waiting,
	                        .stack = {.layout = layout, .frames = frames}};
	va_list args;

	va_start(args, count);
	for (void *function; (function = va_arg(args, void *));)
		frames[sample.stack.depth++] = (struct unwind_frame){.pc = (uintptr_t)function};
	va_end(args);
	watch_stacks_add(stacks, &sample);
}

static struct watch_stacks *sample_a_server(bool is_busy)
{
	struct watch_stacks *stacks = watch_stacks_create(NULL);

	add(stacks, 2, true, 1000, kernel_door, nap, janitor, NULL);
	if (!is_busy)
		return stacks;
	add(stacks, 2, false, 3, janitor, NULL);
	add(stacks, 1, false, 300, parse, parse, handle, loop, main, NULL);
	add(stacks, 1, false, 100, parse, loop, main, NULL);
	add(stacks, 1, true, 599, flush, handle, loop, main, NULL);
	add(stacks, 1, false, 1, rare, loop, main, NULL);
	return stacks;
}

static void expect_busiest(bool is_busy, const char *expected)
{
	struct watch_stacks *stacks = sample_a_server(is_busy);
	struct ranking ranking = watch_stacks_rank(stacks);
	struct buffer text = {0};

	assert_int_equal(ranking.idle, !is_busy);
	ranking_keep_busiest(&ranking);
	vec_foreach (function, &ranking.functions)
		buffer_printf(&text, "%s %.0f%s, ", function->name, function->percent,
		              function->is_constant ? " always" : "");
	assert_string_equal(buffer_text(&text), expected);
	buffer_free(&text);
	vec_free(&ranking.functions);
	watch_stacks_destroy(stacks);
}

static void test_the_busiest_leave_out_main_and_idle_threads(void **state)
{
	(void)state;
	expect_busiest(true, "loop 100 always, handle 90, parse 40, flush 60, ");
}

static void test_an_idle_target_offers_where_it_is_blocked(void **state)
{
	(void)state;
	expect_busiest(false, "kernel_door 100, nap 100 always, ");
}

static void test_a_thread_that_changes_its_wait_once_is_idle(void **state)
{
	struct watch_stacks *stacks = watch_stacks_create(NULL);

	(void)state;
	for (int i = 0; i < 200; i++) {
		add(stacks, 1, false, 1, parse, loop, NULL);
		add(stacks, 2, true, 1, i < 80 ? kernel_door : nap, janitor, NULL);
	}

	struct ranking ranking = watch_stacks_rank(stacks);

	ranking_keep_busiest(&ranking);
	assert_int_equal(ranking.functions.count, 2);
	vec_foreach (function, &ranking.functions)
		assert_int_equal(function->percent, 100);
	vec_free(&ranking.functions);
	watch_stacks_destroy(stacks);
}

static void test_callers_start_above_recursion(void **state)
{
	struct watch_stacks *stacks = sample_a_server(true);
	const struct layout_object *program = layout_find(layout, (uintptr_t)parse);
	struct report report = {0};

	(void)state;
	watch_stacks_callers(stacks, program->image, (uintptr_t)parse - program->bias, &report);
	report_sort(&report);
	assert_int_equal(report_profile(&report)->samples.count, 2);
	assert_int_equal(report_profile(&report)->samples.items[0].count, 300);
	assert_string_equal(report_profile(&report)->samples.items[0].stack.items[0].name,
	                    "handle");
	assert_int_equal(report_profile(&report)->samples.items[1].count, 100);
	assert_string_equal(report_profile(&report)->samples.items[1].stack.items[0].name, "loop");
	report_free(&report);
	watch_stacks_destroy(stacks);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_the_busiest_leave_out_main_and_idle_threads),
	        cmocka_unit_test(test_an_idle_target_offers_where_it_is_blocked),
	        cmocka_unit_test(test_a_thread_that_changes_its_wait_once_is_idle),
	        cmocka_unit_test(test_callers_start_above_recursion),
	};

	layout = layout_read(getpid(), NULL);

	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	layout_release(layout);
	return failures;
}
