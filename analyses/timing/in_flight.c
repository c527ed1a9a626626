#include "analyses/timing/in_flight.h"

#include <pthread.h>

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

/* A younger call would be over before its thread could be stopped. */
#define AGE_MIN_NS NS_PER_MS
#define BRIEF_AGE_MIN_NS NS_PER_S
#define BRIEF_REUSE_NS (10 * NS_PER_S)

enum {
	LAST_STACKS_KEPT = 32
};

/* A frame of a timed function that was on a stack when its probes had just gone in. Either the
 * call began earlier, or it is an ordinary one that will soon be gone. */
struct suspect {
	uint32_t id;
	uint64_t slot; /* where its return address is */
	uint64_t since_ns;
	uint64_t calls; /* of that function by that thread, when the check began */
};

/* A thread's stack as it was last seen. */
struct sighting {
	pid_t tid;
	struct arena_thread *block;
	struct stack stack;
	uint64_t time_ns;
	bool is_wanted, has_ended;
	timing_ids calls; /* the functions whose calls in flight this stack was seen to hold */
	VEC(struct suspect) suspects;
};

struct in_flight {
	struct engine *engine;
	struct timing *timing;
	struct map sightings; /* by tid */
	struct map ids;       /* of the timed functions, by stack_function_key */
	uint32_t id_count, ids_looked_for;
	uint64_t armed_ns; /* 0 unless a look at every thread is due */
	bool is_detached;

	/* The threads that ended last, with a failure, for the calls that it has cut short. */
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

/* Keeps those that are wanted or have suspects, or none. */
static void prune_sightings(struct in_flight *flight, bool keep_any)
{
	struct map kept = {0};

	map_foreach (entry, &flight->sightings) {
		struct sighting *sighting = entry->value;

		if (keep_any && (sighting->is_wanted || sighting->suspects.count)) {
			sighting->is_wanted = false;
			map_put(&kept, entry->key, sighting);
			continue;
		}
		stack_free(&sighting->stack);
		vec_free(&sighting->suspects);
		vec_free(&sighting->calls);
		free(sighting);
	}
	map_free(&flight->sightings);
	flight->sightings = kept;
}

void in_flight_destroy(struct in_flight *flight)
{
	if (!flight)
		return;
	prune_sightings(flight, false);
	for (size_t i = 0; i < LAST_STACKS_KEPT; i++)
		stack_copy_free(&flight->last_stacks[i]);
	map_free(&flight->ids);
	pthread_mutex_destroy(&flight->lock);
	free(flight);
}

static struct sighting *sighting_of(struct in_flight *flight, pid_t tid)
{
	struct sighting *sighting = map_get(&flight->sightings, (uint64_t)tid);

	if (!sighting) {
		sighting = mem_zalloc(sizeof(*sighting));
		sighting->tid = tid;
		map_put(&flight->sightings, (uint64_t)tid, sighting);
	}
	return sighting;
}

static void capture(void *context, struct tracee *tracee)
{
	struct capture *out = context;

	out->block = tracee_block(tracee);
	tracee_copy_stack(tracee, &out->copy);
}

static void look_at(struct in_flight *flight, struct sighting *sighting)
{
	struct capture taken = {0};

	engine_visit(flight->engine, sighting->tid, true, capture, &taken);
	sighting->time_ns = clock_now_ns();
	sighting->block = taken.block;
	sighting->calls.count = 0;
	stack_free(&sighting->stack);
	sighting->stack = stack_unwind(&taken.copy, UNWIND_DEPTH_MAX);
	stack_copy_free(&taken.copy);

	sighting->has_ended = !sighting->stack.depth;
	pthread_mutex_lock(&flight->lock);
	for (size_t i = 0; i < LAST_STACKS_KEPT && !sighting->stack.depth; i++)
		if (flight->last_stacks[i].tid == sighting->tid)
			sighting->stack = stack_unwind(&flight->last_stacks[i], UNWIND_DEPTH_MAX);
	pthread_mutex_unlock(&flight->lock);
}

static void learn_ids(struct in_flight *flight)
{
	uint64_t addr;

	while (timing_has_rows_beyond(flight->timing, flight->id_count)) {
		struct image *img = timing_row_image(flight->timing, ++flight->id_count, &addr);

		if (img)
			map_put(&flight->ids, stack_function_key(img, addr),
			        (void *)(uintptr_t)flight->id_count);
		image_close(img);
	}
}

/* The timed function that a frame is in, or 0. At its first byte it has not been called yet. */
static uint32_t id_of_frame(const struct in_flight *flight, const struct sighting *sighting,
                            size_t i)
{
	uint64_t site = unwind_frame_site(&sighting->stack.frames[i]), addr;
	struct image *img = stack_function_at(sighting->stack.layout, site, &addr);

	if (!img || site - layout_find(sighting->stack.layout, site)->bias == addr)
		return 0;
	return (uint32_t)(uintptr_t)map_get(&flight->ids, stack_function_key(img, addr));
}

/* 0 for the outermost frame. */
static uint64_t slot_of_frame(const struct sighting *sighting, size_t i)
{
	return i + 1 < sighting->stack.depth
	               ? unwind_frame_return_slot(&sighting->stack.frames[i + 1])
	               : 0;
}

static void list_tid(void *tids, struct tracee *tracee)
{
	vec_push((timing_ids *)tids, (uint32_t)tracee_tid(tracee));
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
	if (flight->id_count > known_before)
		engine_visit(flight->engine, 0, false, list_tid, &tids);
	vec_foreach (tid, &tids) {
		struct sighting *sighting = sighting_of(flight, (pid_t)*tid);

		look_at(flight, sighting);
		for (size_t i = 0; i < sighting->stack.depth; i++) {
			struct suspect suspect = {.id = id_of_frame(flight, sighting, i),
			                          .slot = slot_of_frame(sighting, i),
			                          .since_ns = since_ns};

			if (suspect.id > known_before)
				vec_push(&sighting->suspects, suspect);
		}
		sighting->time_ns = 0; /* its suspects have yet to be checked */
	}
	vec_free(&tids);
	prune_sightings(flight, true);
}

static uint64_t count_calls(const struct in_flight *flight, const struct sighting *sighting,
                            uint32_t id)
{
	const struct arena *arena = engine_arena(flight->engine);
	uint32_t offset = sighting->block ? sighting->block->leaves[id / FUNCTIONS_PER_LEAF] : 0;

	if (offset)
		offset = ((const uint32_t *)arena_at(arena, offset))[id % FUNCTIONS_PER_LEAF];
	return offset ? ((const struct arena_figures *)arena_at(arena, offset))->calls : 0;
}

static bool is_listed(const engine_call_vec *calls, pid_t tid, const struct suspect *suspect)
{
	vec_foreach (call, calls)
		if (call->tid == tid && call->function == suspect->id && call->sp == suspect->slot)
			return true;
	return false;
}

/* A frame is older than its probes if the engine does not list it, and the thread has not entered
 * that function since the list was made. */
static bool check_suspect(const struct in_flight *flight, const struct sighting *sighting,
                          const engine_call_vec *calls, const struct suspect *suspect)
{
	uint64_t calls_now = count_calls(flight, sighting, suspect->id);

	for (size_t i = 0; i < sighting->stack.depth; i++) {
		if (slot_of_frame(sighting, i) != suspect->slot ||
		    id_of_frame(flight, sighting, i) != suspect->id)
			continue;
		/* The innermost frame may be past its exit probe, and Go's stacks move. */
		bool is_plain = i > 0 && !image_is_go(layout_find(sighting->stack.layout,
		                                                  sighting->stack.frames[i].pc - 1)
		                                              ->image);

		return !calls_now || (is_plain && calls_now == suspect->calls &&
		                      !is_listed(calls, sighting->tid, suspect));
	}
	return false;
}

static void check_suspects(const struct in_flight *flight, struct sighting *sighting,
                           const engine_call_vec *calls)
{
	size_t count = 0;

	vec_foreach (suspect, &sighting->suspects)
		if (check_suspect(flight, sighting, calls, suspect))
			sighting->suspects.items[count++] = *suspect;
	sighting->suspects.count = count;
}

/* A call may have ended between being listed and its thread being stopped. One that has made a
 * tail call is known only by where its return address is. */
static void match_calls(const struct in_flight *flight, struct sighting *sighting,
                        const engine_call_vec *calls)
{
	vec_foreach (call, calls) {
		bool is_there =
		        call->tid == sighting->tid && sighting->stack.depth == UNWIND_DEPTH_MAX;

		for (size_t i = 0;
		     call->tid == sighting->tid && !is_there && i < sighting->stack.depth; i++)
			is_there = slot_of_frame(sighting, i) == call->sp ||
			           id_of_frame(flight, sighting, i) == call->function;
		if (is_there)
			vec_push(&sighting->calls, call->function);
	}
}

static bool holds_call(const struct sighting *sighting, uint64_t id)
{
	vec_foreach (held, &sighting->calls)
		if (*held == id)
			return true;
	return false;
}

/* Looks at each thread that has a call of that age or a suspect, unless it was seen lately. */
static void look_around(struct in_flight *flight, uint64_t age_min_ns, uint64_t reuse_ns)
{
	engine_call_vec calls = {0};

	in_flight_tick(flight);
	learn_ids(flight);
	map_foreach (entry, &flight->sightings) {
		struct sighting *sighting = entry->value;

		vec_foreach (suspect, &sighting->suspects) {
			uint64_t calls_now = count_calls(flight, sighting, suspect->id);

			/* Most suspects soon return: look again when the function has been called
			 * anew, or the suspect has doubled its age. */
			if (calls_now != suspect->calls ||
			    clock_now_ns() - sighting->time_ns >
			            sighting->time_ns - suspect->since_ns)
				sighting->time_ns = 0;
			suspect->calls = calls_now;
		}
	}
	engine_calls_in_flight(flight->engine, &calls);
	uint64_t now_ns = clock_now_ns();

	vec_foreach (call, &calls) {
		if (call->age_ns < age_min_ns)
			continue;
		struct sighting *sighting = sighting_of(flight, call->tid);

		sighting->is_wanted = true;
		/* A stack from before this call began says nothing of it. */
		if (now_ns - sighting->time_ns > call->age_ns)
			sighting->time_ns = 0;
	}
	prune_sightings(flight, true);
	map_foreach (entry, &flight->sightings) {
		struct sighting *sighting = entry->value;

		if (sighting->time_ns && now_ns - sighting->time_ns < reuse_ns)
			continue;
		look_at(flight, sighting);
		check_suspects(flight, sighting, &calls);
		match_calls(flight, sighting, &calls);
	}
	vec_free(&calls);
}

void in_flight_detaching(struct in_flight *flight)
{
	if (!flight->is_detached)
		look_around(flight, 0, 0);
	flight->is_detached = true;
}

static void add_earlier_calls(const struct in_flight *flight, const struct map *functions,
                              bool lines)
{
	map_foreach (entry, &flight->sightings) {
		const struct sighting *sighting = entry->value;

		vec_foreach (suspect, &sighting->suspects) {
			struct report_function *function = map_get(functions, suspect->id);
			uint64_t now_ns = flight->is_detached ? sighting->time_ns : clock_now_ns();

			/* While it had no probes, it could be entered unseen. */
			if (!function || function->paused_ns ||
			    function->engine == REPORT_ENGINE_NONE)
				continue;
			report_open_calls *calls =
			        sighting->has_ended ? &function->cut_short : &function->in_flight;

			vec_push(calls,
			         (struct report_in_flight){.pid = sighting->stack.pid,
			                                   .tid = sighting->tid,
			                                   .age_ns = now_ns - suspect->since_ns,
			                                   .before_attach = true});
			vec_last(calls)->stack = stack_name(&sighting->stack, lines);
		}
	}
}

static void add_stacks(const struct in_flight *flight, uint64_t id, bool lines,
                       report_open_calls *calls)
{
	vec_foreach (call, calls) {
		const struct sighting *sighting = map_get(&flight->sightings, (uint64_t)call->tid);

		if (sighting && holds_call(sighting, id))
			call->stack = stack_name(&sighting->stack, lines);
	}
}

void in_flight_report(struct in_flight *flight, bool brief, struct report *report)
{
	struct map functions = {0};

	if (!flight->is_detached)
		look_around(flight, brief ? BRIEF_AGE_MIN_NS : AGE_MIN_NS,
		            brief ? BRIEF_REUSE_NS : 0);
	vec_foreach (function, &report_time(report)->functions) {
		map_put(&functions, function->id, function);
		add_stacks(flight, function->id, !brief, &function->in_flight);
		add_stacks(flight, function->id, !brief, &function->cut_short);
	}
	add_earlier_calls(flight, &functions, !brief);
	map_free(&functions);
}

void in_flight_report_earlier(struct in_flight *flight, struct report *report)
{
	struct map functions = {0};

	if (!flight->is_detached)
		look_around(flight, UINT64_MAX, BRIEF_REUSE_NS);
	vec_foreach (function, &report_time(report)->functions)
		map_put(&functions, function->id, function);
	add_earlier_calls(flight, &functions, false);
	map_free(&functions);
}
