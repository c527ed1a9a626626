/* Trace Event JSON: a timeline for each thread, on which each event of the report is a slice. */
#include <inttypes.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kind.h"
#include "ui/formats/render.h"

struct timeline {
	struct buffer *out;
	uint64_t origin_ns;
	size_t written;
	timeline_events events;
};

static int pid_or_first(const struct report *report, int pid)
{
	return pid || !report->run.pids.count ? pid : report->run.pids.items[0];
}

static uint64_t end_ns(const struct timeline_event *event)
{
	return count_add(event->start_unix_ns, event->duration_ns);
}

static json_t *args_of(const struct timeline_event *slice)
{
	json_t *args = slice->details ? slice->details(slice->source) : json_object(),
	       *frames = json_array();

	vec_foreach (frame, slice->stack) {
		char *location = report_frame_location(frame);
		char *text = mem_printf("%s%s%s%s", frame->name, *location ? " " : "", location,
		                        frame->inlined ? " (inlined)" : "");

		json_array_append_new(frames, json_text(text));
		free(text);
		free(location);
	}
	json_object_set_new(args, "stack", frames);
	return args;
}

/* Leaves the event's object open. */
static void begin_event(struct timeline *timeline, char phase, const char *name, int pid, int tid)
{
	buffer_printf(timeline->out, "%s\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,\"name\":",
	              timeline->written++ ? "," : "", phase, pid, tid);
	json_append(timeline->out, json_text(name));
}

static void add_microseconds(struct buffer *out, const char *key, uint64_t ns)
{
	buffer_printf(out, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, ns / NS_PER_US, ns % NS_PER_US);
}

static void end_event(struct timeline *timeline, json_t *args)
{
	buffer_printf(timeline->out, ",\"args\":");
	json_append(timeline->out, args);
	buffer_printf(timeline->out, "}");
}

static void write_name(struct timeline *timeline, const char *of, int pid, int tid,
                       const char *name)
{
	begin_event(timeline, 'M', of, pid, tid);
	add_microseconds(timeline->out, "ts", 0);
	end_event(timeline, json_pack("{so}", "name", json_text(name)));
}

static void begin_slice_event(struct timeline *timeline, char phase,
                              const struct timeline_event *slice, uint64_t at_ns)
{
	begin_event(timeline, phase, slice->name, slice->pid, slice->tid);
	buffer_printf(timeline->out, ",\"cat\":\"%s\"", slice->category);
	add_microseconds(timeline->out, "ts", at_ns - timeline->origin_ns);
}

static void write_nested(struct timeline *timeline, const struct timeline_event *slice)
{
	begin_slice_event(timeline, 'X', slice, slice->start_unix_ns);
	add_microseconds(timeline->out, "dur", end_ns(slice) - slice->start_unix_ns);
	end_event(timeline, args_of(slice));
}

/* The slices on one thread's track must nest. Those of coroutines, or of locks that are taken hand
 * over hand, do not, so such a slice goes on a track of its own. */
static void write_overlapping(struct timeline *timeline, const struct timeline_event *slice)
{
	size_t id = (size_t)(slice - timeline->events.items) + 1;

	begin_slice_event(timeline, 'b', slice, slice->start_unix_ns);
	buffer_printf(timeline->out, ",\"id\":%zu", id);
	end_event(timeline, args_of(slice));
	begin_slice_event(timeline, 'e', slice, end_ns(slice));
	buffer_printf(timeline->out, ",\"id\":%zu}", id);
}

static int by_thread_then_outermost(const void *left, const void *right)
{
	const struct timeline_event *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(a->pid, b->pid) ?: COMPARE(a->tid, b->tid)
	       ?: COMPARE(a->start_unix_ns, b->start_unix_ns) ?: COMPARE(end_ns(b), end_ns(a))
	       ?: COMPARE(a, b);
}

static void write_slices(struct timeline *timeline)
{
	VEC(const struct timeline_event *) sorted = {0};
	VEC(uint64_t) open_ends = {0};

	vec_foreach (event, &timeline->events)
		vec_push(&sorted, event);
	vec_sort(&sorted, by_thread_then_outermost);
	vec_foreach (at, &sorted) {
		const struct timeline_event *slice = *at;

		if (at != sorted.items && (slice->pid != at[-1]->pid || slice->tid != at[-1]->tid))
			open_ends.count = 0;
		while (open_ends.count && *vec_last(&open_ends) <= slice->start_unix_ns)
			open_ends.count--;
		if (open_ends.count && *vec_last(&open_ends) < end_ns(slice)) {
			write_overlapping(timeline, slice);
		} else {
			write_nested(timeline, slice);
			vec_push(&open_ends, end_ns(slice));
		}
		free(slice->name);
	}
	vec_free(&open_ends);
	vec_free(&sorted);
	vec_free(&timeline->events);
}

static void write_process_name(struct timeline *timeline, const struct report_run *run)
{
	if (run->pids.count && run->command)
		write_name(timeline, "process_name", run->pids.items[0], run->pids.items[0],
		           run->command);
}

void render_perfetto(const struct report *report, struct buffer *out)
{
	struct timeline timeline = {out, .origin_ns = report->run.start_unix_ns ?: INT64_MAX};

	report_kinds_foreach (kind)
		if (kind->timeline)
			kind->timeline(report, &timeline.events);
	vec_foreach (event, &timeline.events) {
		event->pid = pid_or_first(report, event->pid);
		event->start_unix_ns = event->start_unix_ns ?: report->run.start_unix_ns;
		timeline.origin_ns = MIN_OF(timeline.origin_ns, event->start_unix_ns);
	}
	buffer_printf(out, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
	if (!report->merged_runs.count)
		write_process_name(&timeline, &report->run);
	vec_foreach (run, &report->merged_runs)
		write_process_name(&timeline, run);
	vec_foreach (thread, &report->threads)
		if (thread->name)
			write_name(&timeline, "thread_name", pid_or_first(report, thread->pid),
			           thread->tid, thread->name);
	write_slices(&timeline);
	buffer_printf(out, "\n]}\n");
}
