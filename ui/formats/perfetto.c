/* Trace Event JSON: a timeline per thread of slow calls, calls in flight and lock episodes. */
#include <inttypes.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "report/kinds/locks.h"
#include "report/kinds/time.h"
#include "ui/formats/render.h"

struct slice {
	char *name;
	const char *category;
	int pid, tid;
	uint64_t start_ns, end_ns;           /* Unix time */
	const struct report_slow_call *call; /* or NULL */
	const report_stack *stack;
	size_t order;
};

struct timeline {
	const struct report *report;
	struct buffer *out;
	uint64_t origin_ns;
	size_t events;
	VEC(struct slice) slices;
};

static int pid_or_first(const struct report *report, int pid)
{
	return pid || !report->run.pids.count ? pid : report->run.pids.items[0];
}

static void add_slice(struct timeline *timeline, struct slice slice, uint64_t duration_ns,
                      const report_stack *stack)
{
	slice.stack = stack;
	slice.pid = pid_or_first(timeline->report, slice.pid);
	slice.start_ns = slice.start_ns ?: timeline->report->run.start_unix_ns;
	slice.end_ns = count_add(slice.start_ns, duration_ns);
	slice.order = timeline->slices.count;
	timeline->origin_ns = MIN_OF(timeline->origin_ns, slice.start_ns);
	vec_push(&timeline->slices, slice);
}

static json_t *values_of(const struct report_slow_call *call)
{
	json_t *values = json_object(), *arguments = json_object();

	vec_foreach (arg, &call->args) {
		json_t *name = json_text(arg->name);

		json_object_set_new(arguments, json_string_value(name), json_text(arg->value));
		json_decref(name);
	}
	json_object_set_new(values, "arguments", arguments);
	if (call->elapsed_ns)
		json_object_set_new(values, "duration_ns",
		                    json_integer((json_int_t)call->duration_ns));
	if (call->retval)
		json_object_set_new(values, "returned", json_text(call->retval));
	return values;
}

static json_t *args_of(const struct slice *slice)
{
	json_t *args = slice->call ? values_of(slice->call) : json_object(), *frames = json_array();

	vec_foreach (frame, slice->stack) {
		char *text = mem_printf("%s%s%s", frame->name, frame->location ? " " : "",
		                        frame->location ?: "");

		json_array_append_new(frames, json_text(text));
		free(text);
	}
	json_object_set_new(args, "stack", frames);
	return args;
}

/* When the run that had this process ended, which is what an age counts back from. */
static uint64_t end_of_run_ns(const struct report *report, const struct map *runs, int pid)
{
	const struct report_run *found = map_get(runs, (uint64_t)pid) ?: &report->run;

	return count_add(found->start_unix_ns, found->duration_ns);
}

static void collect(struct timeline *timeline)
{
	const struct report *report = timeline->report;
	struct map runs = {0}; /* by pid */

	vec_foreach (run, &report->merged_runs)
		vec_foreach (pid, &run->pids)
			map_put(&runs, (uint64_t)*pid, run);
	vec_foreach (function, &report_time(report)->functions) {
		vec_foreach (call, &function->slowest)
			add_slice(timeline,
			          (struct slice){mem_strdup(function->name), "slow call", call->pid,
			                         call->tid, call->start_unix_ns, .call = call},
			          call->elapsed_ns ?: call->duration_ns, &call->stack);
		vec_foreach (call, &function->in_flight)
			add_slice(timeline,
			          (struct slice){mem_printf("%s (in flight)", function->name),
			                         "in flight", call->pid, call->tid,
			                         .start_ns = count_subtract(
			                                 end_of_run_ns(report, &runs, call->pid),
			                                 call->age_ns)},
			          call->age_ns, &call->stack);
	}
	vec_foreach (episode, &report_locks(report)->episodes)
		add_slice(timeline,
		          (struct slice){mem_printf("%s %s", episode->holding ? "hold" : "wait for",
		                                    episode->lock),
		                         episode->holding ? "lock hold" : "lock wait", episode->pid,
		                         episode->tid, .start_ns = episode->start_unix_ns},
		          episode->duration_ns, &episode->stack);
	map_free(&runs);
}

/* Leaves the event's object open. */
static void begin_event(struct timeline *timeline, char phase, const char *name, int pid, int tid)
{
	buffer_printf(timeline->out, "%s\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,\"name\":",
	              timeline->events++ ? "," : "", phase, pid, tid);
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

static void begin_slice_event(struct timeline *timeline, char phase, const struct slice *slice,
                              uint64_t at_ns)
{
	begin_event(timeline, phase, slice->name, slice->pid, slice->tid);
	buffer_printf(timeline->out, ",\"cat\":\"%s\"", slice->category);
	add_microseconds(timeline->out, "ts", at_ns - timeline->origin_ns);
}

static void write_nested(struct timeline *timeline, const struct slice *slice)
{
	begin_slice_event(timeline, 'X', slice, slice->start_ns);
	add_microseconds(timeline->out, "dur", slice->end_ns - slice->start_ns);
	end_event(timeline, args_of(slice));
}

/* Slices of one thread must nest. Locks taken hand over hand and coroutines do not, and such a
 * slice goes on a track of its own. */
static void write_overlapping(struct timeline *timeline, const struct slice *slice)
{
	begin_slice_event(timeline, 'b', slice, slice->start_ns);
	buffer_printf(timeline->out, ",\"id\":%zu", slice->order + 1);
	end_event(timeline, args_of(slice));
	begin_slice_event(timeline, 'e', slice, slice->end_ns);
	buffer_printf(timeline->out, ",\"id\":%zu}", slice->order + 1);
}

static int by_thread_then_outermost(const void *left, const void *right)
{
	const struct slice *a = left, *b = right;

	return COMPARE(a->pid, b->pid) ?: COMPARE(a->tid, b->tid)
	       ?: COMPARE(a->start_ns, b->start_ns) ?: COMPARE(b->end_ns, a->end_ns)
	       ?: COMPARE(a->order, b->order);
}

static void write_slices(struct timeline *timeline)
{
	VEC(uint64_t) open_ends = {0};

	vec_sort(&timeline->slices, by_thread_then_outermost);
	vec_foreach (slice, &timeline->slices) {
		if (slice != timeline->slices.items &&
		    (slice->pid != slice[-1].pid || slice->tid != slice[-1].tid))
			open_ends.count = 0;
		while (open_ends.count && *vec_last(&open_ends) <= slice->start_ns)
			open_ends.count--;
		if (open_ends.count && *vec_last(&open_ends) < slice->end_ns) {
			write_overlapping(timeline, slice);
		} else {
			write_nested(timeline, slice);
			vec_push(&open_ends, slice->end_ns);
		}
		free(slice->name);
	}
	vec_free(&open_ends);
	vec_free(&timeline->slices);
}

static void write_process_name(struct timeline *timeline, const struct report_run *run)
{
	if (run->pids.count && run->command)
		write_name(timeline, "process_name", run->pids.items[0], run->pids.items[0],
		           run->command);
}

void render_perfetto(const struct report *report, struct buffer *out)
{
	struct timeline timeline = {report, out,
	                            .origin_ns = report->run.start_unix_ns ?: INT64_MAX};

	collect(&timeline);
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
