/* Reading the threads' figures out of the arena.
 *
 * The daemon keeps a copy of what it last read from each thread, and adds only what was gained to
 * the rows. So a row never shrinks, and a target that overwrites the arena cannot take away what
 * was already read. */
#include <string.h>

#include "analyses/timing/private.h"
#include "analyses/timing/salvage.h"
#include "base/macros.h"
#include "base/mem.h"

enum {
	TICK_FRACTION_BITS = 32, /* of an ns_per_tick */
	ENDED_THREADS_KEPT = 64, /* whose own figures can still be reported */
	BUCKET_ROW_SIZE = BUCKETS_PER_ROW * sizeof(uint64_t),
};

#define READ(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)

static void read_histogram(const struct arena *arena, struct arena_thread *block,
                           struct arena_figures *source, struct histogram *out)
{
	for (unsigned row = 0; row < BUCKET_ROWS; row++) {
		uint64_t *counts = arena_follow(arena, READ(source->rows[row]));

		for (unsigned i = 0; counts && i < BUCKETS_PER_ROW; i++)
			histogram_add_bucket(out, row * BUCKETS_PER_ROW + i, READ(counts[i]));
	}
	uint32_t uncounted = READ(block->uncounted);

	for (unsigned row = 0; uncounted && row < BUCKET_ROWS; row++) {
		uint32_t start = READ(source->rows[row]);

		if (start && uncounted - start < BUCKET_ROW_SIZE)
			histogram_add_bucket(
			        out, row * BUCKETS_PER_ROW + (uncounted - start) / sizeof(uint64_t),
			        1);
	}
}

/* A coroutine's call can return on a thread that has made none. */
static bool is_used(struct arena_figures *source)
{
	return READ(source->calls) || READ(source->inverted_min_ns);
}

/* A return that takes no time changes a bucket and nothing else. */
static bool may_have_changed(struct arena_figures *source, const struct timing_figures *copy)
{
	return READ(source->calls) != copy->calls || copy->histogram.count != copy->calls ||
	       READ(source->total_ns) != copy->total_ns || READ(source->self_ns) != copy->self_ns ||
	       READ(source->max_ns) != copy->max_ns || READ(source->outer_ns) != copy->outer_ns ||
	       READ(source->inverted_min_ns) != copy->inverted_min_ns;
}

/* Adds to *sum what a word has gained since *copy was made. True if it has gained anything. */
static bool take_sum(uint64_t now, uint64_t *copy, uint64_t *sum)
{
	if (now <= *copy)
		return false;
	*sum = count_add(*sum, now - *copy);
	*copy = now;
	return true;
}

static bool take_largest(uint64_t now, uint64_t *copy, uint64_t *largest)
{
	if (now <= *copy)
		return false;
	*largest = MAX_OF(*largest, now);
	*copy = now;
	return true;
}

/* True if any has grown. */
static bool take_words(struct arena_figures *source, struct timing_figures *copy,
                       struct timing_figures *sum)
{
	bool changed = take_sum(READ(source->self_ns), &copy->self_ns, &sum->self_ns);
	changed |= take_sum(READ(source->total_ns), &copy->total_ns, &sum->total_ns);
	changed |= take_sum(READ(source->outer_ns), &copy->outer_ns, &sum->outer_ns);
	changed |= take_largest(READ(source->max_ns), &copy->max_ns, &sum->max_ns);
	changed |= take_largest(READ(source->inverted_min_ns), &copy->inverted_min_ns,
	                        &sum->inverted_min_ns);
	changed |= take_sum(READ(source->calls), &copy->calls, &sum->calls);
	return changed;
}

uint64_t timing_ns_per_tick(const struct timing *timing)
{
	return engine_ticks_to_ns(timing->engine, UINT64_C(1) << TICK_FRACTION_BITS);
}

/* A function's possible error is a percentage of the overhead that was subtracted from its calls,
 * plus all the time that the daemon marked as in doubt. */
static void take_error(uint64_t ns_per_tick, struct arena_thread *block,
                       struct arena_figures *source, struct timing_figures *copy,
                       struct timing_figures *sum)
{
	uint64_t removed = 0, doubt = 0;

	take_sum(READ(source->removed_ticks), &copy->removed_ticks, &removed);
	take_sum(READ(source->doubt_ticks), &copy->doubt_ticks, &doubt);
	unsigned __int128 part =
	        (unsigned __int128)removed * READ(block->costs.doubt_percent) / 100;
	unsigned __int128 ticks = count_add((uint64_t)MIN_OF(part, INT64_MAX), doubt);
	uint64_t error_ns = (uint64_t)(ticks * ns_per_tick >> TICK_FRACTION_BITS);

	copy->error_ns = count_add(copy->error_ns, error_ns);
	sum->error_ns = count_add(sum->error_ns, error_ns);
}

/* The buckets are read before the calls, so that no return is seen without its call. */
static void take_figures(struct timing *timing, struct timing_row *row, struct arena_thread *block,
                         struct arena_figures *source, struct timing_figures *copy, uint64_t at_ns)
{
	struct timing_figures *sum = &row->figures;
	struct histogram gained = {0};

	read_histogram(engine_arena(timing->engine), block, source, &gained);
	histogram_subtract(&gained, &copy->histogram);
	histogram_merge(&copy->histogram, &gained);
	histogram_merge(&sum->histogram, &gained);
	heatmap_add(&row->heatmap, at_ns, &gained);
	take_error(timing_ns_per_tick(timing), block, source, copy, sum);
	if (take_words(source, copy, sum) || gained.count)
		row->version = timing->version;
	histogram_free(&gained);
}

void timing_add_figures(const struct arena *arena, uint64_t ns_per_tick, struct arena_thread *block,
                        struct arena_figures *source, struct timing_figures *sum)
{
	read_histogram(arena, block, source, &sum->histogram);
	take_words(source, &(struct timing_figures){0}, sum);
	take_error(ns_per_tick, block, source, &(struct timing_figures){0}, sum);
}

static void read_function(struct timing *timing, struct timing_thread *thread,
                          struct timing_row *row, struct arena_figures *source, uint64_t at_ns)
{
	struct timing_figures *copy = map_get(&thread->figures, row->id);

	if (!copy) {
		if (!is_used(source))
			return; /* left by an earlier owner of the block */
		copy = mem_zalloc(sizeof(*copy));
		map_put(&thread->figures, row->id, copy);
	}
	if (may_have_changed(source, copy))
		take_figures(timing, row, thread->block, source, copy, at_ns);
}

/* The middle of the time since the threads were last read, from the start of the run. */
static uint64_t heatmap_time_ns(const struct timing *timing)
{
	return count_subtract(timing->read_ns / 2 + timing_now_ns(timing) / 2, timing->start_ns);
}

static void read_thread(struct timing *timing, struct timing_thread *thread, bool clear)
{
	const struct arena *arena = engine_arena(timing->engine);
	struct arena_thread *block = thread->block;
	uint64_t at_ns = heatmap_time_ns(timing);
	uint32_t *leaves = lane_leaves(arena, block, timing->lane);

	if (!leaves)
		return;
	pthread_mutex_lock(&timing->lock);
	for (size_t leaf = 0; leaf <= timing->rows.count / FUNCTIONS_PER_LEAF; leaf++) {
		uint32_t *offsets = arena_follow(arena, READ(leaves[leaf]));

		for (size_t i = 0; offsets && i < FUNCTIONS_PER_LEAF; i++) {
			struct arena_figures *source = arena_follow(arena, READ(offsets[i]));
			struct timing_row *row =
			        source ? timing_row(timing, leaf * FUNCTIONS_PER_LEAF + i) : NULL;

			if (row)
				read_function(timing, thread, row, source, at_ns);
		}
	}
	pthread_mutex_unlock(&timing->lock);
	if (clear)
		timing_fold_block(arena, block, timing->lane);
}

/* Once the run has ended, the blocks may go on to serve the threads of other traces. */
void timing_read_threads(struct timing *timing)
{
	if (timing->stop_ns)
		return;
	map_foreach (entry, &timing->threads)
		read_thread(timing, entry->value, false);
	timing->read_ns = timing_now_ns(timing);
}

uint64_t timing_calls_in_block(const struct timing *timing, struct arena_thread *block, uint32_t id)
{
	const struct arena *arena = engine_arena(timing->engine);
	const uint32_t *leaves = block ? lane_leaves(arena, block, timing->lane) : NULL;
	const uint32_t *leaf = leaves ? arena_follow(arena, leaves[id / FUNCTIONS_PER_LEAF]) : NULL;
	const struct arena_figures *figures =
	        leaf ? arena_follow(arena, leaf[id % FUNCTIONS_PER_LEAF]) : NULL;

	return figures ? figures->calls : 0;
}

void timing_calls_in_flight(struct timing *timing, engine_call_vec *out)
{
	engine_call_vec all = {0};

	engine_calls_in_flight(timing->engine, &all);
	vec_foreach (call, &all) {
		if (lane_of_function(call->function) != timing->lane)
			continue;
		call->function -= timing->lane;
		vec_push(out, *call);
	}
	vec_free(&all);
}

static void free_thread(struct timing_thread *thread)
{
	map_foreach (entry, &thread->figures) {
		struct timing_figures *copy = entry->value;

		histogram_free(&copy->histogram);
		free(copy);
	}
	map_free(&thread->figures);
	free(thread);
}

static void end_thread(struct timing *timing, struct timing_thread *thread)
{
	read_thread(timing, thread, true);
	map_remove(&timing->threads, (uintptr_t)thread->block);
	thread->block = NULL;
	if (!thread->figures.count) {
		free_thread(thread);
		return;
	}
	if (timing->ended_threads.count == ENDED_THREADS_KEPT) {
		struct timing_thread **items = timing->ended_threads.items;

		free_thread(items[0]);
		memmove(items, items + 1, --timing->ended_threads.count * sizeof(items[0]));
	}
	vec_push(&timing->ended_threads, thread);
}

void timing_visit_block(struct timing *timing, const struct engine_block *block)
{
	struct timing_thread *thread = map_get(&timing->threads, (uintptr_t)block->block);

	if (!thread) {
		thread = mem_zalloc(sizeof(*thread));
		thread->block = block->block;
		map_put(&timing->threads, (uintptr_t)block->block, thread);
	}
	thread->pid = block->pid;
	thread->tid = block->tid;
	if (block->ended)
		end_thread(timing, thread);
}

void timing_free_threads(struct timing *timing)
{
	map_foreach (entry, &timing->threads)
		free_thread(entry->value);
	map_free(&timing->threads);
	vec_foreach (thread, &timing->ended_threads)
		free_thread(*thread);
	vec_free(&timing->ended_threads);
}
