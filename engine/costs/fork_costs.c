/* What sonde's pages in a process add to each fork, which copies their page tables, and to the
 * child's end, which takes them down again.
 *
 * The cost of a page is measured at the end: it is the processor time from a child's last stop to
 * its death, shared among its resident pages. The copy is taken to cost the same. */
#include <string.h>

#include "base/mem.h"
#include "engine/costs/costs.h"
#include "stats/histogram.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/files.h"

enum {
	ENDS_PER_MEASUREMENT = 8,
	MEASUREMENTS_KEPT = 8,
};

static uint64_t resident_pages(pid_t pid)
{
	char sizes[256];

	proc_read(proc_path(pid, "statm"), sizes, sizeof(sizes));
	return strtoull(sizes + strcspn(sizes, " "), NULL, 10);
}

/* A parent and its forked children have the same journal, so the count is kept until the number of
 * records changes. */
static uint64_t patched_pages(struct fork_costs *costs, const struct journal *journal)
{
	struct map pages = {0};

	if (costs->records_counted == journal->records.count)
		return costs->patched_pages;
	vec_foreach (record, &journal->records)
		if (record->kind == RECORD_PATCH)
			map_put(&pages, record->addr / page_size(), record);
	costs->records_counted = journal->records.count;
	costs->patched_pages = pages.count;
	map_free(&pages);
	return costs->patched_pages;
}

uint64_t fork_costs_ns(const struct tracee *tracee)
{
	struct fork_costs *costs = &engine_of(tracee)->costs.forks;
	const struct patch_set *patch_set = patch_set_of(tracee);
	uint64_t bytes = patch_set->agent_mapping.tables_written +
	                 patch_set->journal.records.count * sizeof(struct journal_record);

	if (!costs->measurements || tracee->process->borrows_space)
		return 0;
	vec_foreach (pool, &patch_set->pools)
		bytes += pool->used;
	uint64_t pages = bytes / page_size() + patched_pages(costs, &patch_set->journal);

	return (uint64_t)(costs->page_ns * (double)pages);
}

void fork_costs_on_exit(struct tracee *tracee)
{
	struct fork_costs *costs = &engine_of(tracee)->costs.forks;

	if (tracee->process->borrows_space || costs->ends++ % ENDS_PER_MEASUREMENT)
		return;
	tracee->costs.last_pages = resident_pages(tracee->tid);
	tracee->costs.last_run_ns = activity_run_ns(tracee->tid, tracee->tid);
}

void fork_costs_on_end(struct tracee *tracee)
{
	struct fork_costs *costs = &engine_of(tracee)->costs.forks;
	const struct thread_costs *own = &tracee->costs;

	if (!own->last_pages)
		return;
	uint64_t ns = count_subtract(activity_run_ns(tracee->tid, tracee->tid), own->last_run_ns);

	costs->measurements = MIN_OF(costs->measurements + 1, MEASUREMENTS_KEPT);
	costs->page_ns +=
	        ((double)ns / (double)own->last_pages - costs->page_ns) / costs->measurements;
}
