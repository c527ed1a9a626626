/* Keeping the timing analysis's counts when its daemon is killed. They are always in the arena:
 * in the blocks of the threads, and in one more block for the threads that ended. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/arena.h"
#include "report/kinds/time.h"

struct report;
struct report_function;
struct salvage;
struct timing;
struct timing_figures;

/* The notes of a checkpoint. */
struct timing_notes {
	size_t rows; /* how many the trace has had */
	uint64_t ns_per_tick;
	uint32_t lane;
	uint64_t lost_before[LOSS_KINDS];
};

/* ---- In the daemon ---- */

uint64_t timing_ns_per_tick(const struct timing *timing); /* with 32 bits of fraction */

/* Like timing_report, but it leaves out whatever needs a look at the target. */
struct timing_notes timing_save(struct timing *timing, struct report *report);
bool timing_has_rows_beyond(const struct timing *timing, size_t count);

/* All the instances share one. False if there is no room for it. */
bool timing_make_ended_block(const struct arena *arena);

/* Zeroes the figures that an earlier instance has left in the lane's slot of each block. */
void timing_clear_lane(const struct arena *arena, uint32_t lane);

/* Moves the figures of an ended thread to the block for all such threads, which leaves its own
 * block empty for the next. */
void timing_fold_block(const struct arena *arena, struct arena_thread *block, uint32_t lane);

/* ---- In the guardian ---- */

/* The service's `salvage`. */
bool timing_salvage(const struct salvage *from, struct report *report);

/* Adds one thread's figures of one function to a sum. */
void timing_add_figures(const struct arena *arena, uint64_t ns_per_tick, struct arena_thread *block,
                        struct arena_figures *source, struct timing_figures *sum);

/* Counts the events that the agent could not record, beyond those of each kind in `before`. */
void timing_add_losses(const struct arena *arena, const uint64_t *before, struct report *report);

/* Sets a function's counts, times and histogram. */
void timing_describe_figures(const struct timing_figures *figures,
                             struct report_function *function);
