#include "ui/top/state/overview.h"

#include <math.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"

char *overview_thread_label(const struct overview *overview, pid_t tid)
{
	const struct thread_row *row = map_get(&overview->threads.rows, (uint64_t)tid);

	return row && row->name[0] ? mem_printf("%s/%d", row->name, tid) : mem_printf("%d", tid);
}

static struct sheet_row sheet_row_of(const struct overview *overview, const struct thread_row *row,
                                     enum window window)
{
	const uint64_t *by_doing = row->tally.by_doing;
	double span = (double)MAX_OF(MAX_OF(overview->saved_span, overview->threads.span), 1);
	double blocked = ((double)by_doing[DOING_BLOCKED] + (double)by_doing[DOING_STUCK]) / span;
	const struct readings *readings = &row->readings;

	return (struct sheet_row){
	        .key = (uint64_t)row->tid,
	        .name = overview_thread_label(overview, row->tid),
	        .values = {[THREAD_BUSY] = blocked + (double)by_doing[DOING_RUNNING] / span,
	                   [THREAD_BLOCKED] = blocked,
	                   [THREAD_CPU] = readings_rate(readings, window, VITAL_CPU_NS) / NS_PER_S,
	                   [THREAD_QUEUED] =
	                           readings_rate(readings, window, VITAL_QUEUED_NS) / NS_PER_S,
	                   [THREAD_WAKINGS] = readings_rate(readings, window, READING_TURNS),
	                   [THREAD_PID] = overview->threads.processes > 1 ? (double)row->pid : NAN},
	        .subject = row,
	        .is_minor = row->tally.is_idle};
}

/* A server that starts a thread for each request has hundreds that have ended. They share a row. */
static void add_ended(struct sheet_row *sum, struct sheet_row row)
{
	if (!sum->subject || ((const struct thread_row *)row.subject)->tally.samples >
	                             ((const struct thread_row *)sum->subject)->tally.samples)
		sum->subject = row.subject;
	sum->values[THREAD_BUSY] += row.values[THREAD_BUSY];
	sum->values[THREAD_BLOCKED] += row.values[THREAD_BLOCKED];
	free(row.name);
}

static sheet_rows list_threads(const struct overview *overview, enum window window)
{
	struct sheet_row ended = {.values = {0, 0, NAN, NAN, NAN, NAN}};
	size_t ended_count = 0;
	sheet_rows rows = {0};

	map_foreach (entry, &overview->threads.rows) {
		const struct thread_row *row = entry->value;

		if (row->tid && row->is_alive)
			vec_push(&rows, sheet_row_of(overview, row, window));
		else if (row->tid)
			add_ended(&ended, sheet_row_of(overview, row, window));
		ended_count += row->tid && !row->is_alive;
	}
	if (ended_count) {
		ended.name = mem_printf("%zu ended", ended_count);
		vec_push(&rows, ended);
	}
	return rows;
}

void overview_rebuild(struct overview *overview, enum window window, bool keep_order,
                      bool with_tree)
{
	threads_judge(&overview->threads, &overview->samples, window);
	sheet_fill(&overview->thread_sheet, list_threads(overview, window), keep_order);
	if (with_tree)
		tree_build(&overview->tree,
		           &(struct tree_source){&overview->samples, &overview->threads, window,
		                                 keep_order});
}

void overview_zoom_in(struct overview *overview, const char *focus, pid_t tid, bool is_from_threads)
{
	struct tree *tree = &overview->tree;

	vec_push(&overview->zooms,
	         (struct zoom){tree->focus, tree->tid,
	                       tree->cursor ? tree->keys.items[tree->cursor] : 0, is_from_threads});
	/* The cursor stays on its row if only the thread changes. */
	tree->moved = tree->cursor && focus == tree->focus && !is_from_threads;
	tree->focus = focus ? mem_strdup(focus) : NULL;
	tree->tid = tid;
}

bool overview_zoom_out(struct overview *overview)
{
	struct zoom zoom = overview->zooms.items[--overview->zooms.count];
	struct tree *tree = &overview->tree;

	free(tree->focus);
	tree->focus = zoom.focus;
	tree->tid = zoom.tid;
	tree->wanted_key = zoom.cursor_key;
	tree->moved = zoom.cursor_key;
	overview->outline.is_on_fold = false;
	return zoom.is_from_threads;
}

void overview_close_source(struct overview *overview)
{
	free(overview->source_name);
	overview->source_name = NULL;
	report_free(&overview->source);
}

void overview_zero(struct overview *overview)
{
	samples_free(&overview->samples);
	threads_zero(&overview->threads);
	overview->sampled = overview->unsampled = 0;
}

void overview_free(struct overview *overview)
{
	samples_free(&overview->samples);
	threads_release(&overview->threads);
	free(overview->problem);
	tree_free(&overview->tree);
	outline_free(&overview->outline);
	vec_foreach (zoom, &overview->zooms)
		free(zoom->focus);
	vec_free(&overview->zooms);
	sheet_free(&overview->thread_sheet);
	overview_close_source(overview);
}
