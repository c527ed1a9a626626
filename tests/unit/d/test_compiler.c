/* Small scripts in, the D compiler's instructions out. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "d/script.h"

enum {
	INT = 4 | VM_SIGNED,
	LONG = 8 | VM_SIGNED,
	RANDOM_SCRIPTS = 300,
};

/* clang-format off */
#define PUSH(value) {VM_PUSH, .c = (uint32_t)(value)}
#define ARG(index) {VM_VARIABLE_AT, VM_ARGUMENT, .c = (index)}
#define GET(width, region, offset) {VM_LOAD_VARIABLE, width, VM_REGION_##region, offset}
#define SET(size, region, offset) {VM_SET_VARIABLE, size, VM_REGION_##region, offset}
#define SKIP(count) {VM_JUMP, .c = (count)}
#define SKIP_IF_ZERO(count) {VM_JUMP_IF_ZERO, .c = (count)}
#define DO(name) {.op = VM_##name}
/* clang-format on */

static struct script_options options;

static const char *match_anything(void *context, const struct script_description *description,
                                  struct error *err)
{
	(void)context, (void)description, (void)err;
	return NULL;
}

static struct script *compile(const char *text)
{
	const struct script_source source = {
	        .text = text, .size = strlen(text), .last_part = VM_NAME};
	struct buffer problem = {0};

	script_options_init(&options);
	struct script *script =
	        script_parse(&source, 1, &(struct script_macros){0}, NULL, &options, &problem);

	if (!script ||
	    !script_compile(script, &(struct script_environment){.match = match_anything},
	                    &problem))
		fail_msg("%s", buffer_text(&problem));
	return script;
}

static void release(struct script *script)
{
	script_free(script);
	script_options_free(&options);
}

static void check_code(const char *text, const struct vm_instruction *expected, size_t count)
{
	struct script *script = compile(text);
	const struct vm_instruction *code = vm_program_at(script->program, script->program->code);

	for (size_t i = 0; i < script->lines.count; i++)
		if (i >= count || memcmp(&code[i], &expected[i], sizeof(*code)) != 0)
			fail_msg("instruction %zu of \"%s\" is {%u, %u, %u, %u}", i, text,
			         code[i].op, code[i].a, code[i].b, code[i].c);
	assert_int_equal(script->lines.count, count);
	release(script);
}

#define COMPILES_TO(text, ...)                                                                     \
	check_code(text, (struct vm_instruction[]){__VA_ARGS__},                                   \
	           sizeof((struct vm_instruction[]){__VA_ARGS__}) / sizeof(struct vm_instruction))

static void test_constants_are_folded(void **state)
{
	(void)state;
	COMPILES_TO("p { x = (1 + 2) * -3; }", PUSH(-9), SET(8, GLOBAL, 0), DO(END));
	COMPILES_TO("inline long N = 4; p { x = N ? N << 1 : arg0; }", PUSH(8), SET(8, GLOBAL, 0),
	            DO(END));
}

static void test_each_scope_has_its_region(void **state)
{
	(void)state;
	COMPILES_TO("p { self->a = arg0; this->b = self->a; c = this->b; }", ARG(0),
	            SET(8, SELF, 0), GET(LONG, SELF, 0), SET(8, THIS, 0), GET(LONG, THIS, 0),
	            SET(8, GLOBAL, 0), DO(END));
}

static void test_the_types_choose_the_operation(void **state)
{
	(void)state;
	COMPILES_TO("long x; p { x = arg0 / arg1; }", ARG(0), ARG(1), DO(SDIV), SET(8, GLOBAL, 0),
	            DO(END));
	COMPILES_TO("long x; p { x = (uint64_t)arg0 / arg1; }", ARG(0), ARG(1), DO(UDIV),
	            SET(8, GLOBAL, 0), DO(END));
	COMPILES_TO("long x; p { x = (int)arg0 >> 1; }", ARG(0), {VM_EXTEND, .a = INT}, PUSH(1),
	            DO(SAR), {VM_EXTEND, .a = INT}, SET(8, GLOBAL, 0), DO(END));
}

static void test_pointers_are_scaled(void **state)
{
	(void)state;
	COMPILES_TO("int x; p { x = ((int *)arg0)[3]; }", ARG(0), PUSH(12), DO(ADD),
	            {VM_LOAD, .a = INT}, SET(4, GLOBAL, 0), DO(END));
}

static void test_a_predicate_skips_its_own_clause(void **state)
{
	(void)state;
	COMPILES_TO("p /arg0 < 5/ { x = 1; } p { x = 2; }", ARG(0), PUSH(5), DO(SLT),
	            SKIP_IF_ZERO(2), PUSH(1), SET(8, GLOBAL, 0), DO(END), PUSH(2),
	            SET(8, GLOBAL, 0), DO(END));
}

static void test_only_one_arm_of_a_choice_runs(void **state)
{
	(void)state;
	COMPILES_TO("p { x = arg0 ? arg1 : arg2; }", ARG(0), SKIP_IF_ZERO(2), ARG(1), SKIP(1),
	            ARG(2), SET(8, GLOBAL, 0), DO(END));
}

static void test_an_aggregation_is_one_instruction(void **state)
{
	(void)state;
	COMPILES_TO("p { @[arg0] = sum(arg1); }", ARG(0), ARG(1), PUSH(1), DO(AGGREGATE), DO(POP),
	            DO(END));
}

static unsigned pick(unsigned *seed, size_t count)
{
	return (unsigned)rand_r(seed) % count;
}

/* In a form, # stands for an expression. Most of the forms compile to jumps. */
static void add_form(struct buffer *text, const char *form, unsigned depth, unsigned *seed)
{
	static const char *const leaves[] = {"0",       "7",           "arg0",
	                                     "self->n", "table[arg1]", "(execname == \"a\")"};
	static const char *const branches[] = {
	        "(# ? # : #)", "(# && #)",       "(# || #)",      "(# ^^ #)", "!#",
	        "(# + #)",     "(table[#] = #)", "(self->n = #)", "clamp[#]"};

	for (; *form; form++) {
		if (*form != '#')
			buffer_add(text, form, 1);
		else if (depth && pick(seed, 4))
			add_form(text, branches[pick(seed, ARRAY_SIZE(branches))], depth - 1, seed);
		else
			buffer_printf(text, "%s", leaves[pick(seed, ARRAY_SIZE(leaves))]);
	}
}

/* Returns the number of jumps. The clause's last instruction must be its only VM_END. */
static size_t check_jumps(const struct vm_instruction *code, size_t first, size_t end)
{
	size_t jumps = 0;

	for (size_t at = first; at < end; at++) {
		assert_int_equal(code[at].op == VM_END, at + 1 == end);
		if (code[at].op != VM_JUMP && code[at].op != VM_JUMP_IF_ZERO)
			continue;
		assert_in_range(at + 1 + code[at].c, at + 1, end - 1);
		jumps++;
	}
	return jumps;
}

/* This is why every clause ends, however it was written. */
static void test_every_jump_goes_forward_within_its_clause(void **state)
{
	size_t jumps = 0;

	(void)state;
	for (unsigned i = 0, seed = 1; i < RANDOM_SCRIPTS; i++) {
		struct buffer text = {0};

		add_form(&text,
		         "long table[long]; self long n; inline long clamp[long v] = v > 9 ? 9 : v;"
		         "p /#/ { trace(#); @[#] = sum(#); } p { if (#) { #; } else if (#) "
		         "trace(#); }",
		         4, &seed);
		struct script *script = compile(text.data);
		const struct vm_instruction *code =
		        vm_program_at(script->program, script->program->code);
		const uint32_t *starts = vm_program_at(script->program, script->program->clauses);

		assert_int_equal(script->program->clause_count, 2);
		jumps += check_jumps(code, starts[0], starts[1]);
		jumps += check_jumps(code, starts[1], script->lines.count);
		release(script);
		buffer_free(&text);
	}
	assert_true(jumps > RANDOM_SCRIPTS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_constants_are_folded),
	        cmocka_unit_test(test_each_scope_has_its_region),
	        cmocka_unit_test(test_the_types_choose_the_operation),
	        cmocka_unit_test(test_pointers_are_scaled),
	        cmocka_unit_test(test_a_predicate_skips_its_own_clause),
	        cmocka_unit_test(test_only_one_arm_of_a_choice_runs),
	        cmocka_unit_test(test_an_aggregation_is_one_instruction),
	        cmocka_unit_test(test_every_jump_goes_forward_within_its_clause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
