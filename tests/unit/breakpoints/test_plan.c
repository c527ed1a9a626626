/* The windows that the planner picks, on assembled shapes. */
#include "tests/unit/breakpoints/shapes.h"

static struct plan_limits limits;

/* As "jump 0+5, short 7+2>12, left 9", with offsets from the unit's start. */
static void check_sites(const char *name, struct plan_site *sites, size_t count,
                        const char *expected)
{
	static const char *const diversions[] = {"jump", "short", "trap", "none"};
	const struct unit *unit = unit_named(name);
	struct buffer text = {0};
	struct plan plan = {0};

	plan_unit(code, unit, sites, count, &limits, claims, &plan);
	vec_foreach (window, &plan.windows) {
		buffer_printf(&text, "%s%s %d+%u", text.size ? ", " : "",
		              diversions[window->diversion], (int)(window->addr - unit->addr),
		              window->size);
		if (window->diversion == DIVERT_SHORT)
			buffer_printf(&text, ">%d", (int)(window->pad - unit->addr));
	}
	for (size_t i = 0; i < count; i++)
		if (sites[i].left)
			buffer_printf(&text, "%sleft %d", text.size ? ", " : "",
			              (int)(sites[i].addr - unit->addr));
	assert_string_equal(buffer_text(&text), expected);
	if (!limits.trap_only)
		assert_int_equal(plan.verdict.reason != NULL,
		                 strstr(expected, "trap") || strstr(expected, "left"));
	buffer_free(&text);
	vec_free(&plan.windows);
}

/* With a site at the entry and at every exit. */
static void check(const char *name, const char *expected)
{
	const struct unit *unit = unit_named(name);
	struct plan_site sites[8] = {{.addr = unit->addr, .is_entry = true}};
	size_t count = 1;

	for (size_t i = 0; i < unit->exit_count; i++)
		if (unit->exits[i].kind != EXIT_PART &&
		    unit->exits[i].addr != sites[count - 1].addr)
			sites[count++].addr = unit->exits[i].addr;
	check_sites(name, sites, count, expected);
}

static int lift_limits(void **state)
{
	(void)state;
	limits = (struct plan_limits){0};
	return 0;
}

#define FIVE "mov $1, %eax;"
#define TWO "inc %eax;"

static void test_whole_instructions(void **state)
{
	(void)state;
	assemble("FUNCTION f; endbr64; push %rbx; syscall;" TWO TWO "ret; END f");
	check("f", "jump 0+5, jump 7+5");
}

/* A SIGILL handler may read such an instruction, and step over it. */
static void test_newer_instructions_are_not_overwritten(void **state)
{
	(void)state;
	assemble("FUNCTION f;" FIVE ".byte 0xd5, 0x18, 0x89, 0xc3; ret; END f\n"
	         "FUNCTION g; .byte 0xd5, 0x18, 0x89, 0xc3;" FIVE "ret; END g");
	check("f", "jump 0+10");
	check("g", "jump 4+6, left 0");
}

static void test_dead_padding(void **state)
{
	(void)state;
	assemble("FUNCTION f; ret; END f; .nops 4; FUNCTION g; ret; END g; .nops 3");
	check("f", "jump 0+1");
	check("g", "trap 0+1");
}

static void test_live_padding(void **state)
{
	(void)state;
	assemble("FUNCTION falls;" TWO "END falls; .nops 16; wall a\n"
	         "FUNCTION jumped_into; ret; END jumped_into; nop; 1: .nops 16; wall b\n"
	         "FUNCTION jumps; jmp 1b; END jumps; wall c\n"
	         "FUNCTION before_data; ret; END before_data; 2: .fill 16, 1, 0x90; wall d\n"
	         "FUNCTION reads; mov 2b(%rip), %al; ret; END reads");
	check("falls", "trap 0+2");
	check("jumped_into", "trap 0+1");
	check("before_data", "trap 0+1");
}

static void test_short_jumps_share_padding(void **state)
{
	(void)state;
	assemble("FUNCTION f; push %rax; ret; END f; FUNCTION g; push %rax; ret; END g\n"
	         "FUNCTION h; ret; END h; .nops 9");
	check("f", "short 0+2>9");
	check("h", "jump 0+1");
	check("g", "trap 0+2");
	struct claims *earlier = claims;

	claims = claims_copy(earlier);
	check_sites("f", NULL, 0, "");
	check("g", "short 0+2>7");
	claims_destroy(claims);
	claims = earlier;
	check("g", "trap 0+2");
}

static void test_pad_in_moved_code(void **state)
{
	(void)state;
	assemble("FUNCTION f; movabs $-1, %rax; call _start; pop %rax; ret; END f");
	check("f", "jump 0+10, short 15+2>5");
}

static void test_pad_in_a_neighbour(void **state)
{
	(void)state;
	assemble("FUNCTION f; push %rax; ret; END f\n"
	         "FUNCTION g;" FIVE "movabs $-1, %rax;" FIVE "ret; END g");
	check("f", "short 0+2>12, jump 7+10");
	check("g", "jump 0+5, jump 15+6");
	check_sites("g", &(struct plan_site){.addr = address("g") + 5}, 1, "left 5");
	check_sites("f", NULL, 0, "");
	check_sites("g", &(struct plan_site){.addr = address("g") + 5}, 1, "jump 5+10");
	check("f", "trap 0+2");
}

static void test_branches_into_a_window_are_moved(void **state)
{
	(void)state;
	assemble("FUNCTION f;" FIVE "syscall; {disp32} jz 1f; syscall;" TWO TWO "1: ret; END f");
	check("f", "jump 0+5, jump 7+6, jump 15+5");
	assemble("FUNCTION f;" FIVE "syscall; {disp32} jmp 1f; .byte 6; 1: ret; END f");
	check("f", "jump 0+5, jump 7+5, none 13+1");
}

static void test_branches_back_to_the_entry_are_moved(void **state)
{
	(void)state;
	assemble("FUNCTION f; 1:" FIVE "syscall; {disp32} jnz 1b; syscall; ud2; END f");
	check("f", "jump 0+5, jump 7+6");
	limits.trap_only = true;
	check("f", "trap 0+5, trap 7+6");
}

/* Each of these leads to the return, which is the last byte. */
static void test_hard_ways_in(void **state)
{
	static const struct {
		const char *flags, *source;
	} ways[] = {
	        {"-shared", "FUNCTION g; jmp 1b; END g"},
	        {"-shared", "wall a; FUNCTION g; jz 1b; ud2; END g"},
	        {"-shared", "wall a; FUNCTION g; call 1b; END g"},
	        {"-shared", "wall a; jmp 1b"},
	        {"-shared", "FUNCTION g; lea 1b(%rip), %rax; ret; END g"},
	        {"-shared", ".data; .quad 1b"},
	        {"-shared -Wl,-z,pack-relative-relocs", ".data; .balign 8; .quad 1b"},
	        {"-shared", ".data; .quad f + 5"},
	        {"-shared", ".globl label; label = 1b"},
	        {"-shared",
	         "FUNCTION g; lea 2f(%rip), %rax; ret; END g\n.section .rodata; 2: .long 1b - 2b"},
	        {"-static -no-pie", ".data; .balign 8; .quad 1b"},
	        {"-static -no-pie", "FUNCTION g; push $1b; ret; END g"},
	};

	(void)state;
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		char *source = mem_printf("FUNCTION f; %s 1: ret; END f\n%s", FIVE, ways[i].source);

		assemble_with(ways[i].flags, source);
		free(source);
		check("f", "jump 0+5, trap 5+1");
	}
}

static void test_landing_pad(void **state)
{
	(void)state;
	assemble("FUNCTION f; .cfi_lsda 0x1b, 2f; 0:" FIVE "1: ret; END f\n"
	         ".section .gcc_except_table, \"a\"; 2: .byte 0xff, 0xff, 1, 4, 0, 5, 1b - 0b, 0");
	check("f", "jump 0+5, trap 5+1");
}

static void test_bytes_that_only_look_like_a_jump(void **state)
{
	(void)state;
	assemble("FUNCTION f;" FIVE "1: ret; END f\n"
	         "FUNCTION g; .byte 0x48, 0xb8, 0xe9; .long 1b - . - 4; .byte 0, 0, 0; ret; END g");
	check("f", "jump 0+6");
}

static void test_calls(void **state)
{
	(void)state;
	assemble("FUNCTION f; push %rax; call _start; ret; END f; wall a\n"
	         "FUNCTION g; push %rax; call *8(%rsp); ud2; END g");
	check("f", "jump 0+6, trap 6+1");
	check("g", "trap 0+1");
}

static void test_single_instructions(void **state)
{
	(void)state;
	assemble("FUNCTION f;" FIVE "syscall;" FIVE TWO TWO "ret; END f; wall a\n"
	         "FUNCTION g;" FIVE "syscall;" TWO TWO "ret; END g");
	limits.single_instructions = true;
	check("f", "jump 0+5, jump 7+10");
	check("g", "jump 0+5, trap 11+1");
}

#define GO ".section .go.buildinfo, \"a\"; .byte 0; .text;"

static void test_go_stack_checks(void **state)
{
	(void)state;
	assemble(GO "FUNCTION f; 1: cmp 0x10(%r14), %rsp; jbe 2f; syscall;" TWO "ret; 2:" FIVE
	            "call _start;" FIVE "jmp 1b; END f");
	limits.single_instructions = true;
	check("f", "jump 0+6, short 8+3>16, jump 11+10, jump 21+7");
}

static void test_go_keeps_faults_and_loops_in_place(void **state)
{
	(void)state;
	assemble(GO "FUNCTION faults;" FIVE "mov 0x100(%rax), %eax; ret; END faults; wall a\n"
	            "FUNCTION loops; 1:" FIVE FIVE FIVE "jz 1b;" FIVE "ret; END loops");
	check("faults", "jump 0+5, trap 11+1");
	check("loops", "jump 0+5, jump 15+8");
}

static void test_indirect_jumps(void **state)
{
	(void)state;
	assemble("FUNCTION computed; lea 1f(%rip), %rax; add %rdi, %rax; jmp *%rax; 1:" TWO TWO TWO
	         "ret; END computed; wall a\n"
	         "FUNCTION tail_call; mov (%rdi), %rax; jmp *%rax; END tail_call");
	check("computed", "jump 0+7, trap 10+2, trap 18+1");
	check("tail_call", "jump 0+5");
}

static void test_offsets_from_a_label(void **state)
{
	(void)state;
	assemble("FUNCTION f; lea 3f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; lea 1f(%rip), %rdx; "
	         "add %rdx, %rax; jmp *%rax\n"
	         "1:" TWO TWO "2: ret; END f; .section .rodata; 3: .long 0, 2b - 1b");
	check("f", "jump 0+7, trap 27+1");
}

static void test_pinned_bytes(void **state)
{
	(void)state;
	assemble("FUNCTION restorer; mov $15, %rax; syscall; END restorer; wall a\n"
	         "FUNCTION relocated; movabs $elsewhere, %rax; ret; END relocated; wall b\n"
	         "FUNCTION skips_prefix; jz 1f; lock; 1: incl (%rdi); ret; END skips_prefix; wall "
	         "c\n"
	         "FUNCTION restarts; mov %rsi, 8(%rdi); 1: incl (%rdx); 2: mov $1, %al; ret\n"
	         ".long 0x53053053; 3:" FIVE "ret; END restarts\n"
	         ".data; .balign 32; .quad 0, 1b, 2b - 1b, 3b");
	check("restorer", "left 0");
	check("relocated", "trap 10+1, left 0");
	check("skips_prefix", "trap 0+2, trap 5+1");
	check("restarts", "trap 8+1, jump 13+6, left 0");
}

static void test_own_int3_stands_alone(void **state)
{
	(void)state;
	assemble("FUNCTION f;" FIVE "int3; ret; END f");
	check_sites("f", &(struct plan_site){.addr = address("f") + 5}, 1, "trap 5+1");
}

static void test_sites_that_are_no_instruction(void **state)
{
	(void)state;
	assemble("FUNCTION f;" FIVE "ret; .byte 0xc3; END f");
	check_sites("f",
	            (struct plan_site[]){{.addr = address("f") + 1}, {.addr = address("f") + 6}}, 2,
	            "left 1, left 6");
}

#define plan_test(name) cmocka_unit_test_setup_teardown(name, lift_limits, close_shape)

int main(void)
{
	const struct CMUnitTest tests[] = {
	        plan_test(test_whole_instructions),
	        plan_test(test_dead_padding),
	        plan_test(test_newer_instructions_are_not_overwritten),
	        plan_test(test_live_padding),
	        plan_test(test_short_jumps_share_padding),
	        plan_test(test_pad_in_moved_code),
	        plan_test(test_pad_in_a_neighbour),
	        plan_test(test_branches_into_a_window_are_moved),
	        plan_test(test_branches_back_to_the_entry_are_moved),
	        plan_test(test_hard_ways_in),
	        plan_test(test_landing_pad),
	        plan_test(test_bytes_that_only_look_like_a_jump),
	        plan_test(test_calls),
	        plan_test(test_single_instructions),
	        plan_test(test_go_stack_checks),
	        plan_test(test_go_keeps_faults_and_loops_in_place),
	        plan_test(test_indirect_jumps),
	        plan_test(test_offsets_from_a_label),
	        plan_test(test_pinned_bytes),
	        plan_test(test_own_int3_stands_alone),
	        plan_test(test_sites_that_are_no_instruction),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
