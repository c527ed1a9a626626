#include "analyses/timing/in_flight.h"

#include <pthread.h>
#include <string.h>

#include "analyses/timing/goroutine_stacks.h"
#include "analyses/timing/salvage.h"
#include "analyses/timing/timing.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/mem.h"
#include "engine/engine.h"
#include "engine/tracee_stack.h"
#include "report/kinds/time.h"
#include "stacks/table.h"
#include "tracer/proc/layout.h"

/* A call that is younger than this would probably end before its thread could be stopped. */
#define AGE_MIN_NS NS_PER_MS
#define BRIEF_AGE_MIN_NS NS_PER_S
#define BRIEF_REUSE_NS (10 * NS_PER_S)

enum {
	LAST_STACKS_KEPT = 32,
	EARLIER_GOROUTINES_MAX = 1000,
};

/* A call that may have begun before the attach: its frame was on a stack just after its function's
 * probes were planted. A later look tells whether it is that, or only an ordinary call. */
struct candidate {
	uint32_t id;
	uint64_t return_place; /* where its return address is */
	uint64_t since_ns, goroutine_id;
	uint64_t calls; /* how often the thread had called that function when the check began */
};

/* A thread's stack, or a goroutine's, as it was last seen. */
struct snapshot {
	pid_t pid, tid;
	uint64_t goroutine, goroutine_id; /* the first is the address of its record, or 0 */
	struct arena_thread *block;
	struct stack stack;
	uint64_t time_ns;
	bool is_wanted; /* the thread has a call in flight that needs a stack */
	bool has_ended;
	timing_ids calls; /* the functions whose calls in flight this stack was seen to hold */
	VEC(struct candidate) candidates;
};

struct in_flight {
	struct engine *engine;
	struct timing *timing;
	struct map snapshots;    /* by key_of */
	struct map ids;          /* of the timed functions, by stack_function_key */
	uint32_t id_count;       /* how many rows `ids` covers */
	uint32_t ids_looked_for; /* how many of them the stacks have been searched for */
	uint64_t armed_ns;       /* 0 unless a look at every thread is due */
	bool is_detached;
	struct goroutine_stacks goroutines; /* only while snapshots are being taken */

	/* The stacks of the last threads that ended in a failure, for the calls that were cut
	 * short. */
	pthread_mutex_t lock;
	struct stack_copy last_stacks[LAST_STACKS_KEPT];
	size_t ended_count;
};

struct capture {
	struct stack_copy copy;
	struct arena_thread *block;
};

static void on_life(void *context, struct tracee *tracee, enum life_event event, long status)
{
	struct in_flight *flight = context;
	struct stack_copy stack;

	if (event != LIFE_THREAD_ENDING || !status || !tracee_copy_stack(tracee, &stack))
		return;
	pthread_mutex_lock(&flight->lock);
	struct stack_copy *oldest = &flight->last_stacks[flight->ended_count++ % LAST_STACKS_KEPT];

	stack_copy_free(oldest);
	*oldest = stack;
	pthread_mutex_unlock(&flight->lock);
}

struct in_flight *in_flight_create(struct engine *engine, struct timing *timing)
{
	struct in_flight *flight = mem_zalloc(sizeof(*flight));

	flight->engine = engine;
	flight->timing = timing;
	pthread_mutex_init(&flight->lock, NULL);
	engine_add_analysis(engine, &(struct analysis){.context = flight, .life = on_life});
	return flight;
}

/* Frees the snapshots. With keep_any, it spares those that are wanted or have candidates. */
static void prune_snapshots(struct in_flight *flight, bool keep_any)
{
	struct map kept = {0};

	map_foreach (entry, &flight->snapshots) {
		struct snapshot *snapshot = entry->value;

		if (keep_any && (snapshot->is_wanted || snapshot->candidates.count)) {
			snapshot->is_wanted = false;
			map_put(&kept, entry->key, snapshot);
			continue;
		}
		stack_free(&snapshot->stack);
		vec_free(&snapshot->candidates);
		vec_free(&snapshot->calls);
		free(snapshot);
	}
	map_free(&flight->snapshots);
	flight->snapshots = kept;
}

void in_flight_destroy(struct in_flight *flight)
{
	if (!flight)
		return;
	prune_snapshots(flight, false);
	for (size_t i = 0; i < LAST_STACKS_KEPT; i++)
		stack_copy_free(&flight->last_stacks[i]);
	map_free(&flight->ids);
	pthread_mutex_destroy(&flight->lock);
	free(flight);
}

/* A goroutine's record is at a higher address than any tid, and lower than 2^47. */
static uint64_t key_of(pid_t pid, pid_t tid, uint64_t goroutine)
{
	return goroutine ? goroutine ^ (uint64_t)pid << 42 : (uint64_t)tid;
}

static struct snapshot *snapshot_of(struct in_flight *flight, pid_t pid, pid_t tid,
                                    uint64_t goroutine)
{
	struct snapshot *snapshot =
	        map_obtain(&flight->snapshots, key_of(pid, tid, goroutine), sizeof(*snapshot));

	snapshot->pid = pid;
	snapshot->tid = tid;
	snapshot->goroutine = goroutine;
	return snapshot;
}

static bool is_call_of(const struct engine_call *call, const struct snapshot *snapshot)
{
	return key_of(call->pid, call->tid, call->goroutine) ==
	       key_of(snapshot->pid, snapshot->tid, snapshot->goroutine);
}

static void capture(void *context, struct tracee *tracee)
{
	struct capture *out = context;

	out->block = tracee_block(tracee);
	tracee_copy_stack(tracee, &out->copy);
}

static void take_snapshot(struct in_flight *flight, struct snapshot *snapshot)
{
	struct capture taken = {0};

	if (snapshot->goroutine)
		snapshot->goroutine_id = goroutine_stacks_copy(&flight->goroutines, snapshot->pid,
		                                               snapshot->goroutine, &taken.copy);
	else
		engine_visit(flight->engine, snapshot->tid, true, capture, &taken);
	snapshot->time_ns = clock_now_ns();
	snapshot->block = taken.block;
	snapshot->calls.count = 0;
	stack_free(&snapshot->stack);
	snapshot->stack = timing_unwind(flight->timing, &taken.copy, UNWIND_DEPTH_MAX);
	stack_copy_free(&taken.copy);

	if (snapshot->goroutine)
		return;
	snapshot->has_ended = !snapshot->stack.depth;
	pthread_mutex_lock(&flight->lock);
	for (size_t i = 0; i < LAST_STACKS_KEPT && !snapshot->stack.depth; i++)
		if (flight->last_stacks[i].tid == snapshot->tid)
			snapshot->stack = timing_unwind(flight->timing, &flight->last_stacks[i],
			                                UNWIND_DEPTH_MAX);
	pthread_mutex_unlock(&flight->lock);
}

static void learn_ids(struct in_flight *flight)
{
	uint64_t addr;

	while (timing_has_rows_beyond(flight->timing, flight->id_count)) {
		struct image *img = timing_row_image(flight->timing, ++flight->id_count, &addr);

		if (img && timing_row_has_function(flight->timing, flight->id_count))
			map_put(&flight->ids, stack_function_key(img, addr),
			        (void *)(uintptr_t)flight->id_count);
		image_close(img);
	}
}

/* The id of the timed function that a frame is in, or 0. A thread at a function's first byte has
 * not passed its entry probe, so that gives 0 too. */
static uint32_t id_of_frame(const struct in_flight *flight, const struct snapshot *snapshot,
                            size_t i)
{
	uint64_t site = unwind_frame_site(&snapshot->stack.frames[i]), addr;
	struct image *img = stack_function_at(snapshot->stack.layout, site, &addr);

	if (!img || site - layout_find(snapshot->stack.layout, site)->bias == addr)
		return 0;
	return (uint32_t)(uintptr_t)map_get(&flight->ids, stack_function_key(img, addr));
}

/* Where the frame's return address is; 0 for the outermost frame. */
static uint64_t return_place_of(const struct snapshot *snapshot, size_t i)
{
	return i + 1 < snapshot->stack.depth
	               ? unwind_frame_return_slot(&snapshot->stack.frames[i + 1])
	               : 0;
}

static void list_tid(void *tids, struct tracee *tracee)
{
	vec_push((timing_ids *)tids, (uint32_t)tracee_tid(tracee));
}

/* Takes a snapshot, and notes its calls of the functions after `known_before` as candidates. */
static void find_candidates(struct in_flight *flight, struct snapshot *snapshot,
                            uint32_t known_before, uint64_t since_ns)
{
	take_snapshot(flight, snapshot);
	for (size_t i = 0; i < snapshot->stack.depth; i++) {
		struct candidate candidate = {.id = id_of_frame(flight, snapshot, i),
		                              .return_place = return_place_of(snapshot, i),
		                              .since_ns = since_ns,
		                              .goroutine_id = snapshot->goroutine_id};

		if (candidate.id > known_before)
			vec_push(&snapshot->candidates, candidate);
	}
	snapshot->time_ns = 0; /* its candidates have yet to be checked */
}

static void find_goroutine_candidates(struct in_flight *flight, uint32_t known_before,
                                      uint64_t since_ns)
{
	parked_goroutine_vec parked = goroutine_stacks_list_parked(&flight->goroutines);
	size_t found = 0;

	for (size_t i = 0; i < parked.count && found < EARLIER_GOROUTINES_MAX; i++) {
		pid_t pid = parked.items[i].pid;
		struct snapshot *snapshot = snapshot_of(flight, pid, pid, parked.items[i].record);

		find_candidates(flight, snapshot, known_before, since_ns);
		found += snapshot->candidates.count > 0;
	}
	vec_free(&parked);
}

void in_flight_armed(struct in_flight *flight)
{
	flight->armed_ns = clock_now_ns();
}

void in_flight_tick(struct in_flight *flight)
{
	uint32_t known_before = flight->ids_looked_for;
	uint64_t since_ns = flight->armed_ns;
	timing_ids tids = {0};

	if (!since_ns || flight->is_detached)
		return;
	flight->armed_ns = 0;
	learn_ids(flight);
	flight->ids_looked_for = flight->id_count;
	if (flight->id_count > known_before) {
		engine_visit(flight->engine, 0, false, list_tid, &tids);
		goroutine_stacks_begin(&flight->goroutines, flight->engine);
		find_goroutine_candidates(flight, known_before, since_ns);
		goroutine_stacks_end(&flight->goroutines);
	}
	vec_foreach (tid, &tids)
		find_candidates(flight, snapshot_of(flight, 0, (pid_t)*tid, 0), known_before,
		                since_ns);
	vec_free(&tids);
	prune_snapshots(flight, true);
}

/* A goroutine's stack moves, so its calls have no place to compare. */
static bool is_listed(const engine_call_vec *calls, const struct snapshot *snapshot,
                      const struct candidate *candidate)
{
	vec_foreach (call, calls)
		if (is_call_of(call, snapshot) && call->function == candidate->id &&
		    (snapshot->goroutine || call->sp == candidate->return_place))
			return true;
	return false;
}

/* True if the call is still on the stack and began before its probes. That is so if the thread has
 * never passed the entry probe. It is also so if the engine does not list the call, and the thread
 * has not entered that function since the list was made. */
static bool predates_probes(const struct in_flight *flight, const struct snapshot *snapshot,
                            const engine_call_vec *calls, const struct candidate *candidate)
{
	uint64_t calls_now = timing_calls_in_block(flight->timing, snapshot->block, candidate->id);

	for (size_t i = 0; i < snapshot->stack.depth; i++) {
		if (id_of_frame(flight, snapshot, i) != candidate->id)
			continue;
		if (snapshot->goroutine)
			return snapshot->goroutine_id == candidate->goroutine_id &&
			       !is_listed(calls, snapshot, candidate);
		if (return_place_of(snapshot, i) != candidate->return_place)
			continue;
		/* The innermost frame may be past its exit probe, and Go's stacks move. */
		bool is_plain = i > 0 && !image_is_go(layout_find(snapshot->stack.layout,
		                                                  snapshot->stack.frames[i].pc - 1)
		                                              ->image);

		return !calls_now || (is_plain && calls_now == candidate->calls &&
		                      !is_listed(calls, snapshot, candidate));
	}
	return false;
}

static void check_candidates(const struct in_flight *flight, struct snapshot *snapshot,
                             const engine_call_vec *calls)
{
	size_t count = 0;

	vec_foreach (candidate, &snapshot->candidates)
		if (predates_probes(flight, snapshot, calls, candidate))
			snapshot->candidates.items[count++] = *candidate;
	snapshot->candidates.count = count;
}

/* A greenlet's call has no place on the stack to compare, so its name must be there. Before Python
 * 3.11, a frame has only the last part of that. */
static bool shows_python_function(const struct in_flight *flight, const struct snapshot *snapshot,
                                  uint32_t id)
{
	struct report_frame own;

	if (!timing_row_python_frame(flight->timing, id, &own))
		return false;
	const char *dot = strrchr(own.name, '.');

	vec_foreach (each, &snapshot->stack.runtime_frames)
		if (each->frame.file && !strcmp(each->frame.file, own.file) &&
		    (!strcmp(each->frame.name, own.name) ||
		     (dot && !strcmp(each->frame.name, dot + 1))))
			return true;
	return false;
}

/* Notes which of the listed calls are on the stack, since some may have ended before the thread was
 * stopped. A call that has made a tail call is known only by where its return address is. */
static void match_calls(const struct in_flight *flight, struct snapshot *snapshot,
                        const engine_call_vec *calls)
{
	vec_foreach (call, calls) {
		if (!is_call_of(call, snapshot))
			continue;
		bool is_on_greenlet = !call->sp && !call->goroutine;
		bool is_there = is_on_greenlet
		                        ? shows_python_function(flight, snapshot, call->function)
		                        : snapshot->stack.depth == UNWIND_DEPTH_MAX;

		for (size_t i = 0; !is_on_greenlet && !is_there && i < snapshot->stack.depth; i++)
			is_there = return_place_of(snapshot, i) == call->sp ||
			           id_of_frame(flight, snapshot, i) == call->function;
		if (is_there)
			vec_push(&snapshot->calls, call->function);
	}
}

static bool holds_call(const struct snapshot *snapshot, uint64_t id)
{
	vec_foreach (held, &snapshot->calls)
		if (*held == id)
			return true;
	return false;
}

/* Takes a snapshot of each thread that has a candidate, or a call at least age_min_ns old. One that
 * is younger than reuse_ns is kept. */
static void update_snapshots(struct in_flight *flight, uint64_t age_min_ns, uint64_t reuse_ns)
{
	engine_call_vec calls = {0};

	in_flight_tick(flight);
	learn_ids(flight);
	map_foreach (entry, &flight->snapshots) {
		struct snapshot *snapshot = entry->value;

		vec_foreach (candidate, &snapshot->candidates) {
			uint64_t calls_now = timing_calls_in_block(flight->timing, snapshot->block,
			                                           candidate->id);

			/* Most candidates soon return. So look again if the function has been
			 * called since, or the candidate has doubled its age. */
			if (calls_now != candidate->calls ||
			    clock_now_ns() - snapshot->time_ns >
			            snapshot->time_ns - candidate->since_ns)
				snapshot->time_ns = 0;
			candidate->calls = calls_now;
		}
	}
	timing_calls_in_flight(flight->timing, &calls);
	uint64_t now_ns = clock_now_ns();

	vec_foreach (call, &calls) {
		if (call->age_ns < age_min_ns)
			continue;
		struct snapshot *snapshot =
		        snapshot_of(flight, call->pid, call->tid, call->goroutine);

		snapshot->is_wanted = true;
		/* A stack from before this call began says nothing of it. */
		if (now_ns - snapshot->time_ns > call->age_ns)
			snapshot->time_ns = 0;
	}
	prune_snapshots(flight, true);
	goroutine_stacks_begin(&flight->goroutines, flight->engine);
	map_foreach (entry, &flight->snapshots) {
		struct snapshot *snapshot = entry->value;

		if (snapshot->time_ns && now_ns - snapshot->time_ns < reuse_ns)
			continue;
		take_snapshot(flight, snapshot);
		check_candidates(flight, snapshot, &calls);
		match_calls(flight, snapshot, &calls);
	}
	goroutine_stacks_end(&flight->goroutines);
	vec_free(&calls);
}

void in_flight_detaching(struct in_flight *flight)
{
	if (!flight->is_detached)
		update_snapshots(flight, 0, 0);
	flight->is_detached = true;
}

static void add_earlier_calls(const struct in_flight *flight, const struct map *functions,
                              bool lines)
{
	map_foreach (entry, &flight->snapshots) {
		const struct snapshot *snapshot = entry->value;

		vec_foreach (candidate, &snapshot->candidates) {
			struct report_function *function = map_get(functions, candidate->id);
			uint64_t now_ns = flight->is_detached ? snapshot->time_ns : clock_now_ns();

			/* A function that was without probes for a while may have been entered
			 * then. */
			if (!function || function->paused_ns ||
			    function->engine == REPORT_ENGINE_NONE)
				continue;
			report_open_calls *calls =
			        snapshot->has_ended ? &function->cut_short : &function->in_flight;

			vec_push(calls,
			         (struct report_in_flight){.pid = snapshot->stack.pid,
			                                   .tid = snapshot->tid,
			                                   .age_ns = now_ns - candidate->since_ns,
			                                   .before_attach = true,
			                                   .goroutine = snapshot->goroutine_id});
			vec_last(calls)->stack = stack_name(&snapshot->stack, lines);
		}
	}
}

static void add_stacks(const struct in_flight *flight, uint64_t id, report_open_calls *calls)
{
	vec_foreach (call, calls) {
		const struct snapshot *snapshot = map_get(
		        &flight->snapshots, key_of(call->pid, call->tid, call->goroutine_record));

		if (snapshot)
			call->goroutine = snapshot->goroutine_id;
		if (snapshot && holds_call(snapshot, id))
			call->stack = stack_name(&snapshot->stack, true);
	}
}

void in_flight_report(struct in_flight *flight, bool brief, struct report *report)
{
	struct map functions = {0};

	if (!flight->is_detached)
		update_snapshots(flight, brief ? BRIEF_AGE_MIN_NS : AGE_MIN_NS,
		                 brief ? BRIEF_REUSE_NS : 0);
	vec_foreach (function, &report_time(report)->functions) {
		map_put(&functions, function->id, function);
		add_stacks(flight, function->id, &function->in_flight);
		add_stacks(flight, function->id, &function->cut_short);
	}
	add_earlier_calls(flight, &functions, true);
	map_free(&functions);
}

void in_flight_report_earlier(struct in_flight *flight, struct report *report)
{
	struct map functions = {0};

	if (!flight->is_detached)
		update_snapshots(flight, UINT64_MAX, BRIEF_REUSE_NS);
	vec_foreach (function, &report_time(report)->functions)
		map_put(&functions, function->id, function);
	add_earlier_calls(flight, &functions, false);
	map_free(&functions);
}
