/* System call instructions and the ways into them, on assembled shapes. */
#include "tests/unit/breakpoints/shapes.h"

#include "breakpoints/code/call_sites.h"

/* The sites from `f` up to the last wall, as "39<0 -1!<2,j5": each number, "!" if no hook may
 * follow, and the offsets from `f` of the ways to it, with "j" for a branch. */
static void check_sites(const char *expected)
{
	struct call_sites found = {0};
	struct buffer text = {0};
	uint64_t start = address("f");

	call_sites_find(code, &found);
	vec_foreach (way, &found.ways) {
		const struct call_site *site = &found.sites.items[way->site];

		if (way->addr < start)
			continue;
		if (way == found.ways.items || way[-1].site != way->site)
			buffer_printf(&text, "%s%ld%s<", text.size ? " " : "", site->number,
			              site->may_hook_after ? "" : "!");
		else
			buffer_printf(&text, ",");
		buffer_printf(&text, "%s%d", way->is_branch ? "j" : "", (int)(way->addr - start));
	}
	assert_string_equal(buffer_text(&text), expected);
	assert_non_null(found.problem); /* a wall's calls follow each other */
	buffer_free(&text);
	call_sites_free(&found);
}

static void test_ways_in(void **state)
{
	(void)state;
	assemble("FUNCTION f; mov $39, %eax; syscall; ret; END f");
	check_sites("39<0");
	assemble("FUNCTION f; mov $39, %eax; jz 1f; mov $1, %eax; 1: syscall; ret; END f");
	check_sites("-1<7,j5");
	assemble("FUNCTION f; jz 1f; ret; .nops 5; 1: syscall; ret; END f");
	check_sites("-1<j0");
}

static void test_ways_that_cannot_be_probed(void **state)
{
	(void)state;
	assemble("FUNCTION f; call g; syscall; ret; END f; FUNCTION g; syscall; ret; END g");
	check_sites("");
	assemble("FUNCTION f; mov $39, %eax; 1: syscall; ret; END f; FUNCTION g; jmp 1b; END g");
	check_sites("");
}

static void test_bytes_that_are_no_call(void **state)
{
	(void)state;
	assemble("FUNCTION f; mov $0x50f, %eax; ret; END f\n"
	         ".byte 0xec, 0x89, 0xd0, 0x0f, 0x05, 0xe6, 0x10, 0xc3");
	check_sites("");
}

static void test_calls_that_leave_no_stack(void **state)
{
	(void)state;
	assemble("FUNCTION f; mov $11, %eax; syscall; xor %edi, %edi; mov $60, %eax; syscall; END "
	         "f");
	check_sites("11!<0");
	assemble("FUNCTION f; mov $56, %eax; syscall; ret; END f");
	check_sites("56!<0");
	assemble("FUNCTION f; mov $60, %edx; 1: mov %edx, %eax; syscall; jmp 1b; END f\n"
	         "FUNCTION g; mov $15, %rax; syscall; END g");
	check_sites("");
	assemble("FUNCTION f; mov $60, %edx; 1: mov %edx, %eax; inc %edx; syscall; jmp 1b; END f");
	check_sites("-1<7");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        shape_test(test_ways_in),
	        shape_test(test_ways_that_cannot_be_probed),
	        shape_test(test_bytes_that_are_no_call),
	        shape_test(test_calls_that_leave_no_stack),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
