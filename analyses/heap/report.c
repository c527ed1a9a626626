/* All of a heap report but its sites: what was lost, and what the probes cannot see. */
#include <math.h>
#include <string.h>

#include "analyses/heap/private.h"
#include "base/text.h"
#include "symbols/lookup/pattern.h"

enum {
	BLOCK_OVERHEAD_BYTES = 16,     /* about what an allocator adds to each */
	PROCESS_NOISE_BYTES = 1 << 20, /* that stacks and variables may add to a resident set */
	START_NOISE_BYTES = 4 << 20,   /* and an allocator's own tables, in a new program */
	UNSEEN_BYTES_LEAST = 3 << 20,

	/* The unit is the cost of one timed call, which the engine has measured on this machine. */
	RECORDING_COST = 6,
};

uint64_t heap_cost_ns(const struct heap *heap)
{
	const struct heap_thread *threads = heap->accounts.tables->threads;
	uint64_t units = 0;

	for (uint32_t i = 1; i < HEAP_THREAD_LIMIT && LOAD(threads[i].owner); i++)
		units += LOAD(threads[i].calls) + RECORDING_COST * LOAD(threads[i].recorded);
	return units * engine_call_cost_ns(heap->engine);
}

void heap_report_losses(const struct heap_tables *tables, struct report *report)
{
	static const char *const reasons[HEAP_LOSS_KINDS] = {
	        [HEAP_LOST_BLOCKS] = "blocks with no room to count as live; give a larger --sample",
	        [HEAP_LOST_MAPPINGS] = "mappings with no room to count as live",
	        [HEAP_LOST_THREADS] = "allocator calls by threads past the limit",
	        [HEAP_LOST_RESULTS] = "allocator calls that ended in code that could not be probed",
	};

	for (unsigned i = 0; i < HEAP_LOSS_KINDS; i++) {
		uint64_t count = LOAD(tables->lost[i]);

		vec_foreach (loss, &report->losses)
			if (strcmp(loss->reason, reasons[i]) == 0)
				count = count_subtract(count, loss->count);
		report_add_loss(report, reasons[i], count);
	}
	if (tables->stacks.is_full || shared_table_end(tables->tallies) == HEAP_TALLY_LIMIT)
		report_add_string(
		        &report->warnings,
		        "there were too many different stacks, so later ones are cut short "
		        "or unknown; the totals hold. Give a larger --sample");
}

/* Sets the growth of the resident set against what was seen, giving that the benefit of any doubt.
 * The caller holds the mutex. */
static void explain_resident(const struct heap *heap, struct report *report)
{
	const struct report_heap *figures = report_heap(report);
	double growth = (double)figures->resident_growth_bytes;
	double seen = (double)figures->total.live_bytes + (double)figures->live_mapped_bytes;
	double doubt = BLOCK_OVERHEAD_BYTES * (double)figures->total.live_allocations +
	               3 * sqrt(heap_variance(figures, &figures->total)) +
	               4 * (double)figures->sample_bytes + UNSEEN_BYTES_LEAST +
	               (heap->sees_start ? START_NOISE_BYTES : 0) +
	               PROCESS_NOISE_BYTES * (double)heap->processes_seen;
	double freed = (double)count_subtract(figures->total.peak_bytes, figures->total.live_bytes);

	doubt = MAX_OF(doubt, growth / 4);
	if (growth - seen <= doubt)
		return;
	if (growth - seen - freed <= doubt)
		report_add_string(
		        &report->notes,
		        "The resident set grew by %s more than is live. The allocator may "
		        "be keeping memory that was freed after the peak.",
		        text_bytes((uint64_t)(growth - seen)).text);
	else
		report_add_string(&report->warnings,
		                  "the resident set grew by %s more than sonde saw allocated, so a "
		                  "leak cannot be ruled out: look for a garbage-collected heap, "
		                  "fragmentation, or an allocator to name with --alloc and --free",
		                  text_bytes((uint64_t)(growth - seen)).text);
}

static void add_remarks(struct heap *heap, struct report *report)
{
	pthread_mutex_lock(&heap->mutex);
	vec_foreach (function, &heap->pool_functions)
		if (!function->matched)
			report_add_string(&report->warnings, "no function matched '%s'",
			                  pattern_text(function->pattern));
	vec_foreach (warning, &heap->missed)
		report_add_string(&report->warnings, "%s", *warning);
	if (heap->collector)
		report_add_string(
		        &report->warnings,
		        "the objects in %s's garbage-collected heap are not seen, so this "
		        "report cannot rule out a leak there",
		        heap->collector);
	else if (!heap->probed.entries.count)
		report_add_string(&report->warnings,
		                  "the program has no allocator that sonde knows by name, so this "
		                  "report cannot rule out a leak; install its debug symbols, or "
		                  "name the functions with --alloc and --free");
	if (heap->has_traps)
		report_add_string(&report->notes,
		                  "Some allocator functions were probed with traps, "
		                  "which cost tens of microseconds a call.");
	explain_resident(heap, report);
	pthread_mutex_unlock(&heap->mutex);
}

void heap_report(struct heap *heap, bool brief, heap_stack_namer *name, void *context,
                 struct report *report)
{
	if (!heap->stop_ns)
		heap_read_resident(heap);
	heap_report_growth(heap, report_heap(report));
	heap_report_sites(heap, brief, name, context, report_heap(report));
	heap_report_losses(heap->accounts.tables, report);
	add_remarks(heap, report);
}
