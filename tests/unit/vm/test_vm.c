/* What the D machine shares between threads, while the reader drains it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#include "tests/unit/script_rig.h"

enum {
	THREADS = 4,
	FIRINGS = 20000
};

struct runner {
	struct rig *rig;
	pid_t tid;
	int *running;
};

static void *fire_many(void *context)
{
	struct runner *runner = context;
	struct session *session = runner->rig->session;
	struct worker *worker = threads_add_worker(session);
	struct thread *thread = threads_find(session, getpid(), runner->tid);

	for (uint64_t i = 0; i < FIRINGS; i++)
		rig_fire(runner->rig, worker, thread, FIRING(i));
	__atomic_fetch_sub(runner->running, 1, __ATOMIC_RELEASE);
	return NULL;
}

static void run_on_threads(struct rig *rig, const char *text)
{
	struct runner runners[THREADS];
	pthread_t threads[THREADS];
	int running = THREADS;

	assert_true(rig_open(rig, text, strlen(text)));
	rig->options.quiet = true;
	session_begin(rig->session);
	for (int i = 0; i < THREADS; i++) {
		runners[i] = (struct runner){rig, i + 1, &running};
		assert_int_equal(pthread_create(&threads[i], NULL, fire_many, &runners[i]), 0);
	}
	while (__atomic_load_n(&running, __ATOMIC_ACQUIRE)) {
		drain_records(rig->session);
		drain_aggregations(rig->session);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	session_end(rig->session);
}

static void check_output(const char *text, const char *expected)
{
	struct rig rig;

	run_on_threads(&rig, text);
	assert_string_equal(buffer_text(&rig.notices), "");
	assert_string_equal(buffer_text(&rig.output), expected);
	rig_close(&rig);
}

static size_t count_lines(const struct rig *rig)
{
	size_t count = 0;

	for (size_t i = 0; i + 1 < rig->output.size; i++)
		count += rig->output.data[i] == '\n';
	return count;
}

static void shared_variables_count_exactly(void **state)
{
	(void)state;
	check_output("short s; tick-1 { n++; s += 1; a[arg0 % 100, \"k\"] += 2; }"
	             "END { printf(\"%d %d %d %d\", n, s, a[0, \"k\"], a[99, \"k\"]); }",
	             "80000 14464 1600 1600\n");
}

static void aggregations_lose_nothing_to_the_reader(void **state)
{
	(void)state;
	check_output("tick-1 { @n[arg0 % 2] = count(); @s[arg0 % 2] = sum(arg0); @m[arg0 % 2] = "
	             "max(arg0); }"
	             "END { printa(\"%d %@d %@d %@d;\", @n, @s, @m); }",
	             "0 40000 399960000 19998;1 40000 400000000 19999;\n");
}

static void freed_elements_make_room(void **state)
{
	(void)state;
	check_output("#pragma D option dynvarsize=4k\n"
	             "tick-1 { a[tid, arg0] = 1; self->b[arg0] = 2; }"
	             "tick-1 { n += a[tid, arg0] + self->b[arg0]; a[tid, arg0] = 0; self->b[arg0] "
	             "-= 2; }"
	             "END { trace(n); }",
	             "240000\n");
}

static void every_record_is_printed_or_counted(void **state)
{
	struct rig rig;

	(void)state;
	run_on_threads(&rig, "#pragma D option bufsize=1k\n tick-1 { printf(\"%d\\n\", arg0); }");
	assert_non_null(strstr(buffer_text(&rig.notices), " drops"));
	assert_int_equal(count_lines(&rig) + strtoull(rig.notices.data, NULL, 10),
	                 THREADS * FIRINGS);
	rig_close(&rig);
}

static void speculations_commit_once_each(void **state)
{
	struct rig rig;

	(void)state;
	run_on_threads(&rig, "tick-1 { self->s = speculation(); }"
	                     "tick-1 { speculate(self->s); printf(\"%d\\n\", arg0); }"
	                     "tick-1 /arg0 % 10 == 0/ { commit(self->s); }"
	                     "tick-1 /arg0 % 10 != 0/ { discard(self->s); }");
	assert_string_equal(buffer_text(&rig.notices), "");
	assert_int_equal(count_lines(&rig), THREADS * FIRINGS / 10);
	rig_close(&rig);
}

/* The sanitizers see a read past its end. */
static void a_key_of_bytes_prints_as_text_with_no_nul(void **state)
{
	(void)state;
	check_output("unsigned char key[8]; BEGIN { *(long *)&key[0] = 0x6161616161616161; }"
	             "BEGIN { @[key] = count(); printa(\"%s\", @); }",
	             "aaaaaaaa\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(shared_variables_count_exactly),
	        cmocka_unit_test(aggregations_lose_nothing_to_the_reader),
	        cmocka_unit_test(freed_elements_make_room),
	        cmocka_unit_test(every_record_is_printed_or_counted),
	        cmocka_unit_test(speculations_commit_once_each),
	        cmocka_unit_test(a_key_of_bytes_prints_as_text_with_no_nul),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
