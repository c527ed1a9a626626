/* The viewer's side of the Overview: fetching the samples, and the pages that are made from them.
 */
#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "analyses/profile/roots.h"
#include "analyses/watch/overview.h"
#include "base/error.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/strings.h"
#include "report/kinds/profile_lines.h"
#include "report/report_json.h"
#include "report/schema.h"
#include "ui/client/trace.h"
#include "ui/top/viewer.h"

/* The daemon finds a function's callers by its address. A Python function has none, and it keeps
 * no callers for the kernel engine's rows, so their pages are made from the Overview's samples. */
static bool focus_needs_samples(const struct view *view)
{
	const struct row *row = map_get(&view->model.functions, view->focus);
	const struct report_function *function = view_focus(view);

	return (function && function->engine == REPORT_ENGINE_KERNEL) ||
	       (row && row->location && strstr(row->location, ".py:"));
}

void viewer_fetch_samples(struct viewer *viewer, uint32_t second)
{
	struct view *view = &viewer->view;
	struct overview *overview = &view->overview;
	report_samples rows = {0};
	struct error err;
	const json_t *batch;
	size_t index;

	viewer->is_sampling |= view_shows_samples(view) || focus_needs_samples(view);
	if (!viewer->is_sampling || overview->problem)
		return;

	json_t *answer = trace_request(viewer->trace, "watch", "overview", NULL, NULL, &err);

	if (!answer) {
		overview->problem = mem_printf("No samples can be taken: %s.", err.message);
		view_notify(view, STYLE_WARNING, "%s", overview->problem);
		return;
	}

	struct vitals vitals = vitals_from_json(json_object_get(answer, "vitals"));
	uint64_t unsampled = (uint64_t)json_integer_value(json_object_get(answer, "unsampled"));

	threads_read(&overview->threads, &vitals);
	json_array_foreach (json_object_get(answer, "batches"), index, batch)
		batch_read(&viewer->batches, batch, &rows);
	/* The count may have begun with another viewer. */
	if (overview->sampled)
		overview->unsampled += count_subtract(unsampled, viewer->unsampled);
	viewer->unsampled = unsampled;
	vec_foreach (row, &rows)
		overview->sampled += row->count;
	samples_add(&overview->samples, &rows, second, &vitals);
	vec_free(&vitals.threads);
	json_decref(answer);
}

/* A file is looked for in a saved report, then where the targets see it, and then where we do. */
static void read_sources(const struct viewer *viewer, struct report *page)
{
	const struct report *whole = &viewer->view.model.latest.report;

	page->run.start_unix_ns = whole->run.start_unix_ns;
	if (viewer->view.is_saved) {
		vec_foreach (source, &report_profile(whole)->sources)
			schema_copy(&report_source_schema,
			            list_add(&report_source_schema, &report_profile(page)->sources),
			            source);
	} else if (!viewer->view.is_over && whole->run.pids.count) {
		struct roots *roots = roots_create();

		roots_note(roots, whole->run.pids.items[0]);
		roots_read_sources(roots, page);
		roots_free(roots);
	}
	profile_read_sources(page, NULL, NULL);
}

void viewer_fill_pages(struct viewer *viewer)
{
	struct view *view = &viewer->view;
	struct overview *overview = &view->overview;
	struct report *focus = &view->model.latest.focus;
	const struct report_function *function = view_focus(view);

	if (overview->source_name) {
		report_free(&overview->source);
		samples_describe(&overview->samples, view->window, overview->source_name,
		                 report_profile(&overview->source));
		read_sources(viewer, &overview->source);
	}
	if (function && (view->is_saved || focus_needs_samples(view))) {
		bool is_kernels = function->engine == REPORT_ENGINE_KERNEL &&
		                  strcmp(function->object ?: "", "kernel") == 0;
		char *name = mem_printf("%s%s", function->name, is_kernels ? KERNEL_MARK : "");

		samples_describe(&overview->samples, WINDOW_WHOLE, name, report_profile(focus));
		free(name);
		report_sort(focus);
		if (view->shows_source)
			read_sources(viewer, focus);
	} else if (view->shows_source && report_profile(focus)->own_lines.count) {
		profile_read_sources(focus, NULL, NULL);
	}
}

/* ---- Saving ---- */

static bool names_thread(const struct report *report, pid_t tid)
{
	vec_foreach (thread, &report->threads)
		if (thread->tid == tid)
			return true;
	return false;
}

void viewer_add_samples(const struct viewer *viewer, struct report *report)
{
	const struct overview *overview = &viewer->view.overview;

	if (!overview->samples.whole.rows.count)
		return;

	struct report_profile *profile = report_profile(report);

	if (!report_time(report)->functions.count && !report->unmatched.count)
		report->kind = &report_kind_profile;
	profile->hz = OVERVIEW_HZ;
	profile->wall = true;
	vec_foreach (row, &overview->samples.whole.rows)
		vec_push(&profile->samples, report_sample_copy(row));
	if (overview->unsampled) {
		vec_push(&profile->samples, (struct report_sample){.count = overview->unsampled});
		report_stack_push(&vec_last(&profile->samples)->stack, "[unsampled]", NULL);
	}
	map_foreach (entry, &overview->threads.rows) {
		const struct thread_row *row = entry->value;

		if (row->name[0] && !names_thread(report, row->tid))
			vec_push(&report->threads,
			         (struct report_thread){row->pid, row->tid, mem_strdup(row->name)});
	}
}

/* Never replaces a file. */
static bool write_new_file(const char *path, const struct buffer *text, struct error *err)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

	if (fd < 0)
		return error_set_errno(err, errno, "Cannot save %s in this folder", path);

	bool ok = file_write_all(fd, text->data, text->size);

	if (close(fd) == 0 && ok)
		return true;
	error_set_errno(err, errno, "Cannot write %s", path);
	unlink(path);
	return false;
}

bool viewer_save(struct viewer *viewer, struct error *err)
{
	struct buffer text = {0};
	struct report report;
	time_t now = time(NULL);
	char path[64];

	if (viewer->view.is_saved)
		return error_set(err, "This is a saved report already.");
	if (!trace_report(viewer->trace, NULL, &report, err))
		return false;
	viewer_add_samples(viewer, &report);
	report_sort(&report);
	report_to_json(&report, &text);
	strftime(path, sizeof(path), "sonde-%Y%m%d-%H%M%S.json",
	         localtime_r(&now, &(struct tm){0}));

	bool ok = write_new_file(path, &text, err);

	if (ok)
		view_notify(&viewer->view, STYLE_PLAIN, "Saved. 'sonde top %s' opens it again.",
		            path);
	buffer_free(&text);
	report_free(&report);
	return ok;
}
