/* The viewer's figures and layouts, fed with made-up updates and read back from a canvas. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "report/kinds/profile.h"
#include "report/kinds/time.h"
#include "tests/unit/ui/every_size.h"
#include "ui/top/draw/draw.h"

enum {
	HANDLE = 1,
	GET,
	SYNC,
	HASH,
	QUIET,
};

/* A trace's running totals, and a view of them. */
struct rig {
	struct view view;
	struct watch_update totals;
	uint32_t second;
	struct canvas canvas;
	struct buffer screen;
};

static struct report_function *function(struct rig *rig, uint64_t id)
{
	return &report_time(&rig->totals.report)->functions.items[id - 1];
}

static void add_function(struct rig *rig, const char *name)
{
	vec_push(&report_time(&rig->totals.report)->functions,
	         (struct report_function){.name = mem_strdup(name),
	                                  .object = mem_strdup("kvserver"),
	                                  .engine = REPORT_ENGINE_JUMP,
	                                  .id = report_time(&rig->totals.report)->functions.count +
	                                        1});
}

static void call(struct rig *rig, uint64_t id, uint64_t count, uint64_t ns, uint64_t self_ns)
{
	struct report_function *row = function(rig, id);

	row->calls += count;
	row->returns += count;
	row->total_ns += count * ns;
	row->self_ns += count * self_ns;
	row->max_ns = MAX_OF(row->max_ns, ns);
	histogram_add(&row->histogram, ns, count);
}

/* Sends the totals over the wire, as they are after that many more seconds. */
static void pass(struct rig *rig, uint32_t seconds)
{
	struct buffer wire = {0};
	struct watch_update update;

	rig->second += seconds;
	rig->totals.report.run.duration_ns += seconds * NS_PER_S;
	watch_update_pack(&rig->totals, &wire);
	assert_true(watch_update_unpack(wire.data, wire.size, &update, NULL));
	buffer_free(&wire);
	if (!model_wants_threads(&rig->view.model, rig->view.by_thread))
		vec_foreach (each, &report_time(&update.report)->functions)
			while (each->threads.count)
				histogram_free(
				        &each->threads.items[--each->threads.count].histogram);
	model_apply(&rig->view.model, &update, rig->second);
	vec_foreach (drill, &rig->view.drills)
		drill_follow(drill, &rig->view.model, false);
	view_rebuild(&rig->view);
}

static void serve(struct rig *rig, int seconds)
{
	while (seconds--) {
		call(rig, HANDLE, 1000, 400000, 100000);
		call(rig, GET, 980, 20000, 20000);
		call(rig, GET, 20, 5000000, 5000000);
		call(rig, SYNC, 4, 9000000, 9000000);
		pass(rig, 1);
	}
}

static report_stack stack_of(const char *inner, const char *outer)
{
	report_stack stack = {0};

	report_stack_push(&stack, inner, "db.c:212");
	report_stack_push(&stack, outer, "server.c:88");
	report_stack_push(&stack, "start_thread", NULL);
	return stack;
}

static void add_locks(struct report *report)
{
	struct report_lock lock = {.name = mem_strdup("cache_lock"),
	                           .kind = mem_strdup("mutex"),
	                           .acquisitions = 1000,
	                           .contentions = 70,
	                           .wait_ns = 270000000,
	                           .waiting_now = 3,
	                           .held_by = 4127};

	histogram_add(&lock.wait_histogram, 9000000, 70);
	vec_push(&lock.waiters, (struct report_blame){stack_of("db_get", "handle"), 70, 270000000});
	vec_push(&lock.holders, (struct report_blame){stack_of("evict", "flush"), 50, 216000000});
	vec_push(&lock.holders, (struct report_blame){{0}, 20, 54000000});
	vec_push(&report_locks(report)->locks, lock);
	vec_push(&report->threads, (struct report_thread){4121, 4127, mem_strdup("flush")});
	report_locks(report)->locks_seen = 37;
}

static void add_deadlock(struct report *report)
{
	struct report_deadlock deadlock = {0};

	vec_push(&deadlock.threads, (struct report_deadlock_thread){
	                                    .tid = 4122, .waits_for = mem_strdup("cache_lock")});
	vec_push(&deadlock.threads,
	         (struct report_deadlock_thread){.tid = 4127, .waits_for = mem_strdup("log_lock")});
	vec_push(&report_locks(report)->deadlocks, deadlock);
}

static void add_focus(struct report *focus)
{
	struct report_function function = {.name = mem_strdup("db_get"), .id = GET};
	struct report_slow_call slow = {.duration_ns = 14200000,
	                                .tid = 4127,
	                                .stack = stack_of("db_get", "handle_request"),
	                                .retval = mem_strdup("-1")};

	vec_push(&slow.args, (struct report_value){mem_strdup("key"), mem_strdup("const char *"),
	                                           mem_strdup("\"cold\"")});
	vec_push(&function.slowest, slow);
	vec_push(&function.in_flight, (struct report_in_flight){.tid = 4122, .age_ns = 3000000});
	vec_push(&report_time(focus)->functions, function);
	vec_push(&report_profile(focus)->samples,
	         (struct report_sample){stack_of("handle_request", "work"), .count = 9});
	vec_push(&report_profile(focus)->samples,
	         (struct report_sample){stack_of("warm_up", "work"), .count = 1});
	report_time(focus)->slower_ns = 5000000;
	focus->kind = &report_kind_time;
}

static int set_up(void **state)
{
	static const char *const names[] = {"handle_request", "db_get", "wal_sync", "hash_key",
	                                    "db_compact"};
	struct rig *rig = *state = mem_zalloc(sizeof(*rig));

	text_set_ascii(false);
	view_init(&rig->view);
	rig->view.tab = TAB_FUNCTIONS;
	rig->totals.report.kind = &report_kind_time;
	rig->totals.report.run.command = mem_strdup("/opt/kvserver --port 1");
	vec_push(&rig->totals.report.run.pids, 4121);
	rig->totals.thread_count = 8;
	rig->totals.report.overhead_percent = 2;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		add_function(rig, names[i]);
	function(rig, HASH)->paused = true;
	function(rig, HASH)->note = mem_strdup("too hot (~410k calls/s)");
	pass(rig, 0);
	return 0;
}

static int tear_down(void **state)
{
	struct rig *rig = *state;

	view_free(&rig->view);
	watch_update_free(&rig->totals);
	canvas_free(&rig->canvas);
	buffer_free(&rig->screen);
	free(rig);
	return 0;
}

static const char *draw(struct rig *rig, int width, int height)
{
	canvas_reset(&rig->canvas, width, height);
	draw_view(&rig->view, &rig->canvas);
	buffer_free(&rig->screen);
	canvas_text(&rig->canvas, &rig->screen);
	return buffer_text(&rig->screen);
}

static void expect(const char *screen, const char *pattern, bool present)
{
	regex_t regex;

	assert_int_equal(regcomp(&regex, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB), 0);

	bool found = regexec(&regex, screen, 0, NULL, 0) == 0;

	regfree(&regex);
	if (found != present)
		fail_msg("%s /%s/ in:\n%s", present ? "no" : "unwanted", pattern, screen);
}

static void shows(struct rig *rig, const char *pattern)
{
	expect(draw(rig, 80, 24), pattern, true);
}

static void hides(struct rig *rig, const char *pattern)
{
	expect(draw(rig, 80, 24), pattern, false);
}

static void press(struct rig *rig, uint32_t key)
{
	view_act(&rig->view, keys_action(view_mode(&rig->view), key), key);
}

static void type(struct rig *rig, const char *keys)
{
	for (; *keys; keys++)
		press(rig, (unsigned char)*keys);
}

static void test_table_has_rates_and_percentiles(void **state)
{
	struct rig *rig = *state;

	serve(rig, 42);
	shows(rig, "^sonde top  kvserver 4121  8 threads  00:42 +last 10s  overhead ~2%  lost 0$");
	shows(rig, "^ Overview  \\[Functions\\]  Locks   Heap   Threads +5 probes, 1 paused$");
	shows(rig, "^>handle_request +1.0k +400ms +[34][09][0-9]µs .*\n db_get +1.0k +120ms +20µs "
	           "+[45].[09]ms +5.0ms .*\n wal_sync +4.0 +36ms");
	shows(rig, "^ hash_key +paused: too hot \\(~410k calls/s\\); p resumes it$");
	shows(rig, "^ db_compact +no calls yet$");
	shows(rig, "── handle_request  kvserver  10,000 calls ─");
	type(rig, "w");
	shows(rig, "whole run");
	shows(rig, "^>handle_request +42,000 +17s ");
	type(rig, "w");
	call(rig, QUIET, 12000, NS_PER_S, 0);
	pass(rig, 1);
	shows(rig, "^>db_compact +1.2k +1,200s ");
}

static void test_recent_figures_forget_and_zero_restarts(void **state)
{
	struct rig *rig = *state;

	serve(rig, 5);
	for (int i = 0; i < 5; i++)
		pass(rig, 1);
	shows(rig, "^>handle_request +500 +200ms");
	for (int i = 0; i < 5; i++)
		pass(rig, 1);
	shows(rig, "handle_request +no calls in the last 10s");
	type(rig, "wz");
	serve(rig, 2);
	shows(rig, "since 00:15");
	shows(rig, "^>handle_request +2,000 +800ms");
}

static void test_a_gap_counts_only_for_the_whole_run(void **state)
{
	struct rig *rig = *state;

	call(rig, HANDLE, 1000000, 1000, 1000);
	pass(rig, 60);
	serve(rig, 1);
	shows(rig, "^>handle_request +1.0k +400ms");
	type(rig, "w");
	shows(rig, "^>handle_request +1,001,000");
}

static void test_rates_leave_out_paused_time(void **state)
{
	struct rig *rig = *state;

	serve(rig, 2);
	function(rig, SYNC)->paused_ns = 3 * NS_PER_S;
	pass(rig, 3);
	shows(rig, "wal_sync +4.0 +36ms");
}

static void test_cursor_stays_and_sorting_waits(void **state)
{
	struct rig *rig = *state;

	serve(rig, 1);
	type(rig, "j");
	call(rig, QUIET, 1, 9 * NS_PER_S, 0);
	pass(rig, 1);
	shows(rig, "FUNCTION.*\n handle_request.*\n>db_get");
	rig->view.hold_order_ns = 0;
	pass(rig, 1);
	shows(rig, "FUNCTION.*\n db_compact.*\n handle_request.*\n>db_get");
	type(rig, "<<");
	shows(rig, "▲FUNCTION.*\n db_compact.*\n>db_get.*\n handle_request");
	type(rig, "I");
	shows(rig, "▼FUNCTION.*\n wal_sync");
}

static void test_search_and_filter(void **state)
{
	struct rig *rig = *state;

	serve(rig, 1);
	type(rig, "/DB_");
	shows(rig, "^>db_get");
	type(rig, "\nn");
	shows(rig, "^>db_compact");
	type(rig, "\\*_sync");
	shows(rig, "FUNCTION.*\n>wal_sync.*\n$");
	type(rig, "q");
	shows(rig, "No row matches the filter");
	type(rig, "\x7f\n");
	shows(rig, "filter: \\*_sync");
	type(rig, "\x1b");
	shows(rig, "handle_request");
}

static void test_histogram_follows_the_picked_second(void **state)
{
	struct rig *rig = *state;

	serve(rig, 3);
	call(rig, HANDLE, 7, 40000000, 0);
	serve(rig, 3);
	shows(rig, "^ +262µs █+ +6,000 │ +(█){6}│$|^ +262µs (█)+ +6,000 │ +(█){6}│$");
	shows(rig, "^ +34ms ▏ +7 │ +░  │$");
	for (int i = 0; i < 2; i++)
		press(rig, PRESS_LEFT);
	shows(rig, "1s ago ▲$");
	hides(rig, " 7 │");
	press(rig, PRESS_LEFT);
	shows(rig, " 7 │");
	shows(rig, " 1,000 │");
	type(rig, "\x1b");
	shows(rig, " 6,000 │");
}

static void test_a_late_update_leaves_no_hole_in_the_heat_map(void **state)
{
	struct rig *rig = *state;

	serve(rig, 1);
	call(rig, HANDLE, 3000, 400000, 0);
	pass(rig, 3);
	shows(rig, "4,000 │ +(█){4}│$");
}

static void drill_into_handle(struct rig *rig)
{
	struct drill drill = {.line = listing_key(HANDLE), .id = HANDLE};

	vec_push(&drill.callees, (struct drill_callee){.id = GET, .drill_only = true});
	vec_push(&drill.callees, (struct drill_callee){.id = SYNC});
	vec_push(&rig->view.drills, drill);
	pass(rig, 0);
}

static void test_shares_are_exact_or_bounds(void **state)
{
	struct rig *rig = *state;

	serve(rig, 3);
	drill_into_handle(rig);
	call(rig, HANDLE, 10, 1000, 100);
	call(rig, GET, 10, 600, 600);
	call(rig, SYNC, 10, 300, 300);
	pass(rig, 1);
	shows(rig, "^>handle_request.*\n ├ +60% db_get.*\n ├ +30% wal_sync.*\n └ +10% its own");
	hides(rig, "^ db_get");
	shows(rig, "^ wal_sync");

	/* Someone else calls one of them. */
	call(rig, SYNC, 10, 200, 200);
	pass(rig, 1);
	shows(rig, "├ +≤60% db_get.*\n ├ +≤50% wal_sync.*\n └ +10% ");
	type(rig, "j");
	shows(rig, "the share is 40% to 60%");

	/* It spends time in another timed function, through a pointer. */
	call(rig, HANDLE, 10, 1000, 0);
	pass(rig, 1);
	shows(rig, "├ +≤30% db_get.*\n ├ +≤25% wal_sync.*\n └ +45% ");
}

static void test_self_time_follows_a_drill_at_once(void **state)
{
	struct rig *rig = *state;

	for (int i = 0; i < 12; i++) {
		call(rig, HANDLE, 1000, 400000, 400000);
		pass(rig, 1);
	}
	add_function(rig, "callee");
	pass(rig, 0);
	call(rig, HANDLE, 1000, 400000, 100000);
	pass(rig, 1);
	expect(draw(rig, 140, 24), "^>handle_request +1.0k +400ms +100ms ", true);
}

/* Calls of a millisecond, by the function's nth thread. */
static void call_on_thread(struct rig *rig, uint64_t id, size_t nth, uint64_t count)
{
	struct report_function *row = function(rig, id);

	if (nth == row->threads.count)
		vec_push(&row->threads, (struct report_thread_figures){.tid = 7000 + (int)nth});

	struct report_thread_figures *thread = &row->threads.items[nth];

	call(rig, id, count, NS_PER_MS, NS_PER_MS);
	thread->calls += count;
	thread->returns += count;
	thread->total_ns += count * NS_PER_MS;
	histogram_add(&thread->histogram, NS_PER_MS, count);
}

static void test_threads_have_a_past_and_add_up(void **state)
{
	struct rig *rig = *state;

	for (int i = 0; i < 12; i++) {
		call_on_thread(rig, HANDLE, 0, 100);
		if (i == 9)
			call_on_thread(rig, HANDLE, 1, 500);
		pass(rig, 1);
	}
	hides(rig, "7000");
	rig->view.by_thread = true;
	pass(rig, 0);
	shows(rig, "last 10s");
	shows(rig, "^>handle_request +150 +150ms.*\n ├ 7000 +100 +100ms.*\n └ 7001 +50 +50ms");
}

static void test_very_many_threads_start_afresh_with_their_function(void **state)
{
	struct rig *rig = *state;

	for (size_t i = 0; i < 600; i++)
		call_on_thread(rig, HANDLE, i, 1);
	for (int i = 0; i < 3; i++)
		pass(rig, 1);
	assert_false(model_wants_threads(&rig->view.model, false));
	rig->view.by_thread = true;
	pass(rig, 0);
	call_on_thread(rig, HANDLE, 5, 40);
	pass(rig, 2);
	shows(rig, "last 2s");
	shows(rig, "^>handle_request +20 +20ms.*\n ├ 7005 +20 +20ms.*\n.* no calls in the last 2s");
}

static void test_a_share_fits_its_column(void **state)
{
	(void)state;
	assert_string_equal(share_text((struct time_share){true, 99.97, 99.97}).text, "100%");
	assert_string_equal(share_text((struct time_share){true, 50, 99.3}).text, "≤99%");
	assert_string_equal(share_text((struct time_share){true, 0, 0.01}).text, "<0.1%");
}

static void test_callers_page(void **state)
{
	struct rig *rig = *state;

	add_focus(&rig->totals.focus);
	serve(rig, 1);
	rig->view.focus = GET;
	shows(rig, "── db_get  watching for calls over 5.0ms");
	shows(rig, "^> +14.2ms +[0-9:.]{12} +\\(key=\"cold\"\\) = -1\n +3.00ms +in flight");
	shows(rig, "\\(const char \\*key=\"cold\"\\) = -1");
	shows(rig, "^ db_get  db.c:212\n handle_request  server.c:88");
	shows(rig, "90%  handle_request < work < start_thread\n +10%  warm_up");
}

static void test_threshold_is_p99_or_a_call_a_second(void **state)
{
	struct rig *rig = *state;
	const struct map *rows = &rig->view.model.functions;

	call(rig, SYNC, 1, 50000000, 0);
	serve(rig, 1);
	assert_in_range(view_threshold_ns(&rig->view, map_get(rows, GET)), 4800000, 5000000);
	assert_in_range(view_threshold_ns(&rig->view, map_get(rows, SYNC)), 8700000, 9000000);
	assert_int_equal(view_threshold_ns(&rig->view, map_get(rows, QUIET)), 1);
}

static void test_locks_and_the_deadlock_banner(void **state)
{
	struct rig *rig = *state;

	add_locks(&rig->totals.report);
	pass(rig, 1);
	rig->view.tab = TAB_LOCKS;
	shows(rig, "\\[Locks\\].* 1\\+? contended of 37 seen");
	type(rig, "w");
	shows(rig, "^>cache_lock +mutex +270ms +7.0% +[89].[0-9]ms +3 +flush/4127$");
	shows(rig, "100%  db_get < handle.* 80%  evict < flush.*\n +20%  \\?$");
	add_deadlock(&rig->totals.report);
	pass(rig, 1);
	for (rig->view.tab = 0; rig->view.tab <= TAB_OUTPUT; rig->view.tab++)
		shows(rig, "^DEADLOCK: 4122 waits for cache_lock, held by flush/4127, which waits");
}

static void test_a_wait_that_never_ends_stays_contended(void **state)
{
	struct rig *rig = *state;
	struct report_lock stuck = {
	        .name = mem_strdup("stuck"), .contentions = 1, .waiting_now = 1};

	vec_push(&stuck.holders, (struct report_blame){{0}, 0, NS_PER_S});
	vec_push(&report_locks(&rig->totals.report)->locks, stuck);
	rig->view.tab = TAB_LOCKS;
	for (int i = 0; i < 13; i++) {
		struct report_lock *lock = report_locks(&rig->totals.report)->locks.items;

		lock->max_wait_ns = lock->wait_ns += NS_PER_S;
		pass(rig, 1);
		shows(rig, "^>stuck .* 100% +[0-9.]+s +1 ");
	}
	type(rig, "\n");
	shows(rig, "HELD MEANWHILE AT  [0-9.]+%, 1.0s$");
}

static void test_a_new_locks_first_waits_are_recent(void **state)
{
	struct rig *rig = *state;

	rig->totals.has_locks = true;
	pass(rig, 1);
	add_locks(&rig->totals.report);
	pass(rig, 1);
	rig->view.tab = TAB_LOCKS;
	shows(rig, "^>cache_lock +mutex +270ms +7.0% ");
}

static void test_narrow_screens_drop_columns_in_order(void **state)
{
	struct rig *rig = *state;

	serve(rig, 1);
	expect(draw(rig, 80, 24), "TIME/s +P50 +P99 +MAX +1µs +1ms +1s", true);
	expect(draw(rig, 70, 24), "TIME/s +P50 +P99 +1µs", true);
	expect(draw(rig, 55, 24), "TIME/s +P50 +P99$", true);
	expect(draw(rig, 55, 24), "│", false);
	expect(draw(rig, 40, 8), "^ FUNCTION +CALLS/s +▼TIME/s +P99$", true);
	expect(draw(rig, 40, 8), "overhead ~2%", true);
	expect(draw(rig, 80, 19), "── ", false);
	expect(draw(rig, 39, 8), "terminal too small", true);
	expect(draw(rig, 40, 7), "terminal too small", true);

	rig->totals.report.overhead_least_percent = 1;
	rig->totals.report.overhead_most_percent = 3;
	serve(rig, 1);
	expect(draw(rig, 100, 24), "overhead ~2%  lost", true);
	rig->totals.report.overhead_most_percent = 9;
	serve(rig, 1);
	expect(draw(rig, 100, 24), "overhead ~2%  \\(1% to 9%\\)  lost", true);
	expect(draw(rig, 40, 8), "overhead ~2%$", true);
}

static void test_hostile_names_stay_text_on_every_screen(void **state)
{
	static const char name[] =
	        "\x1b[2J\a\xff\xe2\x80\xae漢字e\xcc\x81<std::vector<int>>(char*)";
	struct rig *rig = *state;
	struct view *view = &rig->view;

	add_function(rig, name);
	add_locks(&rig->totals.report);
	add_deadlock(&rig->totals.report);
	add_focus(&rig->totals.focus);
	call(rig, QUIET + 1, 1, INT64_MAX, 0);
	call(rig, QUIET + 1, 1, 0, 0);
	drill_into_handle(rig);
	serve(rig, 2);
	view->pane = PANE_SHOWN;
	view_notify(view, STYLE_PLAIN, "%s %s %s", name, name, name);
	buffer_printf(&view->output, "%s\n%s", name, name);
	vec_push(&view->picker.offer.functions,
	         (struct offered_function){mem_strdup(name), mem_strdup(name), mem_strdup(name),
	                                   mem_strdup(name), 50, false});
	for (int ascii = 0; ascii < 2; ascii++) {
		text_set_ascii(ascii);
		for (view->tab = 0; view->tab <= TAB_OUTPUT; view->tab++)
			check_every_size(rig);
		view->tab = TAB_LOCKS;
		type(rig, "\n");
		check_every_size(rig);
		view->focus = GET;
		check_every_size(rig);
		view->shows_picker = true;
		check_every_size(rig);
		view->shows_help = true;
		check_every_size(rig);
		view->shows_help = view->shows_picker = false;
		view->focus = view->focus_lock = 0;
	}
}

static void test_no_key_is_bound_twice_and_help_fits(void **state)
{
	struct rig *rig = *state;
	size_t count;
	const struct binding *bindings = keys_bindings(&count);

	type(rig, "?");
	for (const struct binding *at = bindings; at < bindings + count; at++) {
		for (unsigned mode = 1; mode <= at->modes; mode *= 2)
			for (size_t i = 0; i < ARRAY_SIZE(at->keys) && at->modes & mode; i++)
				if (at->keys[i])
					assert_int_equal(keys_action(mode, at->keys[i]),
					                 at->action);
		if (at->help && !strstr(draw(rig, 80, 24), at->help))
			fail_msg("no '%s' in:\n%s", at->help, rig->screen.data);
	}
}

static void test_damaged_updates_are_refused_or_harmless(void **state)
{
	struct rig *rig = *state;
	struct buffer wire = {0};
	struct watch_update update;
	unsigned seed = 1;

	serve(rig, 1);
	watch_update_pack(&rig->totals, &wire);
	for (size_t size = 0; size < wire.size; size++)
		assert_false(watch_update_unpack(wire.data, size, &update, NULL));
	assert_true(wire.size > 0);
	for (int i = 0; wire.size && i < 2000; i++) {
		char *bytes = mem_dup(wire.data, wire.size);

		bytes[(size_t)rand_r(&seed) % wire.size] = (char)rand_r(&seed);
		if (watch_update_unpack(bytes, wire.size, &update, NULL)) {
			model_apply(&rig->view.model, &update, ++rig->second);
			view_rebuild(&rig->view);
			expect(draw(rig, 80, 12), "FUNCTION", true);
		}
		free(bytes);
	}
	buffer_free(&wire);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
	        RIGGED(test_table_has_rates_and_percentiles),
	        RIGGED(test_recent_figures_forget_and_zero_restarts),
	        RIGGED(test_a_gap_counts_only_for_the_whole_run),
	        RIGGED(test_rates_leave_out_paused_time),
	        RIGGED(test_cursor_stays_and_sorting_waits),
	        RIGGED(test_search_and_filter),
	        RIGGED(test_histogram_follows_the_picked_second),
	        RIGGED(test_a_late_update_leaves_no_hole_in_the_heat_map),
	        RIGGED(test_shares_are_exact_or_bounds),
	        RIGGED(test_self_time_follows_a_drill_at_once),
	        RIGGED(test_threads_have_a_past_and_add_up),
	        RIGGED(test_very_many_threads_start_afresh_with_their_function),
	        RIGGED(test_a_share_fits_its_column),
	        RIGGED(test_callers_page),
	        RIGGED(test_threshold_is_p99_or_a_call_a_second),
	        RIGGED(test_locks_and_the_deadlock_banner),
	        RIGGED(test_a_wait_that_never_ends_stays_contended),
	        RIGGED(test_a_new_locks_first_waits_are_recent),
	        RIGGED(test_narrow_screens_drop_columns_in_order),
	        RIGGED(test_hostile_names_stay_text_on_every_screen),
	        RIGGED(test_no_key_is_bound_twice_and_help_fits),
	        RIGGED(test_damaged_updates_are_refused_or_harmless),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
