/* The text of `sonde time`: a table, a histogram per function, slow calls and calls in flight. */
#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "report/kinds/time.h"
#include "report/text/page.h"
#include "report/text/table.h"

static bool was_active(const struct report_function *function)
{
	return function->calls || function->returns || function->in_flight.count;
}

/* An uncalled function has a row only if it was asked for by name, or was paused for a while. */
static bool has_row(const struct report_function *function)
{
	return function->engine != REPORT_ENGINE_NONE &&
	       (was_active(function) || !function->from_glob || function->paused_ns);
}

static bool is_on_traps(const struct report_function *function)
{
	return function->engine == REPORT_ENGINE_TRAP || function->engine == REPORT_ENGINE_MIXED;
}

static bool spans_objects(const struct report *report)
{
	const char *first = NULL;

	vec_foreach (function, &report_time(report)->functions) {
		if (!has_row(function) || !function->object)
			continue;
		if (first && strcmp(first, function->object) != 0)
			return true;
		first = function->object;
	}
	return false;
}

static void add_remark(struct buffer *remarks, const char *first, const char *second)
{
	buffer_printf(remarks, "%s%s%s", remarks->size ? ", " : "", first, second);
}

/* The NOTE column: why the times may be coarse, or leave some calls out. */
static void describe_state(struct buffer *remarks, const struct report_function *function)
{
	if (is_on_traps(function))
		add_remark(remarks, report_engine_name(function->engine), "");
	if (function->inlined)
		add_remark(remarks, "inlined", "");
	if (function->untimed && function->returns && function->returns < function->calls)
		add_remark(remarks, text_count(function->returns).text, " timed");
	if (function->in_flight.count)
		add_remark(remarks, text_count(function->in_flight.count).text, " in flight");
	if (function->abandoned)
		add_remark(remarks, text_count(function->abandoned).text, " abandoned");
	if (function->paused || function->paused_ns)
		add_remark(remarks, "paused", "");
}

static void add_total(struct table *table, const struct report_function *function)
{
	uint64_t ns = report_outer_ns(function), error_ns = report_outer_error_ns(function);
	struct buffer cell = {0};

	if (error_ns)
		buffer_printf(&cell, "%s..%s",
		              text_duration_short(count_subtract(ns, error_ns)).text,
		              text_duration_short(count_add(ns, error_ns)).text);
	else
		buffer_printf(&cell, "%s", text_duration(ns).text);
	table_add(table, function->returns ? buffer_text(&cell) : "-");
	buffer_free(&cell);
}

static const char *mark_of_count(const struct report_function *function)
{
	return function->approximate ? "~" : function->at_least ? ">=" : "";
}

static void add_calls(struct table *table, const struct report_function *function)
{
	struct buffer cell = {0};

	buffer_printf(&cell, "%s%s", mark_of_count(function), text_count(function->calls).text);
	table_add(table, buffer_text(&cell));
	buffer_free(&cell);
}

static void add_row(struct table *table, const struct report_function *function, bool with_object)
{
	const uint64_t times_ns[] = {
	        function->self_ns,
	        report_percentile(function, 50),
	        report_percentile(function, 90),
	        report_percentile(function, 99),
	        function->max_ns,
	};
	struct buffer state = {0};

	table_add(table, function->name);
	add_calls(table, function);
	add_total(table, function);
	for (size_t i = 0; i < ARRAY_SIZE(times_ns); i++)
		table_add(table, function->returns ? text_duration(times_ns[i]).text : "-");
	table_add(table, with_object ? function->object : NULL);
	describe_state(&state, function);
	table_add(table, buffer_text(&state));
	buffer_free(&state);
}

static void print_table(const struct page *page, const struct report *report)
{
	static const struct table_column columns[] = {
	        {"FUNCTION", TABLE_NAME, 0}, {"CALLS", TABLE_NUMBER, 0}, {"TOTAL", TABLE_NUMBER, 0},
	        {"SELF", TABLE_NUMBER, 1},   {"P50", TABLE_NUMBER, 0},   {"P90", TABLE_NUMBER, 3},
	        {"P99", TABLE_NUMBER, 0},    {"MAX", TABLE_NUMBER, 2},   {"OBJECT", TABLE_WORDS, 5},
	        {"NOTE", TABLE_WORDS, 4},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t rows = 0, hidden = 0, uncalled = 0;
	bool with_objects = spans_objects(report);

	vec_foreach (function, &report_time(report)->functions) {
		if (!has_row(function))
			uncalled += function->engine != REPORT_ENGINE_NONE;
		else if (rows++ < page_limit(page, 50, SIZE_MAX) || !function->from_glob)
			add_row(&table, function, with_objects);
		else
			hidden++;
	}
	table_finish(&table, page->columns, page->out);
	page_more(page, hidden, "with less time");
	if (uncalled)
		page_line(page, "(%s %s not called)",
		          counted(uncalled, rows ? "other function" : "probed function").text,
		          uncalled == 1 ? "was" : "were");
	else if (!rows)
		page_line(page, "No function was probed.");
}

static void print_title(const struct page *page, const struct report_function *function)
{
	struct buffer title = {0};

	buffer_printf(&title, "%s", function->name);
	if (function->object)
		buffer_printf(&title, "  %s", function->object);
	if (function->location)
		buffer_printf(&title, "  %s", function->location);
	buffer_printf(&title, "  %s%s", mark_of_count(function),
	              counted(function->calls, "call").text);
	if (function->returns != function->calls)
		buffer_printf(&title, ", %s timed", text_count(function->returns).text);
	if (function->abandoned)
		buffer_printf(&title, ", %s never returned", text_count(function->abandoned).text);
	if (is_on_traps(function))
		buffer_printf(&title, ", on traps");
	page_line(page, "%s", buffer_text(&title));
	buffer_free(&title);
}

static void print_histograms(const struct page *page, const struct report *report)
{
	size_t seen = 0, hidden = 0;

	vec_foreach (function, &report_time(report)->functions) {
		if (!function->histogram.count)
			continue;
		if (seen++ >= page_limit(page, 10, 50) && function->from_glob) {
			hidden++;
			continue;
		}
		page_gap(page);
		print_title(page, function);
		page_histogram(page, &function->histogram);
	}
	if (hidden)
		page_gap(page);
	page_more(page, hidden, hidden == 1 ? "histogram" : "histograms");
}

static void add_thread(struct buffer *line, const struct report *report, int tid)
{
	buffer_printf(line, "thread %d", tid);
	vec_foreach (thread, &report->threads) {
		if (thread->tid == tid && thread->name) {
			buffer_printf(line, " (%s)", thread->name);
			return;
		}
	}
}

static void add_time_of_day(struct buffer *line, uint64_t unix_ns)
{
	time_t seconds = (time_t)(unix_ns / NS_PER_S);
	struct tm day;

	if (unix_ns && localtime_r(&seconds, &day))
		buffer_printf(line, "at %02d:%02d:%02d.%03u  ", day.tm_hour, day.tm_min, day.tm_sec,
		              (unsigned)(unix_ns % NS_PER_S / NS_PER_MS));
}

/* "(const char *key = "a", int n = 1) returned 0" */
static void add_values(struct buffer *line, const struct report_slow_call *call)
{
	vec_foreach (arg, &call->args) {
		const char *type = arg->type ? arg->type : "";

		buffer_printf(line, "%s%s%s%s = %s", arg == call->args.items ? "(" : ", ", type,
		              *type && type[strlen(type) - 1] != '*' ? " " : "",
		              arg->name ? arg->name : "?", arg->value ? arg->value : "?");
	}
	if (call->args.count)
		buffer_printf(line, ")%s", call->retval ? " " : "");
	if (call->retval)
		buffer_printf(line, "returned %s", call->retval);
}

static void print_stack(const struct page *page, const report_stack *stack,
                        const report_stack *above)
{
	if (above && stack->count > 1 && !report_compare_stacks(stack, above))
		page_line(page, "      (the same stack)");
	else
		page_stack(page, 6, stack);
}

static void print_slow_call(const struct page *page, const struct report *report,
                            const struct report_slow_call *call, const report_stack *above)
{
	struct buffer line = {0};

	add_time_of_day(&line, call->start_unix_ns);
	add_thread(&line, report, call->tid);
	page_line(page, "  %s  %s", text_duration(call->duration_ns).text, buffer_text(&line));
	buffer_free(&line);
	add_values(&line, call);
	if (line.size)
		page_line(page, "    %s", buffer_text(&line));
	buffer_free(&line);
	print_stack(page, &call->stack, above);
}

static void print_why(const struct page *page, const struct report_function *function)
{
	const struct report_why *why = &function->why;
	char *sentence = report_why_sentence(why);

	page_gap(page);
	page_line(page, "Why %s was slow, in %s of %s in all:", function->name,
	          why->calls ? counted(why->calls, "call").text : "calls",
	          text_duration(report_why_total_ns(why)).text);
	page_line(page, "  %s", sentence);
	page_why(page, 2, page_limit(page, 5, 12), function->name, why);
	free(sentence);
}

static void print_slow_calls(const struct page *page, const struct report *report)
{
	size_t functions = 0, hidden = 0;

	vec_foreach (function, &report_time(report)->functions) {
		const struct report_slow_call *calls = function->slowest.items;
		size_t shown = MIN_OF(function->slowest.count, page_limit(page, 5, 20));

		if ((shown || report_why_total_ns(&function->why)) &&
		    functions++ >= page_limit(page, 10, 50) && function->from_glob)
			shown = 0;
		else if (report_why_total_ns(&function->why))
			print_why(page, function);
		hidden += function->slowest.count - shown;
		if (!shown)
			continue;
		page_gap(page);
		page_line(page, "Slowest calls of %s%s%s:", function->name,
		          report_time(report)->slower_ns ? ", over " : "",
		          report_time(report)->slower_ns
		                  ? text_duration(report_time(report)->slower_ns).text
		                  : "");
		for (size_t i = 0; i < shown; i++) {
			print_slow_call(page, report, &calls[i], i ? &calls[i - 1].stack : NULL);
			if (report_why_total_ns(&calls[i].why))
				page_why(page, 4, page_limit(page, 2, 4), function->name,
				         &calls[i].why);
		}
	}
	page_more(page, hidden, hidden == 1 ? "slow call" : "slow calls");
	if (report_time(report)->slower_ns && !functions) {
		page_gap(page);
		page_line(page, "No call slower than %s was caught.",
		          text_duration(report_time(report)->slower_ns).text);
	}
}

struct flight {
	const struct report_function *function;
	const struct report_in_flight *call;
};

static int oldest_first(const void *left, const void *right)
{
	const struct flight *a = left, *b = right;

	return COMPARE(b->call->age_ns, a->call->age_ns) ?: COMPARE(a->function, b->function)
	       ?: COMPARE(a->call, b->call);
}

static void print_open_calls(const struct page *page, const struct report *report, bool cut_short)
{
	VEC(struct flight) flights = {0};

	vec_foreach (function, &report_time(report)->functions)
		vec_foreach (call, (cut_short ? &function->cut_short : &function->in_flight))
			vec_push(&flights, (struct flight){function, call});
	if (!flights.count)
		return;
	vec_sort(&flights, oldest_first);
	page_gap(page);
	page_line(page, "Calls %s, the oldest first:",
	          cut_short ? "cut short by the end of their process" : "still in flight");

	size_t shown = MIN_OF(flights.count, page_limit(page, 10, 100));

	for (size_t i = 0; i < shown; i++) {
		const struct report_in_flight *call = flights.items[i].call;
		struct buffer thread = {0};

		if (call->goroutine)
			buffer_printf(&thread, "goroutine %" PRIu64, call->goroutine);
		else
			add_thread(&thread, report, call->tid);
		page_line(page, "  %s  for %s%s  %s", flights.items[i].function->name,
		          call->before_attach ? "at least " : "", text_duration(call->age_ns).text,
		          buffer_text(&thread));
		print_stack(page, &call->stack, i ? &flights.items[i - 1].call->stack : NULL);
		buffer_free(&thread);
	}
	page_more(page, flights.count - shown, cut_short ? "cut short" : "in flight");
	vec_free(&flights);
}

/* Returns whether there is anything to say about the function. */
static bool describe_caveats(struct buffer *text, const struct report_function *function)
{
	if (function->engine == REPORT_ENGINE_NONE)
		add_remark(text, function->reason ? "not probed: " : "not probed",
		           function->reason ?: "");
	if (function->paused || function->paused_ns)
		add_remark(text, "its calls went uncounted while it was paused for ",
		           text_duration(function->paused_ns).text);
	if (function->note && has_row(function))
		add_remark(text, function->note, "");
	return text->size;
}

static void print_caveats(const struct page *page, const struct report *report)
{
	size_t seen = 0, hidden = 0;
	bool on_traps = false;

	vec_foreach (function, &report_time(report)->functions) {
		struct buffer text = {0};

		on_traps |= is_on_traps(function) && function->returns;
		if ((page->brief && !function->calls) || !describe_caveats(&text, function))
			continue;
		if (!seen++)
			page_gap(page);
		if (seen <= page_limit(page, 8, 20) || !function->from_glob || function->paused)
			page_line(page, "%s: %s", function->name, buffer_text(&text));
		else
			hidden++;
		buffer_free(&text);
	}
	page_more(page, hidden, "with a note, or not probed");
	if (!on_traps)
		return;
	page_gap(page);
	if (report_time(report)->trap_error_ns)
		page_line(page, "Times on traps are coarse: each may be off by about %s.",
		          text_duration_short(report_time(report)->trap_error_ns).text);
	else
		page_line(page, "Times on traps are coarse: each call includes two stops.");
}

void page_time(const struct page *page, const struct report *report)
{
	print_table(page, report);
	if (!page->brief)
		print_histograms(page, report);
	print_slow_calls(page, report);
	if (!page->brief || report->run.exit_status)
		print_open_calls(page, report, false);
	if (!report->is_interval)
		print_open_calls(page, report, true);
	if (!report->is_interval)
		print_caveats(page, report);
}
