#include "ui/top/state/model.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/locks.h"
#include "report/kinds/time.h"
#include "ui/top/terminal/canvas.h"

/* If a trace is younger than this when the viewer starts, all that it has counted is recent. */
#define YOUNG_NS (2 * NS_PER_S)

/* If updates are further apart than this, as when the display was frozen, their gains are added to
 * the whole run alone, and to no particular second. */
#define GAP_NS (6 * NS_PER_S)

enum {
	UNSEEN_THREAD_ROWS_MAX = 500
};

static void rows_free(struct map *rows);

static void row_free(struct row *row)
{
	if (!row)
		return;
	rows_free(&row->threads);
	series_free(&row->series);
	free(row->name);
	free(row->object);
	free(row->location);
	free(row->reason);
	free(row->note);
	free(row);
}

static void rows_free(struct map *rows)
{
	map_foreach (entry, rows)
		row_free(entry->value);
	map_free(rows);
}

static struct row *find_or_add(struct map *rows, uint64_t id, const char *name)
{
	struct row *row = map_get(rows, id);

	if (!row) {
		row = mem_zalloc(sizeof(*row));
		row->id = id;
		map_put(rows, id, row);
	}
	if (!row->name || strcmp(row->name, name)) {
		free(row->name);
		row->name = mem_strdup(name);
		row->name_width = pen_measure(name);
	}
	return row;
}

/* The time since the previous update. */
struct step {
	uint64_t span_ns;
	bool new_is_recent; /* a new row gained all its figures within the span */
	bool is_gap;
};

static void read_row(const struct model *model, struct row *row, struct figures reading,
                     uint64_t max_ns, struct step step)
{
	bool is_history = step.is_gap || (!row->seen_in && !step.new_is_recent);

	reading.active_ns = row->series.reading.active_ns + step.span_ns;
	series_advance(&row->series, model->second);
	if (!row->seen_in)
		row->series.skipped = 0;
	series_read(&row->series, &reading, max_ns, is_history);
	row->seen_in = model->updates;
}

static struct histogram take_histogram(struct histogram *histogram)
{
	struct histogram taken = *histogram;

	*histogram = (struct histogram){0};
	return taken;
}

static void take_text(char **into, char **from)
{
	if (!*from && !*into)
		return;
	free(*into);
	*into = *from;
	*from = NULL;
}

/* Drops the rows that the last update left out. */
static void drop_unseen(const struct model *model, struct map *rows)
{
	VEC(uint64_t) unseen = {0};

	map_foreach (entry, rows)
		if (((struct row *)entry->value)->seen_in != model->updates)
			vec_push(&unseen, entry->key);
	vec_foreach (id, &unseen)
		row_free(map_remove(rows, *id));
	vec_free(&unseen);
}

static void read_threads(const struct model *model, struct row *row,
                         struct report_function *function, struct step step)
{
	/* If the row's threads were already kept, a new one has only just made its first call. */
	step.new_is_recent |= row->seen_in && !model->lacks_threads;
	vec_foreach (thread, &function->threads) {
		struct thread_label label = model_thread_label(model, thread->tid);

		read_row(model, find_or_add(&row->threads, (uint64_t)thread->tid, label.text),
		         (struct figures){.calls = thread->calls,
		                          .returns = thread->returns,
		                          .total_ns = thread->total_ns,
		                          .nested_ns = thread->nested_ns,
		                          .error_ns = thread->error_ns,
		                          .self_ns = thread->self_ns,
		                          .histogram = take_histogram(&thread->histogram)},
		         thread->max_ns, step);
	}
	drop_unseen(model, &row->threads);
}

static void read_function(struct model *model, struct report_function *function, struct step step)
{
	struct row *row = find_or_add(&model->functions, function->id, function->name);

	step.span_ns =
	        count_subtract(step.span_ns, count_subtract(function->paused_ns, row->paused_ns));
	take_text(&row->object, &function->object);
	take_text(&row->location, &function->location);
	take_text(&row->reason, &function->reason);
	take_text(&row->note, &function->note);
	row->engine = function->engine;
	row->is_approximate = function->approximate || function->at_least;
	row->paused = function->paused;
	row->paused_here &= function->paused;
	row->paused_ns = function->paused_ns;
	read_threads(model, row, function, step);
	read_row(model, row,
	         (struct figures){.calls = function->calls,
	                          .returns = function->returns,
	                          .total_ns = function->total_ns,
	                          .nested_ns = function->nested_ns,
	                          .error_ns = function->error_ns,
	                          .self_ns = function->self_ns,
	                          .histogram = take_histogram(&function->histogram)},
	         function->max_ns, step);
}

static void pass_time(const struct model *model, struct row *row, uint64_t span_ns)
{
	series_advance(&row->series, model->second);
	series_idle(&row->series, span_ns);
	map_foreach (entry, &row->threads)
		pass_time(model, entry->value, span_ns);
}

static void read_functions(struct model *model, struct step step)
{
	struct watch_update *update = &model->latest;

	vec_foreach (id, &update->gone)
		row_free(map_remove(&model->functions, *id));
	vec_foreach (function, &report_time(&update->report)->functions)
		read_function(model, function, step);
	map_foreach (entry, &model->functions) {
		struct row *row = entry->value;

		row->flight = (struct watch_flight){0};
		if (row->seen_in == model->updates)
			continue;
		pass_time(model, row, row->paused || step.is_gap ? 0 : step.span_ns);
		row->paused_ns += row->paused ? step.span_ns : 0;
	}
	vec_foreach (flight, &update->flights) {
		struct row *row = map_get(&model->functions, flight->id);

		if (row)
			row->flight = *flight;
	}
}

static void visit_rows(struct map *rows, void (*visit)(struct series *series))
{
	map_foreach (entry, rows) {
		struct row *row = entry->value;

		visit(&row->series);
		visit_rows(&row->threads, visit);
	}
}

static void mark_self_stale(struct series *series)
{
	series->self_is_stale = true;
}

/* Self time excludes the callees that are timed, so earlier self times no longer apply once the set
 * of probes changes. */
static void follow_probes(struct model *model)
{
	uint64_t probes = 0;

	map_foreach (entry, &model->functions)
		if (!((const struct row *)entry->value)->paused)
			probes += map_hash(&entry->key, sizeof(entry->key), 0);
	if (probes != model->probes && model->updates > 1)
		visit_rows(&model->functions, mark_self_stale);
	model->probes = probes;
}

static void align_threads(struct model *model)
{
	size_t count = 0;

	map_foreach (entry, &model->functions) {
		struct row *row = entry->value;

		map_foreach (thread, &row->threads)
			series_share_time(&((struct row *)thread->value)->series, &row->series);
		count += row->threads.count;
	}
	model->drops_threads |= count > UNSEEN_THREAD_ROWS_MAX;
}

static void restart_recent(struct model *model)
{
	visit_rows(&model->functions, series_forget_recent);
	visit_rows(&model->locks, series_forget_recent);
	model->recent_from_ns = model_elapsed_ns(model);
}

/* The daemon sends only the worst locks. A new row is therefore a new lock only if the last update
 * had every lock. */
static bool has_every_lock(const struct watch_update *update)
{
	return update->has_locks && report_locks(&update->report)->locks.count >=
	                                    report_locks(&update->report)->locks_seen;
}

static void read_locks(struct model *model, struct step step)
{
	vec_foreach (lock, &report_locks(&model->latest.report)->locks) {
		uint64_t id = map_hash(lock->name, strlen(lock->name), lock->address + lock->pid);
		struct row *row = find_or_add(&model->locks, id, lock->name);

		row->lock = lock;
		read_row(model, row,
		         (struct figures){.calls = lock->acquisitions,
		                          .returns = lock->contentions,
		                          .total_ns = lock->wait_ns,
		                          .histogram = take_histogram(&lock->wait_histogram)},
		         lock->max_wait_ns, step);
	}
	drop_unseen(model, &model->locks);
}

static void read_thread_names(struct model *model, const struct report *report)
{
	vec_foreach (thread, &report->threads)
		if (thread->name)
			map_put(&model->thread_names, (uint64_t)thread->tid, thread->name);
}

void model_apply(struct model *model, struct watch_update *update, uint32_t second)
{
	uint64_t elapsed_ns = update->report.run.duration_ns;
	uint64_t span_ns = count_subtract(elapsed_ns, model_elapsed_ns(model));
	bool is_young = !model->updates && elapsed_ns < YOUNG_NS;
	bool has_past = !model->updates && !is_young, is_gap = span_ns > GAP_NS;
	bool had_every_lock = has_every_lock(&model->latest);
	bool regains_threads = model->lacks_threads && model->asks_for_threads;

	if (!model->updates++)
		model->first_second = second;
	model->second = second;
	watch_update_free(&model->latest);
	model->latest = *update;
	*update = (struct watch_update){0};
	map_free(&model->thread_names);
	read_thread_names(model, &model->latest.report);
	read_thread_names(model, &model->latest.focus);
	read_functions(model, (struct step){span_ns, is_young, is_gap});
	read_locks(model, (struct step){span_ns, is_young || had_every_lock, is_gap});
	follow_probes(model);
	align_threads(model);
	model->lacks_threads = !model->asks_for_threads;
	if (regains_threads && model->zeroed_ns)
		model_zero(model);
	if (regains_threads || has_past || is_gap)
		restart_recent(model);
}

void model_zero(struct model *model)
{
	visit_rows(&model->functions, series_zero);
	visit_rows(&model->locks, series_zero);
	model->zeroed_ns = model->recent_from_ns = model_elapsed_ns(model);
	model->first_second = model->second;
}

bool model_wants_threads(struct model *model, bool shown)
{
	model->asks_for_threads = shown || !model->drops_threads;
	if (!model->asks_for_threads)
		map_foreach (entry, &model->functions)
			rows_free(&((struct row *)entry->value)->threads);
	else if (model->lacks_threads)
		model->latest.since = 0; /* asks for every row, even an unchanged one */
	return model->asks_for_threads;
}

unsigned model_recent_seconds(const struct model *model)
{
	uint64_t ns = count_subtract(model_elapsed_ns(model), model->recent_from_ns);

	if (!model->recent_from_ns)
		return RECENT_SECONDS;
	return (unsigned)MIN_OF(MAX_OF((ns + NS_PER_S / 2) / NS_PER_S, 1), RECENT_SECONDS);
}

void model_free(struct model *model)
{
	rows_free(&model->functions);
	rows_free(&model->locks);
	map_free(&model->thread_names);
	watch_update_free(&model->latest);
	*model = (struct model){0};
}

struct thread_label model_thread_label(const struct model *model, int tid)
{
	const char *name = map_get(&model->thread_names, (uint64_t)tid);
	struct thread_label label;

	snprintf(label.text, sizeof(label.text), "%.60s%s%d", name ? name : "", name ? "/" : "",
	         tid);
	return label;
}
