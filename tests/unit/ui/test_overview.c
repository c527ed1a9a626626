/* The Overview, fed with made-up samples and read back from a canvas. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "analyses/watch/batch.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "tests/unit/ui/every_size.h"
#include "ui/top/draw/draw.h"
#include "ui/top/viewer.h"

enum {
	THREADS_MOST = 64,
	FULL = 50, /* the samples of one thread in a second */
};

struct rig {
	struct viewer viewer;
	report_samples pending;
	uint64_t turns[THREADS_MOST + 1]; /* by tid; 0 for a thread that there is not */
	uint32_t second;
	struct canvas canvas;
	struct buffer screen;
};

/* A path is "outer;inner". A name may end in "@" for the program's own code, or in "#" for Java. */
static struct report_sample sample_of(const char *path, const char *syscall, const char *on)
{
	struct report_sample sample = {.waiting = syscall,
	                               .syscall = syscall ? mem_strdup(syscall) : NULL,
	                               .on = on ? mem_strdup(on) : NULL};
	char *copy = mem_strdup(path);

	for (char *cut = copy; cut;) {
		cut = strrchr(copy, ';');

		char *name = cut ? cut + 1 : copy, *mark = strpbrk(name, "@#");
		struct report_frame frame = {.name = name};

		if (mark) {
			frame = (struct report_frame){name, "/src/app.c", 12,
			                              *mark == '#' ? RUNTIME_JAVA : RUNTIME_NONE,
			                              false};
			*mark = '\0';
		}
		vec_push(&sample.stack, report_frame_make(frame));
		if (cut)
			*cut = '\0';
	}
	free(copy);
	return sample;
}

static void add(struct rig *rig, int tid, uint64_t count, const char *path, const char *syscall)
{
	vec_push(&rig->pending, sample_of(path, syscall, NULL));
	vec_last(&rig->pending)->tid = tid;
	vec_last(&rig->pending)->count = count;
	rig->turns[tid] += !rig->turns[tid] || count < FULL;
}

/* Sends a second's samples and vital signs. */
static void pass(struct rig *rig)
{
	struct view *view = &rig->viewer.view;
	uint64_t second = ++rig->second;
	struct vitals vitals = {
	        second * NS_PER_S,
	        {[VITAL_CPU_NS] = second * NS_PER_S / 2, [VITAL_WRITTEN_BYTES] = second << 20},
	        .resident_bytes = (100 + 2 * second) << 20,
	        .processes = 1};

	for (int tid = 1; tid <= THREADS_MOST; tid++)
		if (rig->turns[tid])
			vec_push(&vitals.threads, (struct thread_vitals){1, tid, "worker",
			                                                 .turns = rig->turns[tid]});

	json_t *wire = vitals_to_json(&vitals);

	vec_free(&vitals.threads);
	vitals = vitals_from_json(wire);
	json_decref(wire);
	threads_read(&view->overview.threads, &vitals);
	samples_add(&view->overview.samples, &rig->pending, rig->second, &vitals);
	vec_free(&vitals.threads);
	view_rebuild(view);
}

static int set_up(void **state)
{
	struct rig *rig = *state = mem_zalloc(sizeof(*rig));

	text_set_ascii(false);
	viewer_init(&rig->viewer);
	return 0;
}

static int tear_down(void **state)
{
	struct rig *rig = *state;

	viewer_free(&rig->viewer);
	canvas_free(&rig->canvas);
	buffer_free(&rig->screen);
	free(rig);
	return 0;
}

static const char *draw(struct rig *rig, int width, int height)
{
	canvas_reset(&rig->canvas, width, height);
	draw_view(&rig->viewer.view, &rig->canvas);
	buffer_free(&rig->screen);
	canvas_text(&rig->canvas, &rig->screen);
	return buffer_text(&rig->screen);
}

static void expect(struct rig *rig, const char *pattern, bool present)
{
	const char *screen = draw(rig, 80, 24);
	regex_t compiled;

	assert_int_equal(regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB), 0);

	bool found = regexec(&compiled, screen, 0, NULL, 0) == 0;

	regfree(&compiled);
	if (found != present)
		fail_msg("%s /%s/ in:\n%s", present ? "no" : "unwanted", pattern, screen);
}

static void type(struct rig *rig, const char *keys)
{
	struct view *view = &rig->viewer.view;

	for (; *keys; keys++) {
		draw(rig, 80, 24);
		view_act(view, keys_action(view_mode(view), (uint8_t)*keys), (uint8_t)*keys);
	}
}

static void serve(struct rig *rig)
{
	add(rig, 1, 30, "start_thread;handle@;render@;escape@", NULL);
	add(rig, 1, 5, "start_thread;handle@;render@", NULL);
	add(rig, 1, 15, "start_thread;handle@;load_user@;recv", "recvfrom");
	add(rig, 2, FULL, "start_thread;pool@;pthread_cond_wait;__futex_wait", "futex");
	add(rig, 3, FULL, "main@;read", "read");
	pass(rig);
}

static void test_shares_states_and_vital_signs(void **state)
{
	struct rig *rig = *state;

	serve(rig);
	serve(rig);
	expect(rig, "^cpu 50%  waiting for cpu 0%  rss 104MiB ▲2.00MiB/s .*write 1.00MiB/s", true);
	expect(rig, "^ ▾ handle  app.c:12 +100%$", true);
	expect(rig, "▾ render  app.c:12 +70% +10%  running$", true);
	expect(rig, "^> +escape  app.c:12 +60% +60%  running$", true);
	expect(rig, " recv +30% +30%  blocked in recvfrom$", true);
	expect(rig, "^ 2 idle threads hidden", true);
	expect(rig, "pool|start_thread", false);
	type(rig, "i");
	expect(rig, "pthread_cond_wait +33% +33%  waiting in futex$", true);
}

static void test_what_a_wait_is_for(void **state)
{
	static const struct {
		const char *path, *syscall, *on;
		enum doing doing;
	} cases[] = {
	        {"loop;epoll_wait", "epoll_wait", NULL, DOING_NOTHING},
	        {"RowSleep;WaitLatch;epoll_wait", "epoll_wait", NULL, DOING_BLOCKED},
	        {"LockRow;RowSleep;WaitLatch;epoll_wait", "epoll_wait", NULL, DOING_STUCK},
	        {"take_lock;usleep", "clock_nanosleep", "sleep", DOING_STUCK},
	        {"flush_unlocked;usleep", "clock_nanosleep", "sleep", DOING_BLOCKED},
	        {"Master.sleep;select", "pselect6", "pipe:[7]", DOING_NOTHING},
	        {"query;poll", "poll", "127.0.0.1:5432", DOING_BLOCKED},
	        {"accept_next;poll", "poll", "0.0.0.0:80", DOING_NOTHING},
	        {"loop;poll", "poll", "eventfd", DOING_NOTHING},
	        {"nap;select", "pselect6", "sleep", DOING_BLOCKED},
	        {"put;pthread_mutex_lock", "futex", NULL, DOING_STUCK},
	        {"tick_clock;sem_wait", "futex", NULL, DOING_NOTHING},
	        {"Timer::sleep;lock_and_wait;pthread_cond_timedwait", "futex", NULL, DOING_NOTHING},
	        {"Shop.reserve#;pthread_cond_wait", "futex", NULL, DOING_STUCK},
	        {"Queue.take#;LockSupport.park#;pthread_cond_wait", "futex", NULL, DOING_NOTHING},
	        {"Thread.sleep#;pthread_cond_timedwait", "futex", NULL, DOING_BLOCKED},
	        {"commit;fdatasync", "fdatasync", "/data/log", DOING_STUCK},
	        {"runtime.sysmon;runtime.usleep", "nanosleep", "sleep", DOING_NOTHING},
	        {"put;sync.(*Mutex).Lock;runtime.gopark", "", NULL, DOING_STUCK},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct report_sample sample =
		        sample_of(cases[i].path, cases[i].syscall, cases[i].on);

		if (doing_of(&sample) != cases[i].doing)
			fail_msg("%s is taken for %d", cases[i].path, doing_of(&sample));
		report_sample_free(&sample);
	}
}

static void test_no_work_and_no_stuck_thread_is_hidden(void **state)
{
	struct rig *rig = *state;

	for (int tid = 1; tid <= 40; tid++) {
		add(rig, tid, FULL - 1, "pool@;pthread_cond_wait", "futex");
		add(rig, tid, 1, "pool@;job@", NULL);
	}
	add(rig, 41, FULL, "transfer@;pthread_mutex_lock", "futex");
	pass(rig);
	expect(rig, " job  app.c:12 +44% ", true);
	expect(rig, "pthread_mutex_lock +56% +56%  blocked on a lock", true);
	expect(rig, "40 idle threads hidden", true);
}

static void test_waits_for_work_never_outweigh_the_work(void **state)
{
	struct rig *rig = *state;

	add(rig, 1, 10, "loop@;handle@", NULL);
	add(rig, 1, FULL - 10, "loop@;epoll_wait", "epoll_wait");
	add(rig, 2, FULL, "loop@;epoll_wait", "epoll_wait");
	add(rig, 3, FULL, "update@;LockRow;RowSleep;epoll_wait", "epoll_wait");
	pass(rig);
	pass(rig);
	expect(rig, " handle  app.c:12 +17% ", true);
	expect(rig, "epoll_wait +83% +83%  blocked on a lock", true);
	expect(rig, "1 idle thread and other waits for work hidden", true);
}

static void test_a_long_path_keeps_its_end(void **state)
{
	struct rig *rig = *state;

	add(rig, 1, FULL, "commit@;fsync", "fsync");
	vec_last(&rig->pending)->on =
	        mem_strdup("/var/lib/shop/instances/production/volumes/journal/current/audit.log");
	pass(rig);
	expect(rig, "blocked on …/audit.log$", true);
}

static void test_a_quiet_process_shows_its_waits(void **state)
{
	struct rig *rig = *state;

	add(rig, 1, FULL, "loop@;epoll_wait", "epoll_wait");
	pass(rig);
	expect(rig, "epoll_wait +100% ", true);
	expect(rig, "every thread is idle", true);
	for (int i = 0; i < RECENT_SECONDS; i++) {
		add(rig, 1, FULL, "loop@;epoll_wait", "epoll_wait");
		add(rig, 2, FULL, "hung@;recv", "recvfrom");
		pass(rig);
	}
	expect(rig, "recv +100% +100%  blocked", true);
	expect(rig, "1 idle thread hidden", true);
}

static void test_deep_stacks_fold_and_keep_the_programs_own_frame(void **state)
{
	struct rig *rig = *state;
	struct buffer path = {0};

	for (int i = 0; i < 100; i++)
		buffer_printf(&path, i == 60 ? "guilty@;" : "layer%d;", i);
	buffer_printf(&path, "recv");
	add(rig, 1, FULL - 1, path.data, "recvfrom");
	buffer_free(&path);
	pass(rig);
	expect(rig, "┆ layer0 … layer59  60 calls", true);
	expect(rig, "^> +▾ guilty  app.c:12", true);
	expect(rig, "recv +100% +100%  blocked", true);
	type(rig, "/layer75\n");
	expect(rig, "^> +▾ layer75 ", true);
	type(rig, "g+");
	expect(rig, "^>▾ layer0 ", true);
	expect(rig, "▾ layer9 ", true);
	type(rig, "-");
	expect(rig, "^>▸ layer0 +100% +blocked", true);
	expect(rig, "layer1", false);
}

static void test_the_cursor_and_the_order_stay_while_the_user_moves(void **state)
{
	struct rig *rig = *state;

	serve(rig);
	type(rig, "j");
	expect(rig, "^>.*load_user", true);
	for (int i = 0; i < 4; i++) {
		add(rig, 1, FULL - 1, "start_thread;handle@;load_user@;recv", "recvfrom");
		rig->viewer.view.hold_order_ns = UINT64_MAX;
		pass(rig);
	}
	expect(rig, "escape.*\n>.*load_user", true);
	rig->viewer.view.hold_order_ns = 0;
	pass(rig);
	expect(rig, "handle.*\n>.*load_user", true);
}

static void test_focus_filter_inversion_and_the_way_back(void **state)
{
	struct rig *rig = *state;

	serve(rig);
	type(rig, "/render\nf");
	expect(rig, "^ ▾ render  app.c:12 +100% ", true);
	expect(rig, "handle", false);
	type(rig, "\x1b");
	expect(rig, "^>.*render  app.c:12 +70% ", true);
	type(rig, "\\load\n");
	expect(rig, "escape", false);
	type(rig, "\x1bI");
	expect(rig, "^>▾ escape  app.c:12 +60% +60%  running\n +▾ render ", true);
	type(rig, "IFk");
	expect(rig, "^ 70% render  app.c:12  running\n│handle (█)+\n>render (█)+│load_user (░)+$",
	       true);
}

static void test_the_window_forgets_and_the_whole_run_is_bounded(void **state)
{
	struct rig *rig = *state;
	char path[64];

	serve(rig);
	for (int i = 0; i < 30000; i++) {
		snprintf(path, sizeof(path), "main@;walk@;step%d;leaf%d", i % 100, i);
		add(rig, 1, 1, path, NULL);
		if (i % 2500 == 2499)
			pass(rig);
	}
	type(rig, "/escape\n");
	expect(rig, "escape  ", false);
	type(rig, "w/escape\n");
	expect(rig, "^>.*escape  ", true);
	type(rig, "i");
	expect(rig, " 30,150 samples$", true);
	expect(rig, "walk  app.c.* 99.5% ", true);
	assert_in_range(rig->viewer.view.overview.samples.whole.rows.count, 1, 12000);
}

static void test_a_damaged_batch_is_harmless(void **state)
{
	struct rig *rig = *state;
	json_t *batch = json_loads("{\"frames\": [[\"f\", null, -1, 99], 7, [3]], \"samples\": "
	                           "[[[0, 9, -1, 2], 5, 1], [], 4, [[\"x\"], -3, true, true, 1]]}",
	                           0, NULL);

	batch_read(&rig->viewer.batches, batch, &rig->pending);
	json_decref(batch);
	assert_int_equal(rig->pending.count, 4);
	assert_int_equal(rig->pending.items[0].stack.count, 2);
	pass(rig);
	expect(rig, "WHERE THE TIME GOES", true);
}

/* The names are hostile, the figures absurd, and some stacks empty. */
static void test_an_odd_saved_report_stays_text_on_every_screen(void **state)
{
	static const char name[] =
	        "\x1b[1m\a\xff\xe2\x80\xae漢字e\xcc\x81<std::vector<int>>(char*)";
	static const char *const steps[] = {"1", "F",  "f",    "t", "I", "F",
	                                    "4", "\n", "\x1b", "5", "\n"};
	struct rig *rig = *state;
	struct report report = {.kind = &report_kind_profile, .run.duration_ns = INT64_MAX};
	char *path = mem_printf("%s@;%s;%s;%s#", name, name, name, name);
	struct report_sample sample = sample_of(path, name, name);

	sample.count = INT64_MAX;
	vec_push(&sample.threads, (struct report_sample_part){7, INT64_MAX / 2});
	vec_push(&report_heap(&report)->sites,
	         (struct report_heap_site){report_stack_copy(&sample.stack),
	                                   .usage.live_bytes = INT64_MAX});
	vec_push(&report_heap(&report)->sites, (struct report_heap_site){0});
	vec_push(&report_heap(&report)->growth, (struct report_heap_point){0, INT64_MAX, 0, 1});
	vec_push(&report_profile(&report)->samples, sample);
	vec_push(&report_profile(&report)->samples,
	         (struct report_sample){.count = 5, .waiting = true, .tid = 8});
	vec_push(&report.threads, (struct report_thread){7, 7, mem_strdup(name)});
	free(path);
	viewer_load(&rig->viewer, &report);
	expect(rig, "^>.*\\\\x1b", true);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(steps); i++) {
		text_set_ascii(i >= ARRAY_SIZE(steps));
		type(rig, steps[i % ARRAY_SIZE(steps)]);
		check_every_size(rig);
	}
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
	        TEST(test_shares_states_and_vital_signs),
	        TEST(test_what_a_wait_is_for),
	        TEST(test_no_work_and_no_stuck_thread_is_hidden),
	        TEST(test_waits_for_work_never_outweigh_the_work),
	        TEST(test_a_long_path_keeps_its_end),
	        TEST(test_a_quiet_process_shows_its_waits),
	        TEST(test_deep_stacks_fold_and_keep_the_programs_own_frame),
	        TEST(test_the_cursor_and_the_order_stay_while_the_user_moves),
	        TEST(test_focus_filter_inversion_and_the_way_back),
	        TEST(test_the_window_forgets_and_the_whole_run_is_bounded),
	        TEST(test_a_damaged_batch_is_harmless),
	        TEST(test_an_odd_saved_report_stays_text_on_every_screen),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
