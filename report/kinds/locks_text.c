/* The text of `sonde locks`: the worst locks, who waited and who made them wait, and deadlocks. */
#include "base/buffer.h"
#include "base/macros.h"
#include "report/kinds/locks.h"
#include "report/text/page.h"
#include "report/text/table.h"

static bool is_contended(const struct report_lock *lock)
{
	return lock->contentions || lock->wait_ns || lock->waiting_now;
}

static void add_time(struct table *table, uint64_t ns)
{
	table_add(table, ns ? text_duration(ns).text : "-");
}

static void add_row(struct table *table, const struct report_lock *lock)
{
	table_add(table, lock->name);
	table_add(table, lock->kind);
	table_add(table, report_lock_only_waits(lock) ? "-" : text_count(lock->acquisitions).text);
	table_add(table, text_count(lock->contentions).text);
	add_time(table, lock->wait_ns);
	add_time(table, report_lock_percentile(&lock->wait_histogram, lock->max_wait_ns, 99));
	add_time(table, lock->max_wait_ns);
	add_time(table, lock->hold_ns);
	add_time(table, report_lock_percentile(&lock->hold_histogram, lock->max_hold_ns, 99));
}

static void print_table(const struct page *page, const struct report *report)
{
	static const struct table_column columns[] = {
	        {"LOCK", TABLE_NAME, 0},       {"KIND", TABLE_WORDS, 2},
	        {"ACQUIRED", TABLE_NUMBER, 0}, {"CONTENDED", TABLE_NUMBER, 0},
	        {"WAIT", TABLE_NUMBER, 0},     {"WAIT P99", TABLE_NUMBER, 1},
	        {"WAIT MAX", TABLE_NUMBER, 5}, {"HOLD", TABLE_NUMBER, 3},
	        {"HOLD P99", TABLE_NUMBER, 4},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t contended = 0, quiet = 0, shown = 0;

	vec_foreach (lock, &report_locks(report)->locks) {
		if (is_contended(lock) ? contended++ < page_limit(page, 30, 1000)
		                       : quiet++ < page_limit(page, 5, 20)) {
			add_row(&table, lock);
			shown++;
		}
	}
	if (!shown) {
		page_line(page, "No lock was seen.");
		return;
	}
	page_line(page, "%s of %s %s contended.", text_count(contended).text,
	          counted(report_locks(report)->locks.count, "lock").text,
	          contended == 1 || report_locks(report)->locks.count == 1 ? "was" : "were");
	page_gap(page);
	table_finish(&table, page->columns, page->out);
	page_more(page, report_locks(report)->locks.count - shown, "with less waiting");
}

static void print_blames(const struct page *page, const char *title, const report_blames *blames)
{
	size_t count = 0, shown;
	uint64_t total_ns = 0;

	vec_foreach (blame, blames) {
		total_ns = count_add(total_ns, blame->wait_ns);
		count += blame->wait_ns != 0;
	}
	shown = MIN_OF(count, page_limit(page, 4, 10));
	if (shown)
		page_line(page, "  %s", title);
	for (size_t i = 0; i < shown; i++) {
		const struct report_blame *blame = &blames->items[i];
		struct buffer label = {0};

		text_add_right(&label, share_of(blame->wait_ns, total_ns).text, 9);
		text_add_right(&label, text_duration(blame->wait_ns).text, 8);
		buffer_printf(&label, "  ");
		page_path(page, buffer_text(&label), &blame->stack);
		buffer_free(&label);
	}
	if (shown < count)
		page_line(page, "    (%s)", counted(count - shown, "more stack").text);
}

static void print_histogram(const struct page *page, const char *title,
                            const struct histogram *histogram)
{
	if (!histogram->count)
		return;
	page_line(page, "  %s", title);
	page_histogram(page, histogram);
}

static void print_lock(const struct page *page, const struct report_lock *lock)
{
	struct buffer title = {0};

	buffer_printf(&title, "%s  %s  ", lock->name, lock->kind ?: "lock");
	if (report_lock_only_waits(lock))
		buffer_printf(&title, "%s", counted(lock->contentions, "wait").text);
	else if (lock->contentions <= lock->acquisitions)
		buffer_printf(&title, "%s of %s contended",
		              share_of(lock->contentions, lock->acquisitions).text,
		              counted(lock->acquisitions, "acquisition").text);
	else
		buffer_printf(&title, "%s, %s", counted(lock->contentions, "wait").text,
		              counted(lock->acquisitions, "acquisition").text);
	if (lock->failures)
		buffer_printf(&title, ", %s", counted(lock->failures, "failed attempt").text);
	if (lock->waiting_now)
		buffer_printf(&title, ", %s still waiting",
		              counted(lock->waiting_now, "thread").text);
	if (lock->waiting_now && lock->held_by)
		buffer_printf(&title, " for thread %d", lock->held_by);
	page_gap(page);
	page_line(page, "%s", buffer_text(&title));
	buffer_free(&title);
	print_blames(page, "Waiting at:", &lock->waiters);
	print_blames(page, "Held meanwhile at:", &lock->holders);
	print_histogram(page, "Wait times:", &lock->wait_histogram);
	print_histogram(page, "Hold times:", &lock->hold_histogram);
}

static void print_conditions(const struct page *page, const struct report *report)
{
	static const struct table_column columns[] = {
	        {"CONDITION", TABLE_NAME, 0}, {"WAITS", TABLE_NUMBER, 0},
	        {"TOTAL", TABLE_NUMBER, 0},   {"P50", TABLE_NUMBER, 1},
	        {"P99", TABLE_NUMBER, 2},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t shown = MIN_OF(report_locks(report)->conditions.count, page_limit(page, 5, 20));

	if (!shown)
		return;
	for (size_t i = 0; i < shown; i++) {
		const struct report_condition *condition =
		        &report_locks(report)->conditions.items[i];

		table_add(&table, condition->name);
		table_add(&table, text_count(condition->waits).text);
		add_time(&table, condition->wait_ns);
		add_time(&table, histogram_percentile(&condition->wait_histogram, 50));
		add_time(&table, histogram_percentile(&condition->wait_histogram, 99));
	}
	page_gap(page);
	page_line(page, "Waits for a condition, which are not contention:");
	table_finish(&table, page->columns, page->out);
	page_more(page, report_locks(report)->conditions.count - shown, "with less waiting");
}

static void print_order_warnings(const struct page *page, const struct report *report)
{
	size_t shown = MIN_OF(report_locks(report)->order_warnings.count, page_limit(page, 5, 50));

	for (size_t i = 0; i < shown; i++) {
		const struct report_order_warning *order =
		        &report_locks(report)->order_warnings.items[i];

		page_gap(page);
		page_line(page, "warning: %s and %s are taken in both orders, which can deadlock",
		          order->first, order->second);
		if (order->stack.count)
			page_line(page, "  %s, then %s:", order->first, order->second);
		page_stack(page, 6, &order->stack);
		if (order->reverse_stack.count)
			page_line(page, "  %s, then %s:", order->second, order->first);
		page_stack(page, 6, &order->reverse_stack);
	}
	page_more(page, report_locks(report)->order_warnings.count - shown, "taken in both orders");
}

static void print_deadlock(const struct page *page, const struct report_deadlock *deadlock)
{
	page_gap(page);
	page_line(page, "DEADLOCK: a cycle of %s", counted(deadlock->threads.count, "thread").text);
	vec_foreach (thread, &deadlock->threads) {
		struct buffer line = {0};

		vec_foreach (held, &thread->holds)
			buffer_printf(&line, "%s%s", line.size ? ", " : "holds ", *held);
		buffer_printf(&line, "%swaits for %s", line.size ? " and " : "",
		              thread->waits_for ?: "?");
		if (thread->wait_ns)
			buffer_printf(&line, " (%s so far)", text_duration(thread->wait_ns).text);
		page_line(page, "  thread %d %s", thread->tid, buffer_text(&line));
		page_stack(page, 6, &thread->stack);
		buffer_free(&line);
	}
}

static void print_filtered(const struct page *page, const struct report *report)
{
	uint64_t filtered = count_subtract(report_locks(report)->lock_events,
	                                   report_locks(report)->lock_events_recorded);

	if (!report_locks(report)->lock_events)
		return;
	page_gap(page);
	page_line(page, "%s of %s were filtered out as uncontended; the totals include them.",
	          share_of(filtered, report_locks(report)->lock_events).text,
	          counted(report_locks(report)->lock_events, "lock event").text);
}

void page_locks(const struct page *page, const struct report *report)
{
	size_t detailed = 0;

	print_table(page, report);
	vec_foreach (lock, &report_locks(report)->locks)
		if (is_contended(lock) && detailed++ < page_limit(page, 3, 20))
			print_lock(page, lock);
	print_conditions(page, report);
	print_filtered(page, report);
	/* The gravest findings come last, where they stay in sight on a terminal. */
	if (!report->is_interval)
		print_order_warnings(page, report);
	vec_foreach (deadlock, &report_locks(report)->deadlocks)
		print_deadlock(page, deadlock);
}
