#include "analyses/timing/slow_calls.h"

#include <pthread.h>
#include <string.h>

#include "analyses/timing/slow_values.h"
#include "analyses/timing/timing.h"
#include "analyses/why/why.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "engine/engine.h"
#include "engine/tracee_stack.h"
#include "report/kinds/time.h"
#include "stacks/frame_names.h"
#include "stacks/runtimes.h"
#include "stacks/table.h"
#include "tracer/proc/layout.h"

enum {
	ARRIVED_BYTES_MAX = 64 << 20, /* of stacks that wait to be unwound */
	FRAMES_KEPT = 128,
	CLOCK_TRIES = 4,
};

/* A slow call is worked on in three steps, each as late as possible. Its stack is copied while the
 * thread waits, unwound at the next tick, and given names and values at the first report. */
struct slow_call {
	uint32_t id, entry_bits;
	uint64_t started_ticks, ended_ticks;
	uint64_t region_entry; /* 0 for a function's call */
	uint64_t interval;     /* the number of the one that it ended in */
	struct stack_copy copy;
	struct stack stack;
	struct slow_values values;
	bool is_described;
	struct report_slow_call described;
};

typedef VEC(struct slow_call *) call_vec;

struct row {
	uint64_t threshold_ns;                      /* from slow_calls_set_threshold, or 0 */
	uint64_t durations_ns[REPORT_SLOWEST_KEPT]; /* this interval's slowest, the least first */

	/* The slowest of the whole trace, of this interval and of the one before, slowest first.
	 * Only the event loop uses it. */
	call_vec kept;
};

/* The clocks at one moment. */
struct moment {
	uint64_t ticks, monotonic_ns, unix_ns;
};

struct slow_calls {
	struct engine *engine;
	struct timing *timing;
	struct why *why;
	struct moment first, latest; /* ticks become times by interpolating between these */
	uint64_t last_interval;      /* the newest to have been reported, or 0 */

	/* The target waits for this lock, so nothing slow is done under it. */
	pthread_mutex_t lock;
	struct map rows; /* by id */
	call_vec arrived;
	size_t arrived_bytes;
	uint64_t stacks_dropped;
};

static void call_free(struct slow_call *call)
{
	stack_copy_free(&call->copy);
	stack_free(&call->stack);
	report_slow_call_free(&call->described);
	free(call);
}

/* The caller holds the lock. */
static struct row *row_of(struct slow_calls *slow, uint32_t id)
{
	return map_obtain(&slow->rows, id, sizeof(struct row));
}

static uint64_t threshold_of(const struct row *row)
{
	return MAX_OF(row->threshold_ns, row->durations_ns[0] ? row->durations_ns[0] + 1 : 0);
}

/* True if a call is among the slowest of this interval. It also raises the target's threshold, so
 * that the target does not stop for a call that would not be kept. */
static bool admit(struct slow_calls *slow, const struct timing_slow_call *call)
{
	pthread_mutex_lock(&slow->lock);
	struct row *row = row_of(slow, call->id);
	bool is_admitted = call->duration_ns > row->durations_ns[0];
	size_t at = 0;

	if (is_admitted) {
		for (;
		     at + 1 < REPORT_SLOWEST_KEPT && row->durations_ns[at + 1] < call->duration_ns;
		     at++)
			row->durations_ns[at] = row->durations_ns[at + 1];
		row->durations_ns[at] = call->duration_ns;
	}
	if (row->durations_ns[0])
		timing_move_threshold(slow->timing, call->id, threshold_of(row));
	pthread_mutex_unlock(&slow->lock);
	return is_admitted;
}

static void unwind(const struct slow_calls *slow, struct slow_call *call)
{
	if (call->copy.layout)
		call->stack = timing_unwind(slow->timing, &call->copy, FRAMES_KEPT);
	stack_copy_free(&call->copy);
}

static void on_slow_call(void *context, struct tracee *tracee, const struct timing_slow_call *event)
{
	struct slow_calls *slow = context;

	if (!admit(slow, event))
		return;
	struct slow_call *call = mem_zalloc(sizeof(*call));

	call->id = event->id;
	call->started_ticks = event->started_ticks;
	call->ended_ticks = event->ended_ticks;
	call->described = (struct report_slow_call){
	        .duration_ns = MIN_OF(event->duration_ns, (uint64_t)INT64_MAX),
	        .pid = tracee_pid(tracee),
	        .tid = tracee_tid(tracee)};
	call->entry_bits = event->entry_bits;
	if (event->arguments)
		slow_values_capture(&call->values, tracee, event);
	else
		call->region_entry = event->entry;
	tracee_copy_stack(tracee, &call->copy);

	/* A runtime that copies nothing reads its heap, which may have changed by the next tick. */
	if (!call->copy.runtimes && runtimes_are_in(call->copy.layout))
		unwind(slow, call);

	pthread_mutex_lock(&slow->lock);
	if (slow->arrived_bytes > ARRIVED_BYTES_MAX) {
		stack_copy_free(&call->copy);
		slow->stacks_dropped++;
	}
	slow->arrived_bytes += call->copy.size;
	vec_push(&slow->arrived, call);
	pthread_mutex_unlock(&slow->lock);
	timing_touch(slow->timing, event->id);
}

/* Reads the clocks a few times and keeps the quickest reading, in case this thread is preempted. */
static struct moment read_clocks(const struct engine *engine)
{
	struct moment best = {0};
	uint64_t least = UINT64_MAX;

	for (int i = 0; i < CLOCK_TRIES; i++) {
		struct moment now = {.ticks = engine_ticks(engine)};

		now.monotonic_ns = clock_now_ns();
		now.unix_ns = clock_read_ns(CLOCK_REALTIME);
		uint64_t took = engine_ticks(engine) - now.ticks;

		if (took < least) {
			least = took;
			best = now;
		}
	}
	return best;
}

/* All the calls of a report are converted in the same way, so they nest as they did in the program.
 */
static uint64_t unix_time_ns(const struct slow_calls *slow, uint64_t ticks)
{
	const struct moment *first = &slow->first, *latest = &slow->latest;
	uint64_t ago = latest->ticks - MIN_OF(MAX_OF(ticks, first->ticks), latest->ticks);

	return latest->unix_ns -
	       (uint64_t)((unsigned __int128)ago * (latest->monotonic_ns - first->monotonic_ns) /
	                  MAX_OF(latest->ticks - first->ticks, 1));
}

struct slow_calls *slow_calls_create(struct engine *engine, struct timing *timing, struct why *why)
{
	struct slow_calls *slow = mem_zalloc(sizeof(*slow));

	slow->engine = engine;
	slow->timing = timing;
	slow->why = why;
	slow->first = read_clocks(engine);
	pthread_mutex_init(&slow->lock, NULL);
	timing_on_slow_call(timing, on_slow_call, slow);
	return slow;
}

static void free_calls(call_vec *calls)
{
	vec_foreach (call, calls)
		call_free(*call);
	vec_free(calls);
}

void slow_calls_destroy(struct slow_calls *slow)
{
	if (!slow)
		return;
	map_foreach (entry, &slow->rows) {
		free_calls(&((struct row *)entry->value)->kept);
		free(entry->value);
	}
	free_calls(&slow->arrived);
	map_free(&slow->rows);
	pthread_mutex_destroy(&slow->lock);
	free(slow);
}

bool slow_calls_set_threshold(struct slow_calls *slow, uint32_t id, uint64_t threshold_ns)
{
	if (!id || id >= FUNCTION_LIMIT)
		return false;
	pthread_mutex_lock(&slow->lock);
	struct row *row = row_of(slow, id);

	row->threshold_ns = threshold_ns;
	threshold_ns = threshold_ns ? threshold_of(row) : 0;
	pthread_mutex_unlock(&slow->lock);
	return timing_set_threshold(slow->timing, id, threshold_ns);
}

static int compare_calls(const void *left, const void *right)
{
	const struct slow_call *const *a = left, *const *b = right;

	return COMPARE((*b)->described.duration_ns, (*a)->described.duration_ns);
}

static struct row *find_row(struct slow_calls *slow, uint64_t id)
{
	pthread_mutex_lock(&slow->lock);
	struct row *row = map_get(&slow->rows, id);

	pthread_mutex_unlock(&slow->lock);
	return row;
}

static void keep_slowest(const struct slow_calls *slow, call_vec *calls)
{
	size_t kept = 0, of_last = 0, of_this = 0;

	vec_sort(calls, compare_calls);
	for (size_t i = 0; i < calls->count; i++) {
		struct slow_call *call = calls->items[i];
		size_t rank = call->interval > slow->last_interval    ? of_this++
		              : call->interval == slow->last_interval ? of_last++
		                                                      : i;

		if (rank < REPORT_SLOWEST_KEPT)
			calls->items[kept++] = call;
		else
			call_free(call);
	}
	calls->count = kept;
}

void slow_calls_tick(struct slow_calls *slow)
{
	pthread_mutex_lock(&slow->lock);
	call_vec arrived = slow->arrived;

	slow->arrived = (call_vec){0};
	slow->arrived_bytes = 0;
	pthread_mutex_unlock(&slow->lock);

	if (arrived.count)
		slow->latest = read_clocks(slow->engine);
	vec_foreach (call, &arrived) {
		call_vec *kept = &find_row(slow, (*call)->id)->kept;

		unwind(slow, *call);
		(*call)->interval = slow->last_interval + 1;
		vec_push(kept, *call);
		keep_slowest(slow, kept);
	}
	vec_free(&arrived);
}

/* Names the stack so that its innermost frame is the timed function. After a tail call, the thread
 * is returning from another one. */
static report_stack name_stack(const struct stack *stack, const char *name, struct image *img,
                               uint64_t addr)
{
	uint64_t returned_from;

	if (!stack->depth)
		return stack_name(stack, true);
	uint64_t pc = stack->frames[0].pc;

	if (stack_function_at(stack->layout, pc, &returned_from) == img && returned_from == addr)
		addr = pc - layout_find(stack->layout, pc)->bias;
	return stack_name_from(stack, name, img, addr);
}

/* A row may count several copies of the function at addr, and each takes its arguments in a way of
 * its own. Returns the address of the one that was called. */
static uint64_t copy_called(const struct slow_call *call, struct image *img, uint64_t addr)
{
	size_t count = 0;
	const struct layout_object *objects =
	        call->stack.layout ? layout_objects(call->stack.layout, &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		int32_t distance = (int32_t)(call->entry_bits - (uint32_t)(objects[i].bias + addr));
		uint64_t entry = addr + (uint64_t)(int64_t)distance;
		const struct code_range *range =
		        objects[i].image == img ? image_range_at(img, entry) : NULL;

		if (range && range->addr == entry)
			return entry;
	}
	return addr;
}

/* The function's own frame has gone by the time that the interpreter's loop returns. */
static void describe_python(struct slow_call *call, struct report_frame own)
{
	if (!call->stack.depth)
		return;
	vec_foreach (frame, &call->stack.runtime_frames)
		frame->at = MAX_OF(frame->at, (size_t)1);
	stack_add_runtime_frame(&call->stack, 0, own);
	call->described.stack = stack_name(&call->stack, true);
	stack_free(&call->stack);
}

static void describe(struct slow_calls *slow, struct slow_call *call, const char *name)
{
	uint64_t addr;
	struct image *img = timing_row_image(slow->timing, call->id, &addr);
	struct report_frame own;

	call->is_described = true;
	if (timing_row_python_frame(slow->timing, call->id, &own))
		describe_python(call, own);
	if (!img)
		return;
	if (call->region_entry) {
		/* The thread has left the region, so show the stack as it was on the way in. */
		if (call->stack.depth)
			call->stack.frames[0].pc = call->region_entry;
		call->described.stack = stack_name(&call->stack, true);
	} else {
		addr = copy_called(call, img, addr);
		call->described.stack = name_stack(&call->stack, name, img, addr);
		slow_values_describe(&call->values, img, addr, &call->described);
	}
	image_close(img);
	stack_free(&call->stack);
}

/* Adds the slowest calls of the whole trace and, unless it is 0, those of an interval. */
static void add_calls(struct slow_calls *slow, uint64_t interval, struct report *report)
{
	vec_foreach (function, &report_time(report)->functions) {
		const struct row *row = find_row(slow, function->id);

		for (size_t i = 0; row && i < row->kept.count; i++) {
			struct slow_call *call = row->kept.items[i];

			if (i >= REPORT_SLOWEST_KEPT && call->interval != interval)
				continue;
			if (!call->is_described)
				describe(slow, call, function->name);
			call->described.start_unix_ns = unix_time_ns(slow, call->started_ticks);
			call->described.elapsed_ns =
			        count_subtract(unix_time_ns(slow, call->ended_ticks),
			                       call->described.start_unix_ns);
			vec_push(&function->slowest, report_slow_call_copy(&call->described));
		}
	}
	why_report(slow->why, report);
	pthread_mutex_lock(&slow->lock);
	report_add_loss(report, "stacks of slow calls that came too fast", slow->stacks_dropped);
	pthread_mutex_unlock(&slow->lock);
}

void slow_calls_report(struct slow_calls *slow, struct report *report)
{
	slow_calls_tick(slow);
	add_calls(slow, 0, report);
}

/* From now on, a call need only be as slow as at the start of the trace. */
static void forget_records(struct slow_calls *slow, uint32_t id, struct row *row,
                           uint64_t slower_ns)
{
	pthread_mutex_lock(&slow->lock);
	memset(row->durations_ns, 0, sizeof(row->durations_ns));
	timing_move_threshold(slow->timing, id, row->threshold_ns ?: slower_ns);
	pthread_mutex_unlock(&slow->lock);
}

void slow_calls_report_interval(struct slow_calls *slow, uint64_t number, struct report *report)
{
	uint64_t slower_ns = report_time(report)->slower_ns, before = slow->last_interval;

	slow_calls_tick(slow);
	slow->last_interval = number;
	vec_foreach (function, &report_time(report)->functions) {
		struct row *row = find_row(slow, function->id);

		if (!row)
			continue;
		if (slower_ns)
			forget_records(slow, (uint32_t)function->id, row, slower_ns);
		vec_foreach (call, &row->kept)
			if ((*call)->interval > before)
				(*call)->interval = number;
		keep_slowest(slow, &row->kept);
	}
	add_calls(slow, number, report);
	why_begin_interval(slow->why);
}
