/* A saved report, in place of the figures that a daemon would send. */
#include "base/clock.h"
#include "base/macros.h"
#include "report/schema.h"
#include "ui/top/viewer.h"

/* The viewer has a row for each thread's part of a stack. */
static void split_by_thread(struct report_sample *sample, report_samples *rows)
{
	__typeof__(sample->threads) parts = sample->threads;

	memset(&sample->threads, 0, sizeof(sample->threads));
	vec_foreach (part, &parts) {
		vec_push(rows, report_sample_copy(sample));
		vec_last(rows)->tid = part->tid;
		vec_last(rows)->count = MIN_OF(part->count, sample->count);
		sample->count -= vec_last(rows)->count;
	}
	if (sample->count)
		vec_push(rows, *sample);
	else
		report_sample_free(sample);
	vec_free(&parts);
}

static void take_samples(struct overview *overview, struct report *report)
{
	struct report_profile *profile = report_profile(report);
	report_samples rows = {0};
	struct map pids = {0};

	vec_foreach (sample, &profile->samples)
		split_by_thread(sample, &rows);
	vec_free(&profile->samples);
	if (!rows.count)
		return;
	samples_load(&overview->samples, &rows);
	threads_name(&overview->threads, &overview->samples, report);
	vec_foreach (thread, &report->threads)
		map_put(&pids, (uint64_t)thread->pid, thread);
	overview->threads.processes = pids.count;
	map_free(&pids);
	/* A thread gives no samples of CPU time while it waits, so they do not tell the span. */
	if (!profile->wall)
		overview->saved_span = (uint64_t)MIN_OF(
		        (double)report->run.duration_ns / NS_PER_S * (double)profile->hz, 1e18);
}

static struct watch_flight flight_of(const struct report_function *function)
{
	struct watch_flight flight = {.id = function->id, .count = function->in_flight.count};

	vec_foreach (call, &function->in_flight) {
		flight.oldest_ns = MAX_OF(flight.oldest_ns, call->age_ns);
		flight.is_older |= call->before_attach;
	}
	return flight;
}

/* A column of a long run's heat maps stands for several seconds. All rows get the widest. */
static void take_heat_maps(struct view *view)
{
	const struct report *report = &view->model.latest.report;
	uint64_t step_ns = NS_PER_S;

	vec_foreach (function, &report_time(report)->functions)
		step_ns = MAX_OF(step_ns, function->heatmap.step_ns);
	view->heat_step_ns = step_ns;
	view->model.second =
	        (uint32_t)MIN_OF(report->run.duration_ns / step_ns, HEATMAP_COLUMNS - 1);
	vec_foreach (function, &report_time(report)->functions) {
		struct row *row = map_get(&view->model.functions, function->id);
		uint64_t columns = step_ns / (function->heatmap.step_ns ?: NS_PER_S);

		row->series.heat.count = 0;
		vec_foreach (cell, &function->heatmap.cells)
			vec_push(&row->series.heat,
			         (struct heat_cell){(uint32_t)(cell->column / columns),
			                            MIN_OF(cell->octave, OCTAVE_COUNT - 1),
			                            cell->count});
	}
}

static enum tab first_tab(const struct view *view, const struct report_kind *kind)
{
	if (kind == &report_kind_locks)
		return TAB_LOCKS;
	if (kind == &report_kind_heap)
		return TAB_HEAP;
	return kind == &report_kind_profile || view->overview.samples.whole.rows.count
	               ? TAB_OVERVIEW
	               : TAB_FUNCTIONS;
}

void viewer_load(struct viewer *viewer, struct report *report)
{
	struct view *view = &viewer->view;
	struct watch_update update = {.report = *report};
	uint64_t id = 0;

	*report = (struct report){0};
	report_sort(&update.report);
	take_samples(&view->overview, &update.report);
	update.has_locks = update.report.kind == &report_kind_locks ||
	                   report_locks(&update.report)->locks.count;
	vec_foreach (function, &report_time(&update.report)->functions) {
		function->id = ++id;
		vec_push(&update.flights, flight_of(function));
	}
	view->is_saved = view->is_over = true;
	view->window = WINDOW_WHOLE;
	view->tab = first_tab(view, update.report.kind);
	model_wants_threads(&view->model, true);
	model_apply(&view->model, &update, 0);
	take_heat_maps(view);
	if (view->model.latest.report.warnings.count)
		view_notify(view, STYLE_WARNING, "%s", view->model.latest.report.warnings.items[0]);
	viewer_update_saved(viewer);
}

void viewer_update_saved(struct viewer *viewer)
{
	struct view *view = &viewer->view;
	struct watch_update *latest = &view->model.latest;

	report_free(&latest->focus);
	vec_foreach (function, &report_time(&latest->report)->functions)
		if (function->id == view->focus)
			schema_copy(&report_function_schema,
			            list_add(&report_function_schema,
			                     &report_time(&latest->focus)->functions),
			            function);
	viewer_fill_pages(viewer);
	view_rebuild(view);
}
