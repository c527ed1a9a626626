/* Unwinds copies of this program's own stack, which was built with no frame pointers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <alloca.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "stacks/frame_names.h"
#include "stacks/table.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/maps.h"

#define SEPARATE __attribute__((noinline, used))
#define NO_TAIL_CALL() __asm__ volatile("")

static uint8_t bytes[1 << 16];
static struct stack_copy copy;
static enum unwind_end end;
static unsigned capture_line;

static SEPARATE void capture(void)
{
	static const int slots[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
	                            REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
	                            REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
	static ucontext_t context;
	int memory = open("/proc/self/mem", O_RDONLY);

	getcontext(&context);
	copy = (struct stack_copy){.registers.known = UNWIND_ALL_REGISTERS, .bytes = bytes};
	for (size_t i = 0; i < REGISTER_GENERAL_COUNT; i++)
		copy.registers.value[i] = (uint64_t)context.uc_mcontext.gregs[slots[i]];
	copy.start = copy.registers.value[REGISTER_SP];
	copy.size = (size_t)pread(memory, bytes, sizeof(bytes), (off_t)copy.start);
	close(memory);
}

static SEPARATE void inner(void)
{
	capture(), capture_line = __LINE__;
}

static SEPARATE void with_alloca(size_t size)
{
	__asm__ volatile("" : : "r"(alloca(size)) : "memory");
	inner();
	NO_TAIL_CALL();
}

static SEPARATE void handler(int number)
{
	(void)number;
	inner();
	NO_TAIL_CALL();
}

/* No unwind table, no frame pointer, and a word in the frame that is not a return address. */
void bare_assembly(void (*callee)(void));
__asm__(".text; .globl bare_assembly; .type bare_assembly, @function\n"
        "bare_assembly: push %rdi; call *%rdi; pop %rdi; ret\n"
        ".size bare_assembly, . - bare_assembly");

static struct stack unwind(size_t depth_max)
{
	copy.pid = getpid();
	copy.layout = layout_read(getpid(), NULL);
	struct stack stack = stack_unwind(&copy, depth_max);

	layout_release(copy.layout);
	end = stack.end;
	return stack;
}

/* Requires that the stack has each of these runs of names, as in "inner<outer<", in this order. */
static void expect_stack(const char *first, const char *second)
{
	struct stack stack = unwind(UNWIND_DEPTH_MAX);
	report_stack named = stack_name(&stack, false);
	struct buffer text = {0};

	vec_foreach (frame, &named)
		buffer_printf(&text, "%.*s<", (int)strcspn(frame->name, "."), frame->name);
	const char *found = strstr(buffer_text(&text), first);

	if (!found || !strstr(found, second))
		fail_msg("%s and %s are not in %s", first, second, buffer_text(&text));
	buffer_free(&text);
	report_stack_free(&named);
	stack_free(&stack);
}

static void reaches_the_first_frame(void **state)
{
	(void)state;
	with_alloca(1000 + (size_t)getpid() % 8);
	expect_stack("capture<inner<with_alloca<reaches_the_first_frame<", "_start<");
	assert_int_equal(end, UNWIND_COMPLETE);
}

static void crosses_a_signal_frame(void **state)
{
	(void)state;
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	expect_stack("inner<handler<", "<crosses_a_signal_frame<");
}

static void crosses_code_with_no_tables(void **state)
{
	(void)state;
	bare_assembly(inner);
	expect_stack("inner<bare_assembly<crosses_code_with_no_tables<", "main<");
}

static void says_why_it_stopped(void **state)
{
	(void)state;
	with_alloca(1000 + (size_t)getpid() % 8);
	copy.size = 1000;
	expect_stack("capture<inner<with_alloca<", "");
	assert_int_equal(end, UNWIND_CUT_SHORT);
}

static void gives_the_line_of_the_call(void **state)
{
	(void)state;
	inner();
	struct stack stack = unwind(2);
	report_stack named = stack_name(&stack, true);
	char *expected = mem_printf("test_unwind.c:%u", capture_line);

	assert_int_equal(stack.depth, 2);
	assert_int_equal(end, UNWIND_CUT_SHORT);
	char *location = report_frame_location(&named.items[1]);

	assert_string_equal(location, expected);
	free(location);
	free(expected);
	report_stack_free(&named);
	stack_free(&stack);
}

static void survives_any_stack(void **state)
{
	unsigned seed = 1;

	(void)state;
	for (int round = 0; round < 300; round++) {
		with_alloca(64 + (size_t)round);
		for (int i = 0; i < 40; i++)
			bytes[(size_t)rand_r(&seed) % 2048] = (uint8_t)rand_r(&seed);
		struct stack stack = unwind(64);

		assert_in_range(stack.depth, 1, 64);
		stack_free(&stack);
	}
}

static void parses_odd_paths_in_maps(void **state)
{
	struct maps maps = {0};

	(void)state;
	maps_parse(mem_strdup("1000-3000 r-xp 00002000 fd:01 42     /a b\\012c (deleted)\n"
	                      "4000-5000 rw-s 00000000 00:00 0 \n"),
	           &maps);
	const struct mapping *file = maps_find(&maps, 0x2fff);

	assert_string_equal(file->path, "/a b\nc");
	assert_true(file->deleted && file->executable && !file->writable);
	assert_int_equal(file->offset, 0x2000);
	assert_int_equal(file->inode, 42);
	assert_null(maps_find(&maps, 0x3000));
	assert_string_equal(maps_find(&maps, 0x4000)->path, "");
	maps_free(&maps);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(reaches_the_first_frame),
	        cmocka_unit_test(crosses_a_signal_frame),
	        cmocka_unit_test(crosses_code_with_no_tables),
	        cmocka_unit_test(says_why_it_stopped),
	        cmocka_unit_test(gives_the_line_of_the_call),
	        cmocka_unit_test(survives_any_stack),
	        cmocka_unit_test(parses_odd_paths_in_maps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
