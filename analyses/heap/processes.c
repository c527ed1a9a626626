/* The traced processes: their threads' entries in the tables, what becomes of their blocks when
 * they end or run another program, and their resident sets over time. */
#include "analyses/heap/private.h"
#include "base/clock.h"
#include "base/mem.h"
#include "engine/loaded.h"
#include "stats/heap/blocks.h"
#include "stats/heap/mappings.h"
#include "tracer/proc/files.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

#define FIRST_STEP_NS (50 * NS_PER_MS)

enum {
	THREADS_TOLD_APART = 1024, /* later ones share their tallies, so that churn adds none */
	POINTS_MAX = 256,
};

/* Anonymous memory only, swapped out or not. The arena and the pages of files are not the program's
 * heap. 0 if the thread is gone. */
static uint64_t resident_bytes_of(pid_t tid)
{
	char text[4096];

	proc_read(proc_path(tid, "status"), text, sizeof(text));
	return (proc_number(text, "RssAnon:") + proc_number(text, "VmSwap:")) << 10;
}

static uint64_t resident_bytes(pid_t pid)
{
	return resident_bytes_of(pid) ?: resident_bytes_of(status_live_thread(pid));
}

static uint64_t growth_of(const struct heap_process *process)
{
	return count_subtract(process->last_bytes, process->first_bytes);
}

/* ---- Their blocks. The caller holds the mutex. ---- */

static void leave_live(struct heap *heap, const struct heap_block *block, uint64_t bytes,
                       int64_t *total, uint64_t now_ns)
{
	HEAP_ADD(heap_tally_open(heap->accounts.tables, block->tally)->ended_bytes, bytes);
	HEAP_ADD(*total, -bytes);
	heap_add_age(&heap->ended_ages, block, bytes, now_ns);
}

/* Takes a space's blocks out of the tables, so that its number can be used again. They count as
 * freed, or else stay live for good. */
static void clear_space(struct heap *heap, struct heap_process *process, bool are_freed)
{
	const struct heap_accounts *accounts = &heap->accounts;
	struct heap_tables *tables = accounts->tables;
	uint64_t now_ns = heap_now_ns(heap);
	uint32_t space = process->space;
	struct heap_block block;

	if (!space)
		return;
	for (size_t place = 0, end = heap_places_end(accounts); place < end; place++) {
		uint64_t key = LOAD(tables->block_keys[place]);

		if (heap_key_space(key) != space ||
		    !heap_blocks_take_at(accounts, place, key, &block))
			continue;
		if (are_freed)
			heap_count_freed(accounts, &block);
		else
			leave_live(heap, &block,
			           heap_weight_of(block.size, accounts->sample_bytes).bytes,
			           &tables->held_bytes, now_ns);
	}
	for (uint32_t i = 0, end = heap_mappings_end(tables); i < end; i++) {
		struct heap_pages pages = heap_range_pages(LOAD(tables->mapped_ranges[i]));
		struct heap_mapping mapping = tables->mappings[i];

		if (mapping.space != space || !heap_pages_bytes(pages))
			continue;
		STORE(tables->mapped_ranges[i], 0);
		block = (struct heap_block){heap_pages_bytes(pages), mapping.tally, mapping.born};
		if (are_freed)
			heap_count_mapped(tables, mapping.tally, -1, pages);
		else
			leave_live(heap, &block, block.size, &tables->mapped_bytes, now_ns);
	}
	tables->breaks[space] = 0;
	vec_push(&heap->spare_spaces, space);
	process->space = 0;
}

static void drop_process(struct heap *heap, pid_t pid)
{
	struct heap_process *process = map_remove(&heap->processes, (uint64_t)pid);

	if (!process)
		return;
	clear_space(heap, process, false);
	heap->ended_growth_bytes += growth_of(process);
	free(process);
}

static struct heap_process *process_of(struct heap *heap, pid_t pid)
{
	struct heap_process *process = map_get(&heap->processes, (uint64_t)pid);

	if (process)
		return process;
	process = map_obtain(&heap->processes, (uint64_t)pid, sizeof(*process));
	process->first_bytes = process->last_bytes = resident_bytes(pid);
	heap->processes_seen++;
	return process;
}

/* ---- Engine callbacks ---- */

/* The most that the loader can have made resident, by relocating the objects' data. */
static uint64_t data_bytes_of(const struct layout *layout)
{
	size_t objects = 0, segments;
	const struct layout_object *object = layout ? layout_objects(layout, &objects) : NULL;
	uint64_t bytes = 0;

	for (; objects--; object++) {
		if (!object->image)
			continue;
		for (const struct segment *segment = image_segments(object->image, &segments);
		     segments--; segment++)
			bytes += segment->writable ? segment->file_size : 0;
	}
	return bytes;
}

/* A new program's first call of an allocator comes after its loading, which is no growth. */
static void discount_loading(struct heap_process *process, struct tracee *tracee)
{
	uint64_t most = process->first_bytes + data_bytes_of(tracee_layout(tracee));

	process->last_bytes = resident_bytes_of(tracee_tid(tracee));
	process->first_bytes = MIN_OF(process->last_bytes, most);
	process->is_loading = false;
}

static uint32_t space_of(struct heap *heap, struct tracee *tracee)
{
	struct heap_process *process = process_of(heap, tracee_pid(tracee));

	if (process->is_loading)
		discount_loading(process, tracee);
	if (!process->space && heap->spare_spaces.count)
		process->space = heap->spare_spaces.items[--heap->spare_spaces.count];
	else if (!process->space && heap->space_count + 1 < HEAP_SPACE_LIMIT)
		process->space = ++heap->space_count;
	return process->space;
}

/* A thread that has the block of one that has ended gets that one's entry too. */
void heap_learn_thread(struct heap *heap, struct tracee *tracee, uint64_t owner)
{
	struct arena_thread *block = tracee_block(tracee);

	if (!block)
		return;
	pthread_mutex_lock(&heap->mutex);
	uint32_t index = thread_root(block, heap->instance);
	uint32_t space = space_of(heap, tracee);

	if (!index || index > heap->thread_count)
		index = heap->thread_count + 1 < HEAP_THREAD_LIMIT ? ++heap->thread_count : 0;
	if (index && space) {
		struct heap_thread *thread = &heap->accounts.tables->threads[index];

		*thread = (struct heap_thread){
		        .owner = owner,
		        .calls = thread->calls,
		        .recorded = thread->recorded,
		        .random = map_hash(&owner, sizeof(owner), clock_now_ns()),
		        .space = space,
		        .tally_tid =
		                heap->threads_seen++ < THREADS_TOLD_APART ? tracee_tid(tracee) : 0};
		thread->distance = heap_next_distance(&thread->random, heap->accounts.sample_bytes);
	}
	thread_set_root(block, heap->instance, index && space ? index : HEAP_THREAD_LIMIT);
	pthread_mutex_unlock(&heap->mutex);
}

void heap_on_life(void *context, struct tracee *tracee, enum life_event event, long detail)
{
	struct heap *heap = context;
	pid_t pid = tracee_pid(tracee);
	struct heap_process *process;

	(void)detail;
	pthread_mutex_lock(&heap->mutex);
	if (event == LIFE_THREAD_STARTED && tracee_tid(tracee) == pid) {
		drop_process(heap, pid); /* an earlier one with that pid, whose end was not seen */
		drop_process(heap, heap->last_ended);
		heap->last_ended = 0;
		process_of(heap, pid);
	} else if (event == LIFE_ATTACHED) {
		process_of(heap, pid);
	} else if (event == LIFE_EXECUTED) {
		process = process_of(heap, pid);
		clear_space(heap, process, true);
		process->is_loading = true;
		process->first_bytes = process->last_bytes = resident_bytes(pid);
	} else if (event == LIFE_PROCESS_ENDING) {
		process = process_of(heap, pid);
		process->last_bytes = resident_bytes_of(tracee_tid(tracee)) ?: process->last_bytes;
		process->has_ended = true;
		/* The last one stays, so that the growth over time ends at what it left. */
		if (heap->processes.count > 1)
			drop_process(heap, pid);
		else
			heap->last_ended = pid;
	}
	pthread_mutex_unlock(&heap->mutex);
}

/* ---- Resident sets ---- */

void heap_note_processes(struct heap *heap)
{
	struct loaded loaded = loaded_read(heap->engine);

	pthread_mutex_lock(&heap->mutex);
	vec_foreach (each, &loaded.processes) {
		uint64_t bytes = each->traced ? resident_bytes(each->pid) : 0;
		struct heap_process *process = bytes ? process_of(heap, each->pid) : NULL;

		if (process && !process->has_ended)
			process->first_bytes = process->last_bytes = bytes;
	}
	pthread_mutex_unlock(&heap->mutex);
	loaded_free(&loaded);
}

/* A target may be waiting for the mutex, so it is held for one process at a time. */
void heap_read_resident(struct heap *heap)
{
	pid_vec pids = {0};

	pthread_mutex_lock(&heap->mutex);
	map_foreach (entry, &heap->processes)
		vec_push(&pids, (pid_t)entry->key);
	pthread_mutex_unlock(&heap->mutex);
	vec_foreach (pid, &pids) {
		pthread_mutex_lock(&heap->mutex);
		struct heap_process *process = map_get(&heap->processes, (uint64_t)*pid);

		if (process && !process->has_ended)
			process->last_bytes = resident_bytes(*pid) ?: process->last_bytes;
		pthread_mutex_unlock(&heap->mutex);
	}
	vec_free(&pids);
}

/* The caller holds the mutex. */
static struct report_heap_point point_now(const struct heap *heap)
{
	int64_t held_bytes = LOAD(heap->accounts.tables->held_bytes);
	int64_t mapped_bytes = LOAD(heap->accounts.tables->mapped_bytes);
	struct report_heap_point point = {heap_now_ns(heap) - heap->armed_ns,
	                                  (uint64_t)MAX_OF(held_bytes, 0),
	                                  (uint64_t)MAX_OF(mapped_bytes, 0), 0};

	map_foreach (entry, &heap->processes)
		point.resident_growth_bytes += growth_of(entry->value);
	return point;
}

/* When the list is full, every other point goes and the step doubles. */
bool heap_growth_is_due(struct heap_growth *growth, uint64_t now_ns)
{
	heap_points *points = &growth->points;

	if (!points->count) {
		vec_push(points, (struct report_heap_point){0});
		growth->step_ns = FIRST_STEP_NS;
	}
	if (now_ns < vec_last(points)->at_ns + growth->step_ns)
		return false;
	if (points->count == POINTS_MAX) {
		points->count /= 2;
		for (size_t i = 0; i < points->count; i++)
			points->items[i] = points->items[2 * i];
		growth->step_ns = vec_last(points)->at_ns / points->count;
	}
	return true;
}

void heap_growth_copy(const struct heap_growth *growth, heap_points *out)
{
	if (!growth->points.count)
		vec_push(out, (struct report_heap_point){0});
	vec_foreach (point, &growth->points)
		vec_push(out, *point);
}

void heap_track_growth(struct heap *heap)
{
	if (!heap_growth_is_due(&heap->growth, heap_now_ns(heap) - heap->armed_ns))
		return;
	heap_read_resident(heap);
	pthread_mutex_lock(&heap->mutex);
	vec_push(&heap->growth.points, point_now(heap));
	pthread_mutex_unlock(&heap->mutex);
}

void heap_report_growth(struct heap *heap, struct report_heap *figures)
{
	heap_growth_copy(&heap->growth, &figures->growth);
	pthread_mutex_lock(&heap->mutex);
	vec_push(&figures->growth, point_now(heap));
	figures->resident_growth_bytes =
	        heap->ended_growth_bytes + vec_last(&figures->growth)->resident_growth_bytes;
	map_foreach (entry, &heap->processes)
		figures->resident_bytes += ((struct heap_process *)entry->value)->last_bytes;
	pthread_mutex_unlock(&heap->mutex);
}

void heap_free_processes(struct heap *heap)
{
	map_free_with_values(&heap->processes);
	vec_free(&heap->spare_spaces);
	heap_free_ages(&heap->ended_ages);
	vec_free(&heap->growth.points);
}
