#include "analyses/timing/salvage.h"

#include <string.h>

#include "analyses/timing/private.h"
#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/service.h"
#include "report/kinds/time.h"

typedef void figures_visitor(void *context, struct arena_thread *block, uint32_t id,
                             struct arena_figures *figures);

static void visit_block(const struct arena *arena, struct arena_thread *block, uint32_t lane,
                        figures_visitor *visit, void *context)
{
	const uint32_t *leaves = lane_leaves(arena, block, lane);

	for (uint32_t leaf = 0; leaves && leaf < FUNCTION_LEAVES; leaf++) {
		const uint32_t *offsets = arena_follow(arena, leaves[leaf]);

		for (uint32_t i = 0; offsets && i < FUNCTIONS_PER_LEAF; i++) {
			struct arena_figures *figures = arena_follow(arena, offsets[i]);

			if (figures && (leaf || i))
				visit(context, block, leaf * FUNCTIONS_PER_LEAF + i, figures);
		}
	}
}

/* Each block links to one that lies before it, so even a damaged chain ends. */
static void visit_lane(const struct arena *arena, uint32_t lane, figures_visitor *visit,
                       void *context)
{
	uint32_t offset = arena->header->newest_block;

	for (struct arena_thread *block; (block = arena_follow(arena, offset));) {
		uint32_t earlier = __atomic_load_n(&block->earlier_block, __ATOMIC_RELAXED);

		visit_block(arena, block, lane, visit, context);
		offset = earlier < offset ? earlier : 0;
	}
	visit_block(arena, arena_at(arena, arena->header->ended_block), lane, visit, context);
}

static void clear_figures(void *arena, struct arena_thread *block, uint32_t id,
                          struct arena_figures *figures)
{
	(void)block, (void)id;
	for (unsigned row = 0; row < BUCKET_ROWS; row++) {
		uint64_t *counts = arena_follow(arena, figures->rows[row]);

		if (counts)
			memset(counts, 0, BUCKETS_PER_ROW * sizeof(*counts));
	}
	memset(figures, 0, offsetof(struct arena_figures, rows));
}

void timing_clear_lane(const struct arena *arena, uint32_t lane)
{
	if (lane)
		visit_lane(arena, lane, clear_figures, (void *)arena);
}

/* ---- Adding an ended thread's figures to the shared block ---- */

bool timing_make_ended_block(const struct arena *arena)
{
	if (!arena->header->ended_block)
		arena->header->ended_block = arena_allocate(arena, sizeof(struct arena_thread));
	return arena->header->ended_block;
}

static void fold_buckets(const struct arena *arena, struct arena_figures *into,
                         struct arena_figures *source)
{
	for (unsigned row = 0; row < BUCKET_ROWS; row++) {
		uint64_t *counts = arena_follow(arena, source->rows[row]),
		         *sums = arena_follow(arena, into->rows[row]);

		if (counts && !sums) {
			into->rows[row] = source->rows[row];
			source->rows[row] = 0;
		}
		for (unsigned i = 0; counts && sums && i < BUCKETS_PER_ROW; i++) {
			sums[i] += counts[i];
			counts[i] = 0;
		}
	}
}

static void fold_figures(const struct arena *arena, struct arena_figures *into,
                         struct arena_figures *source)
{
	fold_buckets(arena, into, source);
	into->calls += source->calls;
	into->total_ns += source->total_ns;
	into->self_ns += source->self_ns;
	into->outer_ns += source->outer_ns;
	into->removed_ticks += source->removed_ticks;
	into->doubt_ticks += source->doubt_ticks;
	into->max_ns = MAX_OF(into->max_ns, source->max_ns);
	into->inverted_min_ns = MAX_OF(into->inverted_min_ns, source->inverted_min_ns);
	memset(source, 0, offsetof(struct arena_figures, rows));
}

/* If *to leads to nothing yet, it takes over the memory that *from leads to. So nothing is ever
 * allocated, and a full arena does no harm. False if both have memory, which must then be added. */
static bool hand_over(const struct arena *arena, uint32_t *to, uint32_t *from)
{
	if (!arena_follow(arena, *from))
		return true;
	if (arena_follow(arena, *to))
		return false;
	*to = *from;
	*from = 0;
	return true;
}

static void fold_leaf(const struct arena *arena, uint32_t *into, uint32_t *offsets)
{
	for (size_t i = 0; i < FUNCTIONS_PER_LEAF; i++) {
		if (!offsets[i] || hand_over(arena, &into[i], &offsets[i]))
			continue;
		struct arena_figures *source = arena_at(arena, offsets[i]);

		if (source->calls || source->inverted_min_ns)
			fold_figures(arena, arena_at(arena, into[i]), source);
	}
}

void timing_fold_block(const struct arena *arena, struct arena_thread *block, uint32_t lane)
{
	struct arena_header *header = arena->header;
	struct arena_thread *ended = arena_at(arena, header->ended_block);
	uint64_t *bucket = lane ? NULL : arena_follow(arena, block->uncounted);

	__atomic_store_n(&header->is_folding, true, __ATOMIC_SEQ_CST);
	ended->costs.doubt_percent = MAX_OF(ended->costs.doubt_percent, block->costs.doubt_percent);
	if (bucket) {
		block->uncounted = 0;
		++*bucket;
	}
	if (lane)
		hand_over(arena, &ended->lanes[lane_slot(lane)], &block->lanes[lane_slot(lane)]);
	uint32_t *into = lane_leaves(arena, ended, lane), *from = lane_leaves(arena, block, lane);

	for (size_t leaf = 0; into && from && leaf < FUNCTION_LEAVES; leaf++)
		if (from[leaf] && !hand_over(arena, &into[leaf], &from[leaf]))
			fold_leaf(arena, arena_at(arena, into[leaf]), arena_at(arena, from[leaf]));
	__atomic_store_n(&header->is_folding, false, __ATOMIC_SEQ_CST);
}

/* ---- Salvaging ---- */

struct adding {
	const struct arena *arena;
	uint64_t ns_per_tick;
	struct map *sums;
};

static void add_to_sum(void *context, struct arena_thread *block, uint32_t id,
                       struct arena_figures *figures)
{
	const struct adding *adding = context;

	timing_add_figures(adding->arena, adding->ns_per_tick, block, figures,
	                   map_obtain(adding->sums, id, sizeof(struct timing_figures)));
}

/* A checkpoint can fall between the making of a row and the planting of its probes. */
static void mark_as_planted(struct report_function *function)
{
	function->engine = REPORT_ENGINE_MIXED;
	free(function->reason);
	function->reason = mem_strdup("the daemon died before it saved whether these were jumps");
}

bool timing_salvage(const struct salvage *from, struct report *report)
{
	bool is_exact = !from->arena->header->is_folding;
	struct map sums = {0};
	const struct timing_notes *notes = (const void *)from->notes->data;

	visit_lane(from->arena, notes->lane, add_to_sum,
	           &(struct adding){from->arena, notes->ns_per_tick, &sums});
	timing_add_losses(from->arena, notes->lost_before, report);
	vec_foreach (function, &report_time(report)->functions) {
		const struct timing_figures *sum = map_get(&sums, function->id);

		/* If there are fewer calls than were saved, the target has overwritten them. */
		if ((sum ? sum->calls : 0) < function->calls)
			is_exact = false;
		else if (sum && !from->arena->header->is_folding)
			timing_describe_figures(sum, function);
		if (sum && sum->calls && function->engine == REPORT_ENGINE_NONE)
			mark_as_planted(function);
	}
	map_foreach (entry, &sums) {
		struct timing_figures *sum = entry->value;

		if (entry->key > notes->rows && sum->calls) {
			report_add_loss(report, "calls of functions whose names were not saved",
			                sum->calls);
			is_exact = false;
		}
		histogram_free(&sum->histogram);
		free(sum);
	}
	map_free(&sums);
	report_add_string(&report->notes, "Calls in flight are not listed. The overhead, slow "
	                                  "calls and heat maps are as last saved.");
	return is_exact;
}
