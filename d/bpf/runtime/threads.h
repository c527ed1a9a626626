/* The table of threads, which holds their self-> variables. It takes no lock and allocates nothing,
 * so it can be used anywhere. The kernel's own storage for tasks cannot: before Linux 6.4, making
 * it may wake kswapd, and so wait for a scheduler's lock that the processor holds already.
 *
 * A task gets a row when it first needs one, and keeps it until the kernel frees the task. Only the
 * task itself looks for its row. It is the first free one from the home that its address gives. */
#pragma once
#include "d/bpf/runtime/routine.h"

/* The steps of the loops only read this, so every verifier gets them right. */
struct thread_search {
	uint64_t task, home;
};

INLINE struct thread_search search_for(uint64_t task)
{
	uint64_t hash = task * UINT64_C(0x9e3779b97f4a7c15);

	hash = (hash ^ hash >> 32) * UINT64_C(0xbf58476d1ce4e5b9) >> 32;
	return (struct thread_search){task, layout.threads.at + (hash * layout.threads.homes >>
	                                                         32) * layout.threads.row_size};
}

INLINE uint64_t row_after(const struct thread_search *search, uint64_t distance)
{
	return search->home + distance * layout.threads.row_size;
}

INLINE struct kernel_thread *thread_at(uint64_t row)
{
	return aligned_at(row);
}

static long is_own_row(uint32_t distance, struct thread_search *search)
{
	return (long)masked(SHARED(thread_at(row_after(search, distance))->task) == search->task,
	                    1);
}

/* The home is marked first, so that a firing which interrupts this one finds the row. */
static long take_row(uint32_t distance, struct thread_search *search)
{
	uint64_t *owner = &thread_at(row_after(search, distance))->task;

	if (!SHARED(*owner)) {
		__sync_fetch_and_or(&thread_at(search->home)->distances, UINT64_C(1) << distance);
		__sync_val_compare_and_swap(owner, 0, search->task);
	}
	return (long)masked(SHARED(*owner) == search->task, 1);
}

static long free_row(uint32_t distance, struct thread_search *search)
{
	uint64_t row = row_after(search, distance), kept = offsetof(struct kernel_thread, run_time);

	if (SHARED(thread_at(row)->task) == search->task) {
		zero(row + kept, layout.threads.row_size - kept);
		SHARED(thread_at(row)->task) = 0;
	}
	return 0;
}

/* The row at which the steps have stopped, or 0 if it is not the task's. */
INLINE uint64_t seek_row(struct thread_search *search, uint64_t rows, void *step)
{
	uint64_t row = row_after(search, (uint64_t)bpf_loop(rows, step, search, 0) - 1);

	return SHARED(thread_at(row)->task) == search->task ? row : 0;
}

/* The current task's row, or 0. */
ROUTINE find_row(void)
{
	struct thread_search search = search_for(bpf_get_current_task());
	const struct kernel_thread *home = thread_at(search.home);

	if (!layout.threads.homes)
		return 0;
	if (SHARED(home->task) == search.task)
		return search.home;
	uint64_t distances = SHARED(home->distances);

	return distances > 1 ? seek_row(&search, bit_length(distances), is_own_row) : 0;
}

/* Begins a firing. A task with no row reads the worker's blank variables. */
ROUTINE find_self(uint64_t worker)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t row = find_row();

	w->regions[VM_REGION_SELF].at = row ? row + sizeof(struct kernel_thread) : w->blank_self;
	return 0;
}

/* Where to write the variables. If the table is full, that is a place which is never read. */
ROUTINE make_self(uint64_t worker)
{
	struct kernel_worker *w = worker_at(worker);

	if (!layout.threads.homes || w->regions[VM_REGION_SELF].at != w->blank_self)
		return w->regions[VM_REGION_SELF].at;
	struct thread_search search = search_for(bpf_get_current_task());
	uint64_t row = find_row() ?: seek_row(&search, KERNEL_THREAD_REACH, take_row);

	if (row)
		return w->regions[VM_REGION_SELF].at = row + sizeof(struct kernel_thread);
	w->common.drops[VM_DROP_VARIABLE]++;
	zero(w->spare_self, layout.program.self_size);
	return w->spare_self;
}

/* The task has run for the last time, and no other can have its address yet. */
static long on_task_freed(void *context, struct kernel_event *event)
{
	struct thread_search search = search_for(event->arguments[0]);

	bpf_loop(bit_length(SHARED(thread_at(search.home)->distances)), free_row, &search, 0);
	return 0;
}
