/* Units, their exits and their callees, on assembled shapes. */
#include "tests/unit/breakpoints/shapes.h"

#include "agent/registers.h"
#include "breakpoints/plan/survey.h"

/* As "return+3 jump+5", with offsets from the unit's start. */
static void check_exits(const char *name, const char *expected)
{
	static const char *const kinds[] = {"return", "jump", "fall", "indirect", "part"};
	const struct unit *unit = unit_named(name);
	struct buffer text = {0};

	for (size_t i = 0; i < unit->exit_count; i++)
		buffer_printf(&text, "%s%s+%d", i ? " " : "", kinds[unit->exits[i].kind],
		              (int)(unit->exits[i].addr - unit->addr));
	assert_string_equal(buffer_text(&text), expected);
	buffer_free(&text);
}

static void test_direct_exits(void **state)
{
	(void)state;
	assemble("FUNCTION f; jz g; jc 1f; ret; 1: jmp h; END f\n"
	         "FUNCTION g; cmp %esi, %edi; jb f; END g; .nops 7\n"
	         "FUNCTION h; call f; nop; END h\n"
	         "FUNCTION halts; ud2; ret; END halts");
	check_exits("f", "jump+0 return+4 jump+5");
	check_exits("g", "jump+2 fall+2");
	assert_int_equal(unit_named("g")->exits[1].target, address("h"));
	check_exits("h", "");
	check_exits("halts", "return+2");
}

static void test_parts(void **state)
{
	(void)state;
	assemble("FUNCTION f; jz f.cold; 1: ret; END f\n"
	         "FUNCTION f.cold; jc 1b; jmp f; END f.cold\n"
	         "FUNCTION g; push %rax; .cfi_adjust_cfa_offset 8; jmp f; END g");
	check_exits("f", "part+0 return+2");
	check_exits("f.cold", "part+0 jump+2");
	check_exits("g", "part+1");
	assemble("FUNCTION f; push %rbx; jmp 1f; END f; FUNCTION g; push %rbx; 1: pop %rbx; ret; "
	         "END g");
	check_exits("f", "part+1");
}

static void test_indirect_exits(void **state)
{
	(void)state;
	assemble("FUNCTION f; jmp *8(%rdx,%rcx,4); END f\n"
	         "FUNCTION g; jnz elsewhere@PLT; jmp *variable(%rip); END g\n"
	         "FUNCTION h; push %rax; .cfi_adjust_cfa_offset 8; jmp *%rax; END h\n"
	         ".data; variable: .quad 0");
	struct site_operand operand = unit_named("f")->exits[0].operand;

	assert_true(operand.load && operand.base == X86_RDX && operand.index == X86_RCX &&
	            operand.shift == 2 && operand.displacement == 8);
	check_exits("g", "indirect+0 indirect+6");
	const struct unit_exit *exits = unit_named("g")->exits;
	size_t count;

	assert_true(exits[0].operand_in_image && exits[1].operand_in_image);
	assert_int_equal(exits[0].operand.displacement, image_relocations(img, &count)->addr);
	assert_int_equal(code_unit_at(code, exits[0].target)->exits->operand.displacement,
	                 exits[0].operand.displacement);
	assert_null(code_unit_at(code, exits[0].target + 6));
	assert_int_equal(exits[1].operand.displacement, address("variable"));
	check_exits("h", "");
}

#define SWITCH "lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax\n"

static void test_tables(void **state)
{
	(void)state;
	assemble("FUNCTION f;" SWITCH "1: ret; END f; FUNCTION f.cold; nop; 2: ret; END f.cold\n"
	         ".section .rodata; table: .long 1b - table, 2b - table");
	check_exits("f", "part+14 return+16");
	assemble("FUNCTION f;" SWITCH "END f; FUNCTION g; ret; END g; FUNCTION h; 1: ret; END h\n"
	         ".section .rodata; table: .long 1b - table");
	check_exits("f", "indirect+14");
	assemble("FUNCTION f;" SWITCH "table: .long 1f - table, 2f - table; 1: ret; 2: ret; END f");
	check_exits("f", "return+24 return+25");
	assemble_with("-static -no-pie", "FUNCTION f; jmp *table(,%rdi,8); 1: ret; 2: ret; END f\n"
	                                 ".section .rodata; .byte 0; table: .quad 1b, 2b");
	check_exits("f", "return+7 return+8");
}

static void test_table_into_a_nameless_part(void **state)
{
	(void)state;
	assemble_with("-static -no-pie", ".cfi_startproc; ret; 1: ret; .cfi_endproc\n"
	                                 "FUNCTION f; jmp *table(,%rdi,8); 2: ret; END f\n"
	                                 ".section .rodata; table: .quad 1b, 2b");
	check_exits("f", "part+0 return+7");
	assert_int_equal(code_unit_at(code, address("f") - 1)->exit_count, 2);
}

static void test_data_has_no_exits(void **state)
{
	(void)state;
	assemble("FUNCTION f; lea 1f(%rip), %rax; jmp *(%rax,%rdi,8); 1: .fill 8, 1, 0xc3; END f\n"
	         "FUNCTION g; call 1f; .byte 0x41, 0xc3; 1: pop %rax; ret; END g\n"
	         "FUNCTION h; call f; .byte 0, 0, 0xc3; END h\n"
	         "FUNCTION i; mov 1f(%rip), %al; call f; 1: .byte 0xc3; END i");
	check_exits("f", "indirect+7");
	check_exits("g", "return+8");
	check_exits("h", "");
	check_exits("i", "");
}

static void test_named_tables_are_not_functions(void **state)
{
	(void)state;
	assemble("FUNCTION f; lea 1f(%rip), %rax; mov (%rax,%rdi), %al; ret; END f\n"
	         ".globl read, zeros, bare; read: 1: .fill 8, 1, 0xc3; zeros: .long 1, 2\n"
	         "bare: xor %eax, %eax; ret");
	assert_non_null(unit_named("read")->problem);
	assert_non_null(unit_named("zeros")->problem);
	assert_null(unit_named("bare")->problem);
}

static void test_instructions_newer_than_the_decoder(void **state)
{
	static const struct {
		const char *bytes;
		int size;
	} newer[] = {
	        {"0xc4, 0xe2, 0xf5, 0xb4, 0xc3", 5},                    /* vpmadd52luq, in VEX */
	        {"0xc4, 0xe3, 0x71, 0xde, 0x44, 0x24, 8, 0xc3", 8},     /* vsm3rnds2 $, 8(%rsp) */
	        {"0x0f, 0x38, 0xfc, 0x05; .long 0xc3", 8},              /* aadd, relative to rip */
	        {"0xd5, 0x18, 0x89, 0xc3", 4},                          /* mov %rax, %r19 */
	        {"0xd5, 0x18, 0xb8; .quad 0xc3", 11},                   /* movabs $, %r16 */
	        {"0xd5, 0x98, 0xaf, 0xc3", 4},                          /* imul %r19, %rax */
	        {"0x62, 0xf4, 0xfc, 0x10, 0x81, 0xc0; .long 0xc3", 10}, /* add $, %rax, %r16 */
	        {"0x62, 0xf4, 0x7d, 0x10, 0x81, 0xc0; .word 0xc3", 8},  /* the same in 16 bits */
	};

	(void)state;
	for (size_t i = 0; i < sizeof(newer) / sizeof(*newer); i++) {
		char *source =
		        mem_printf("FUNCTION f; call f; .byte %s; ret; END f", newer[i].bytes);
		char *exits = mem_printf("return+%d", 5 + newer[i].size);

		assemble(source);
		check_exits("f", exits);
		assert_null(unit_named("f")->problem ?: unit_named("f")->caveat);
		free(source);
		free(exits);
	}
}

static void test_unknown_instructions_give_a_reason(void **state)
{
	(void)state;
	assemble("FUNCTION f; nop; .byte 0x0f, 0x04; ret; END f\n"
	         "FUNCTION g; .byte 0xd5, 0x10, 0xff, 0xe0; END g\n" /* jmp *%r16 */
	         "FUNCTION h; call f; nop; .byte 0x0f, 0x04; ret; END h");
	assert_non_null(strstr(unit_named("f")->problem, "decoder"));
	assert_non_null(strstr(unit_named("g")->problem, "decoder"));
	assert_non_null(strstr(unit_named("h")->caveat, "decoder"));
}

static void test_retpolines(void **state)
{
	(void)state;
	assemble("FUNCTION f; jmp thunk; END f\n"
	         "FUNCTION thunk; call 2f; 1: pause; lfence; jmp 1b; 2: mov %r11, (%rsp); ret; END "
	         "thunk");
	check_exits("f", "indirect+0");
	assert_int_equal(unit_named("f")->exits[0].operand.base, X86_R11);
	assert_false(unit_named("f")->exits[0].operand.load);
	assert_non_null(unit_named("thunk")->problem);
}

static void test_code_outside_ranges(void **state)
{
	(void)state;
	assemble("FUNCTION f; jmp 1f; END f; 1: jz 2f; ret; 2: ret; .fill 8, 1, 0xc3");
	uint64_t start = unit_named("f")->exits[0].target;
	const struct unit *unit = code_unit_at(code, start);

	assert_true(unit->addr == start && unit->size == 4 && unit->exit_count == 2);
	assert_ptr_equal(code_unit_at(code, start + 3), unit);
	assert_null(code_unit_at(code, 8));
}

static void test_survey(void **state)
{
	(void)state;
	assemble("FUNCTION f; call g; call elsewhere@PLT; call g; call *%rax; jz f.cold; xor %eax, "
	         "%eax; jmp tiny; END f\n"
	         "FUNCTION f.cold; call *other@GOTPCREL(%rip); ud2; END f.cold\n"
	         "FUNCTION tiny; ret; END tiny; FUNCTION g; mov $1, %eax; syscall; mov $1, %eax; "
	         "ret; END g");
	struct survey *survey = survey_open(img);
	survey_instruction_vec instructions = {0};
	callee_vec callees = {0};

	assert_int_equal(survey_function(survey, address("g")).engine, PROBE_JUMP);
	assert_int_equal(survey_function(survey, address("tiny")).engine, PROBE_TRAP);
	assert_int_equal(survey_function(survey, address("f")).engine, PROBE_MIXED);
	assert_int_equal(survey_function(survey, address("_start")).engine, PROBE_NONE);
	survey_callees(survey, address("f"), &callees);
	assert_int_equal(callees.count, 4);
	assert_int_equal(callees.items[0].addr, address("g"));
	assert_string_equal(callees.items[1].symbol, "elsewhere");
	assert_int_equal(callees.items[2].addr, address("tiny"));
	assert_string_equal(callees.items[3].symbol, "other");
	survey_instructions(survey, address("g"), &instructions);
	assert_int_equal(instructions.count, 4);
	assert_true(instructions.items[0].can_probe && !instructions.items[1].can_probe);
	vec_free(&callees);
	vec_free(&instructions);
	survey_close(survey);
}

static void test_goroutines(void **state)
{
	static const char *const without[] = {"runtime.memmove", "runtime.sigtrampgo",
	                                      "runtime.needm", "runtime.mcall"};

	(void)state;
	FILE *root = popen("go env GOROOT", "r");
	char folder[1024];

	assert_int_equal(fscanf(root, "%1023s", folder), 1);
	pclose(root);
	char *path = mem_printf("%s/bin/gofmt", folder);

	img = image_open(path, NULL);
	free(path);
	assert_non_null(img);
	code = code_open(img);
	assert_true(unit_named("main.main")->on_goroutine);
	assert_true(unit_named("runtime.mallocgc")->on_goroutine);
	for (size_t i = 0; i < sizeof(without) / sizeof(*without); i++)
		assert_false(unit_named(without[i])->on_goroutine);
	assert_non_null(unit_named("runtime.goexit")->problem);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        shape_test(test_direct_exits),
	        shape_test(test_parts),
	        shape_test(test_indirect_exits),
	        shape_test(test_tables),
	        shape_test(test_table_into_a_nameless_part),
	        shape_test(test_data_has_no_exits),
	        shape_test(test_named_tables_are_not_functions),
	        shape_test(test_instructions_newer_than_the_decoder),
	        shape_test(test_unknown_instructions_give_a_reason),
	        shape_test(test_retpolines),
	        shape_test(test_code_outside_ranges),
	        shape_test(test_survey),
	        shape_test(test_goroutines),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
