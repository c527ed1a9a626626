/* A script's machine code does just what the interpreter does. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "d/native/native.h"
#include "tests/unit/grammar.h"
#include "tests/unit/script_rig.h"
#include "vm/machine.h"

enum {
	SCRIPTS = 300,
	FIRINGS = 24,
	RULES_PICKED = 400,
	LARGE_SCRIPT_CLAUSES = 4000,
};

// NOLINTBEGIN(bugprone-suspicious-missing-comma)
static const char *const rules[] = {
        ['A'] = "#pragma D option quiet\n#pragma D option strsize=`Z\n"
                "struct s { int a : 3; unsigned long b : 40; short h; string t; } v, other;"
                "`T g1; `T g2; self `T t1; self `T t2; this `T l1; this `T l2; `T row[4];"
                "`T map[long, string]; self `T own[char]; string w; self string w;"
                "tick-1 { `M; `B } tick-1 /`I/ { `M; `B } tick-1 /`I < `I/ { `M; `B }"
                "tick-1 { printf(\"%d %d %d %d %d %d %d %d\\n\", g1, g2, self->t1, self->t2,"
                "    this->l1, this->l2, v.b, row[1]); }"
                "ERROR { printf(\"%d %d %d %d %d\\n\", arg1, arg2, arg3, arg4, arg5); }| ",
        ['Z'] = "7| 8| 9| 16| 256| ",
        ['T'] = "long| int| char| short| uint8_t| uint16_t| uint32_t| uint64_t| ",
        ['B'] = "| `M; `B| `M; `B| `M; `B| if (`I) { `B } else { `B } `B| ",
        ['M'] = "`L = `I| `L = `I| `L `U `I| `L++| printf(\"%d %s\\n\", `I, `S)| trace(`I)| "
                "w = `S| self->w = `S| v.t = `S| other = v| @c = count()| @s[`I & 3] = sum(`I)| "
                "@q[`S] = quantize(`I)| @m[`S, `I & 1] = max(`I)| "
                "@l[`I & 1, `S, `S] = lquantize(`I, -4, 4, 1, `I & 7)| ",
        ['L'] = "g1| g2| self->t1| self->t2| this->l1| this->l2| v.a| v.b| other.h| row[`I & 3]| "
                "row[`I % 5]| map[`I & 3, `S]| self->own[`I]| ",
        ['I'] = "arg0| arg1| arg2| arg9| `N| `N| `L| `L| (`I `Y `I)| (`I `Y `I)| (`I `Y `N)| "
                "(`N `Y `I)| (`I `C `I)| ((uint64_t)`I `C `I)| (`T)`I| -(`I)| ~`I| !`I| "
                "(`I ? `I : `I)| (`L = `I)| `L--| strlen(`S)| (`S `C `S)| id| tid| "
                "(timestamp == timestamp)| (vtimestamp == vtimestamp)| *(int *)alloca(`I & 7)| ",
        ['N'] = "0| 1| (-1)| 7| 63| 64| 0x7fffffff| 0x80000000| 0xffffffff| (-0x80000001L)| "
                "(1L << 63)| 0x123456789abcdefUL| ",
        ['U'] = "+=| -=| *=| /=| >>=| ^=| ",
        ['Y'] = "+| -| *| /| %| <<| >>| &| ^| &&| ^^| &~| ",
        ['C'] = "<| <=| >| >=| ==| !=| ",
        ['S'] = "\"\"| \"exactly8\"| \"longer than a word\"| probename| probeprov| execname| w| "
                "self->w| v.t| lltostr(`I)| strjoin(`S, `S)| (`I ? `S : `S)| ",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

static uint64_t next_random(uint64_t *state)
{
	*state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return *state ^ *state >> 29;
}

static struct vm_native *make_runnable(const struct vm_program *program)
{
	struct vm_native *native = native_translate(program);
	void *code = mmap(NULL, native->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
	                  -1, 0);

	assert_ptr_not_equal(code, MAP_FAILED);
	memcpy(code, native, native->size);
	assert_int_equal(mprotect(code, native->size, PROT_READ | PROT_EXEC), 0);
	free(native);
	return code;
}

static const struct probe *tick_of(const struct rig *rig)
{
	const struct probe *tick = NULL;
	probe_vec probes = {0};

	probes_all(rig->probes, &probes);
	vec_foreach (probe, &probes)
		if ((*probe)->id > PROBE_ERROR)
			tick = *probe;
	vec_free(&probes);
	return tick;
}

/* Returns all that the script printed. With machine code, one machine serves every firing and is
 * given some of the arguments, as in a target. Without, each firing starts afresh. */
static char *run(struct rig *rig, const struct vm_native *native, uint64_t seed)
{
	static const uint64_t edges[] = {0,       1, 2, UINT64_MAX, INT64_MAX, UINT64_C(1) << 63,
	                                 1U << 31};
	struct session *session = rig->session;
	uint64_t arguments[FIRING_ARGUMENTS];
	struct vm_machine machine;
	struct firing firing;

	session_begin(session);
	firing_start(&firing, session, session->own_worker, session->own_thread);
	firing.arguments = arguments;
	vm_prepare(&machine, &firing.vm, native);
	for (unsigned i = 0; i < FIRINGS; i++) {
		for (unsigned n = 0; n < FIRING_ARGUMENTS; n++) {
			uint64_t random = next_random(&seed);

			arguments[n] = random % 3 ? edges[random / 3 % ARRAY_SIZE(edges)] : random;
		}
		machine.given_count = i % 3;
		memcpy(machine.given, arguments, machine.given_count * sizeof(*arguments));
		if (native)
			vm_fire_prepared(&machine, tick_of(rig)->offset, i % 2);
		else
			vm_fire(&firing.vm, tick_of(rig)->offset);
		if (i % 5 == 4)
			drain_aggregations(session);
	}
	session_end(session);
	buffer_printf(&rig->output, "%s", buffer_text(&rig->notices));
	return buffer_take(&rig->output);
}

/* Returns how many clauses had machine code. */
static uint32_t compare(struct rig *rig, const char *text, uint64_t seed)
{
	struct vm_native *native = make_runnable(rig->script->program);
	char *interpreted = run(rig, NULL, seed);
	uint32_t translated = 0;

	buffer_free(&rig->notices);
	assert_true(rig_restart(rig));
	char *compiled = run(rig, native, seed);

	if (strcmp(interpreted, compiled) != 0)
		fprintf(stderr, "%s\n", text);
	assert_string_equal(compiled, interpreted);
	assert_true(strlen(compiled) > 1);
	for (uint32_t i = 0; i < rig->script->program->clause_count; i++)
		translated += native->entries[i] != 0;
	free(interpreted);
	free(compiled);
	munmap(native, native->size);
	return translated;
}

static void random_scripts_print_the_same(void **state)
{
	unsigned compiled = 0;

	(void)state;
	for (uint64_t seed = 0; seed < SCRIPTS; seed++) {
		uint8_t picks[RULES_PICKED];
		struct buffer text = {0};
		uint64_t random = seed;
		struct rig rig;

		for (size_t i = 0; i < sizeof(picks); i++)
			picks[i] = (uint8_t)(next_random(&random) >> 40);
		grammar_expand(&(struct grammar_input){rules, picks, picks + sizeof(picks)}, 'A', 0,
		               &text);
		/* Some divide by a constant zero, say. */
		if (rig_open(&rig, text.data, text.size)) {
			assert_int_equal(compare(&rig, text.data, seed),
			                 rig.script->program->clause_count);
			compiled++;
		}
		rig_close(&rig);
		buffer_free(&text);
	}
	assert_in_range(compiled, SCRIPTS / 2, SCRIPTS);
}

static void clauses_past_the_limit_are_interpreted(void **state)
{
	struct buffer text = {0};
	struct rig rig;

	(void)state;
	buffer_printf(&text, "long n; END { trace(n); }");
	for (int i = 0; i < LARGE_SCRIPT_CLAUSES; i++)
		buffer_printf(&text, "tick-1 { n = (n ^ arg0) * 31 + %d; }", i);
	assert_true(rig_open(&rig, text.data, text.size));
	rig.options.quiet = true;
	assert_in_range(compare(&rig, "", 0), 1, LARGE_SCRIPT_CLAUSES - 1);
	rig_close(&rig);
	buffer_free(&text);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(random_scripts_print_the_same),
	        cmocka_unit_test(clauses_past_the_limit_are_interpreted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
