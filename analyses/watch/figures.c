/* The operation "update": the figures that a viewer shows. */
#include <string.h>
#include <sys/stat.h>

#include "analyses/heap/service.h"
#include "analyses/locks/service.h"
#include "analyses/timing/in_flight.h"
#include "analyses/timing/kernel_rows.h"
#include "analyses/timing/slow_calls.h"
#include "analyses/watch/overview.h"
#include "analyses/watch/private.h"
#include "analyses/watch/sources.h"
#include "analyses/watch/stacks.h"
#include "analyses/watch/update.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/heap.h"
#include "report/kinds/locks.h"
#include "report/kinds/time.h"
#include "report/schema.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/image.h"
#include "tracer/proc/files.h"

enum {
	LOOKUPS_MOST = 100, /* of locations, for one update */
	FOCUS_IN_FLIGHT = 5,
	LOCKS_SENT = 200,
	BLAMES_SENT = 8,
	CHURN_PARTS = 50, /* a site that has allocated this part of all the bytes is sent */
};

static struct report_function *find_function(const struct report *report, uint64_t id)
{
	vec_foreach (function, &report_time(report)->functions)
		if (function->id == id)
			return function;
	return NULL;
}

/* Hides the functions on trial that have not been called yet, and withdraws those whose time is up.
 * Returns whether any was withdrawn. */
static bool judge_trials(struct watcher *watcher, struct report *report)
{
	bool withdrew = false;

	for (size_t i = watcher->trials.count; i--;) {
		struct trial trial = watcher->trials.items[i];
		struct report_function *function = find_function(report, trial.id);
		bool was_called = function && function->calls;
		bool is_due = clock_now_ns() > trial.until_ns;

		if (was_called || is_due)
			vec_swap_remove(&watcher->trials, i);
		if (was_called)
			continue;
		if (function) {
			schema_free(&report_function_schema, function);
			vec_swap_remove(&report_time(report)->functions,
			                function - report_time(report)->functions.items);
		}
		if (is_due)
			time_withdraw(&watcher->time, trial.request);
		withdrew |= is_due;
	}
	return withdrew;
}

/* Returns a row's "file:line", "" if it has none, or NULL while the debug information is being
 * read. */
static char *look_up(struct watcher *watcher, uint32_t id)
{
	uint64_t addr;
	struct image *image = timing_row_image(watcher->time.timing, id, &addr);
	struct source_line line;
	char *location = NULL;

	if (!image)
		return mem_strdup("");
	if (watch_sources_ready(watcher->sources, image))
		location = debug_line_at(image, addr, &line)
		                   ? mem_printf("%s:%u", basename(line.file), line.line)
		                   : mem_strdup("");
	image_close(image);
	return location;
}

static void add_locations(struct watcher *watcher, struct report *report)
{
	size_t lookups = 0;

	vec_foreach (function, &report_time(report)->functions) {
		char *location = map_get(&watcher->locations, function->id);

		if (function->location) /* lines and inlined functions come with theirs */
			continue;
		if (!location && lookups++ < LOOKUPS_MOST &&
		    (location = look_up(watcher, (uint32_t)function->id)))
			map_put(&watcher->locations, function->id, location);
		if (!location)
			timing_touch(watcher->time.timing, (uint32_t)function->id);
		else if (*location)
			function->location = mem_strdup(location);
	}
}

static void drop_calls_in_flight(struct report_function *function, size_t kept)
{
	while (function->in_flight.count > kept)
		report_stack_free(&function->in_flight.items[--function->in_flight.count].stack);
}

static void count_flights(struct watcher *watcher, struct watch_update *update)
{
	vec_foreach (function, &report_time(&update->report)->functions) {
		struct watch_flight flight = {.id = function->id,
		                              .count = function->in_flight.count};

		vec_foreach (call, &function->in_flight) {
			flight.oldest_ns = MAX_OF(flight.oldest_ns, call->age_ns);
			flight.is_older |= call->before_attach;
			/* The probes never saw this call begin, so the row counts as unchanged and
			 * would be left out of the next update. */
			if (call->before_attach && watcher->time.timing)
				timing_touch(watcher->time.timing, (uint32_t)function->id);
		}
		if (flight.count)
			vec_push(&update->flights, flight);
		drop_calls_in_flight(function, 0);
	}
}

static void add_kernel_focus(struct watcher *watcher, uint32_t id, uint64_t slower_ns,
                             struct report *focus)
{
	struct kernel_rows *rows = watcher->time.kernel;
	struct error err;

	if (host_tracing(watcher->host) && kernel_rows_set_threshold(rows, id, slower_ns) &&
	    !kernel_rows_arm(rows, &err))
		report_add_string(&focus->warnings, "%s", err.message);
	report_sort(focus);
	drop_calls_in_flight(&report_time(focus)->functions.items[0], FOCUS_IN_FLIGHT);
	kernel_rows_report_calls(rows, 0, focus);
	host_name_threads(watcher->host, focus);
}

static void add_focus(struct watcher *watcher, const struct report_function *function,
                      uint64_t slower_ns, struct report *focus)
{
	schema_copy(&report_function_schema,
	            list_add(&report_function_schema, &report_time(focus)->functions), function);
	focus->kind = &report_kind_time;
	report_time(focus)->slower_ns = slower_ns;
	if (time_is_kernel_row((uint32_t)function->id)) {
		add_kernel_focus(watcher, (uint32_t)function->id, slower_ns, focus);
		return;
	}
	uint64_t addr;
	struct image *image = timing_row_image(watcher->time.timing, (uint32_t)function->id, &addr);
	struct error err;

	if (host_tracing(watcher->host)) {
		time_explain(&watcher->time, (uint32_t)function->id, slower_ns);
		if ((slow_calls_set_threshold(watcher->time.slow, (uint32_t)function->id,
		                              slower_ns) &&
		     !engine_arm(host_engine(watcher->host), &err)) ||
		    !watch_stacks_want(watcher->stacks, watch_count_threads(watcher), &err))
			report_add_string(&focus->warnings, "%s", err.message);
	}
	if (image)
		watch_stacks_callers(watcher->stacks, image, addr, focus);
	slow_calls_report(watcher->time.slow, focus);
	report_sort(focus);
	drop_calls_in_flight(&report_time(focus)->functions.items[0], FOCUS_IN_FLIGHT);
	host_name_threads(watcher->host, focus);
	image_close(image);
}

static void trim_blames(report_blames *blames)
{
	while (blames->count > BLAMES_SENT)
		report_stack_free(&blames->items[--blames->count].stack);
}

static bool add_locks(struct watcher *watcher, struct report *report)
{
	if (!host_add_brief_report(watcher->host, &locks_service, report))
		return false;
	report_sort(report);
	while (report_locks(report)->locks.count > LOCKS_SENT)
		schema_free(
		        &report_lock_schema,
		        &report_locks(report)->locks.items[--report_locks(report)->locks.count]);
	vec_foreach (lock, &report_locks(report)->locks) {
		histogram_free(&lock->hold_histogram);
		trim_blames(&lock->waiters);
		trim_blames(&lock->holders);
	}
	return true;
}

/* What the Heap tab does not show is left out, since this is sent every second. */
static void add_heap(struct watcher *watcher, struct report *report)
{
	size_t kept = 0;

	if (!host_add_brief_report(watcher->host, &heap_service, report))
		return;
	report_sort(report);

	struct report_heap *figures = report_heap(report);

	vec_foreach (site, &figures->sites) {
		struct report_heap_site brief = {
		        .source = site->source,
		        .usage = {.allocations = site->usage.allocations,
		                  .bytes = site->usage.bytes,
		                  .live_allocations = site->usage.live_allocations,
		                  .live_bytes = site->usage.live_bytes}};
		bool is_sent = kept < WATCH_SITES_SENT ||
		               brief.usage.bytes > figures->total.bytes / CHURN_PARTS;

		if (is_sent) {
			brief.stack = report_stack_copy(&site->stack);
			brief.cache = site->cache;
			site->cache = NULL;
		}
		heap_site_free(site);
		if (is_sent)
			figures->sites.items[kept++] = brief;
	}
	figures->sites.count = kept;
}

uint64_t watch_count_threads(const struct watcher *watcher)
{
	pid_vec pids = {0};
	uint64_t count = 0;
	struct stat facts;

	/* A folder has two links, and one more for each folder in it. */
	watch_list_processes(watcher->host, &pids);
	vec_foreach (pid, &pids)
		if (stat(proc_path(*pid, "task").text, &facts) == 0)
			count += count_subtract(facts.st_nlink, 2);
	vec_free(&pids);
	return count;
}

static void add_agents_rows(struct watcher *watcher, const struct request *request,
                            const struct timing_query *query, struct watch_update *update)
{
	timing_touch(watcher->time.timing, request_id(request, "focus"));
	update->since = timing_report(watcher->time.timing, query, &update->report);
	if (request_id(request, "focus"))
		in_flight_report(watcher->time.flight, true, &update->report);
	else
		in_flight_report_earlier(watcher->time.flight, &update->report);
	add_locations(watcher, &update->report);
}

static void add_functions(struct watcher *watcher, const struct request *request,
                          struct watch_update *update)
{
	timing_ids gone = {0};
	struct timing_query query = {.since = request_number(request, "since"),
	                             .per_thread = request_flag(request, "threads"),
	                             .brief = true,
	                             .gone = &gone};
	struct error err;

	if (watcher->time.timing)
		add_agents_rows(watcher, request, &query, update);
	else
		update->since = query.since + 1;
	kernel_rows_report(watcher->time.kernel, &query, &update->report);
	vec_foreach (id, &gone)
		vec_push(&update->gone, *id);
	vec_free(&gone);
	if (judge_trials(watcher, &update->report) && host_tracing(watcher->host) &&
	    !time_arm(&watcher->time, &err))
		host_warn(watcher->host, "cannot remove probes: %s", err.message);
}

bool watch_serve_update(struct watcher *watcher, struct request *request, struct error *err)
{
	struct watch_update update = {.thread_count = watch_count_threads(watcher),
	                              .report.kind = &report_kind_time};
	uint32_t focus_id = request_id(request, "focus");

	(void)err;
	host_collect(watcher->host);
	host_describe(watcher->host, &update.report);
	add_functions(watcher, request, &update);

	const struct report_function *focus = find_function(&update.report, focus_id);
	uint64_t slower_ns = report_time(&update.report)->slower_ns
	                             ? report_time(&update.report)->slower_ns
	                             : request_number(request, "slower_ns");

	watch_note_focus(watcher, request, focus ? focus_id : 0);
	if (focus) {
		watch_note_row(watcher, request, focus_id);
		add_focus(watcher, focus, slower_ns, &update.focus);
		if (request_flag(request, "sources"))
			watch_stacks_read_sources(watcher->stacks, &update.focus);
	}
	count_flights(watcher, &update);
	update.has_locks = add_locks(watcher, &update.report);
	if (request_flag(request, "heap"))
		add_heap(watcher, &update.report);
	host_name_threads(watcher->host, &update.report);
	watch_update_pack(&update, request->payload);
	watch_update_free(&update);
	return true;
}
