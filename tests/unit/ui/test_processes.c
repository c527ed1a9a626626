/* What stands in the way of tracing a process. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ui/top/processes.h"

static void test_obstacles(void **state)
{
	const struct process_status own = {{7, 7, 7}, {8, 8, 8}, .dumpable = true};
	struct process_status setuid = own, traced = own, hidden = own;
	struct tracing_rights user = {7, 8, false, 0}, root = {0, 0, true, 2};

	(void)state;
	setuid.uids[2] = 0;
	traced.traced = true;
	hidden.dumpable = false;
	assert_int_equal(obstacle_find(&user, &own), OBSTACLE_NONE);
	assert_int_equal(obstacle_find(&user, &setuid), OBSTACLE_USER);
	assert_int_equal(obstacle_find(&user, &hidden), OBSTACLE_PROTECTED);
	assert_int_equal(obstacle_find(&root, &hidden), OBSTACLE_NONE);
	assert_int_equal(obstacle_find(&root, &traced), OBSTACLE_TRACED);
	user.yama_scope = 1;
	assert_int_equal(obstacle_find(&user, &own), OBSTACLE_YAMA);
	user.yama_scope = 2;
	root.yama_scope = 3;
	assert_int_equal(obstacle_find(&user, &own), OBSTACLE_FORBIDDEN);
	assert_int_equal(obstacle_find(&root, &own), OBSTACLE_FORBIDDEN);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_obstacles),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
