/* Turns the edges on which a stretch is entered and left into probes. A probe before an instruction
 * sees every edge into it. One edge alone is seen from the instruction that it comes from, unless
 * that is a call or an indirect jump. */
#include "breakpoints/regions/stretch.h"

#include "base/macros.h"
#include "base/mem.h"
#include "symbols/frames.h"

struct placer {
	struct stretch *stretch;
	const struct graph *graph;
	struct edge_probe model;
	edge_probe_vec probes;
	uint8_t *wanted; /* by edge: how many probes of the present action it still needs */
	bool lacks_frame;
};

/* `at` is the instruction that is about to run when the probe fires. */
static void add(struct placer *placer, int node, enum edge_point point, int at)
{
	const struct graph *graph = placer->graph;
	struct edge_probe probe = placer->model;
	struct frame_base place = {0};

	if (probe.action != REGION_COUNT)
		placer->lacks_frame |=
		        !image_frame_base(graph->img, graph->nodes.items[at].addr, &place);
	probe.addr = graph->nodes.items[node].addr;
	probe.point = point;
	probe.base = register_from_dwarf(place.base);
	probe.offset = place.offset;
	probe.is_indirect = place.is_indirect;
	vec_push(&placer->probes, probe);
}

static bool is_seen_at_source(const struct graph *graph, const struct graph_edge *edge)
{
	return (edge->kind == EDGE_FALL || edge->kind == EDGE_BRANCH || edge->kind == EDGE_FAR) &&
	       !graph->nodes.items[edge->from].is_fixed;
}

/* Adds as many probes at the node as every edge that passes that point wants. */
static void add_shared(struct placer *placer, int node, enum edge_point point)
{
	const struct graph *graph = placer->graph;
	uint8_t least = UINT8_MAX;

	graph_foreach_in (e, graph, node)
		if (point == POINT_BEFORE || graph->edges.items[e].kind != EDGE_BRANCH)
			least = MIN_OF(least, placer->wanted[e]);
	graph_foreach_in (e, graph, node)
		if (point == POINT_BEFORE || graph->edges.items[e].kind != EDGE_BRANCH)
			placer->wanted[e] -= least;
	while (least--)
		add(placer, node, point, node);
}

static bool is_better_at_sources(const struct placer *placer, int node)
{
	const struct graph *graph = placer->graph;
	bool is_better = graph->nodes.items[node].is_fixed || graph->nodes.items[node].should_stay;

	graph_foreach_in (e, graph, node)
		is_better = is_better && is_seen_at_source(graph, &graph->edges.items[e]) &&
		            (graph->nodes.items[node].is_fixed ||
		             !graph->nodes.items[graph->edges.items[e].from].should_stay);
	return is_better;
}

/* False if some edge into the node cannot be told from the others. Branches come to an instruction
 * that should stay by way of its own address, so there they cannot be told from other arrivals. */
static bool add_at(struct placer *placer, int node)
{
	const struct graph *graph = placer->graph;
	const struct graph_node *to = &graph->nodes.items[node];
	bool needs_arrival = false, is_complete = true;

	if (!to->is_fixed && !is_better_at_sources(placer, node))
		add_shared(placer, node, POINT_BEFORE);
	graph_foreach_in (e, graph, node)
		needs_arrival |= placer->wanted[e] &&
		                 !is_seen_at_source(graph, &graph->edges.items[e]) &&
		                 graph->edges.items[e].kind != EDGE_BRANCH;
	if (needs_arrival && !to->is_fixed && (!to->should_stay || node == graph->start))
		add_shared(placer, node, POINT_ARRIVAL);
	graph_foreach_in (e, graph, node) {
		const struct graph_edge *edge = &graph->edges.items[e];
		bool is_seen = is_seen_at_source(graph, edge) ||
		               (!to->addr && edge->kind == EDGE_INDIRECT);

		for (; is_seen && placer->wanted[e]; placer->wanted[e]--)
			add(placer, edge->from, edge->kind == EDGE_FALL ? POINT_AFTER : POINT_TAKEN,
			    edge->kind == EDGE_FALL ? node : edge->from);
		is_complete &= !placer->wanted[e];
		placer->wanted[e] = 0;
	}
	return is_complete;
}

static bool is_any_wanted(const struct placer *placer, int node)
{
	graph_foreach_in (e, placer->graph, node)
		if (placer->wanted[e])
			return true;
	return false;
}

/* An entry that leads to nothing of the stretch's own is only counted. */
static void add_entries(struct placer *placer, bool timed)
{
	const struct graph *graph = placer->graph;
	struct stretch *stretch = placer->stretch;

	for (int node = 0; node < (int)graph->nodes.count; node++) {
		for (int counts = 0; counts < 2; counts++) {
			graph_foreach_in (e, graph, node) {
				uint8_t all = stretch->edges[e].entries;
				bool starts_clock = all && timed && stretch->nodes[node].is_inside;

				stretch->has_empty_entry |= timed && all > starts_clock;
				placer->wanted[e] = counts ? all - starts_clock : starts_clock;
			}
			placer->model.action = counts ? REGION_COUNT : REGION_ENTER;
			if (is_any_wanted(placer, node) && !add_at(placer, node))
				note_reason(&stretch->why_inexact,
				            "one of the ways into it has no room for a probe");
		}
	}
}

static bool leaves(const struct stretch *stretch, int edge)
{
	const struct graph_edge *along = &stretch->graph->edges.items[edge];

	return along->from != NO_NODE && stretch->nodes[along->from].is_inside &&
	       (along->to == NO_NODE || !stretch->nodes[along->to].is_inside ||
	        stretch->edges[edge].entries);
}

/* An exit does nothing unless the clock runs, so it may be put where other paths pass it too. */
static bool add_exits_at(struct placer *placer, int node)
{
	const struct graph *graph = placer->graph;
	size_t before = placer->probes.count;
	bool only_throws = true, may_share = !graph->nodes.items[node].is_fixed;

	graph_foreach_in (e, graph, node) {
		placer->wanted[e] = leaves(placer->stretch, e);
		only_throws &= !placer->wanted[e] || graph->edges.items[e].kind == EDGE_THROW;
		may_share &= !placer->stretch->nodes[node].is_inside ||
		             placer->stretch->edges[e].entries;
	}
	placer->model.action = only_throws ? REGION_ABANDON : REGION_LEAVE;
	if (!is_any_wanted(placer, node) || add_at(placer, node))
		return true;
	placer->probes.count = before;
	if (may_share)
		add(placer, node, POINT_BEFORE, node);
	return may_share;
}

static bool add_exits(struct placer *placer)
{
	const struct graph *graph = placer->graph;
	bool is_complete = true;

	for (int node = 0; node < (int)graph->nodes.count; node++)
		is_complete &= add_exits_at(placer, node);
	for (int e = 0; e < (int)graph->edges.count; e++) {
		const struct graph_edge *edge = &graph->edges.items[e];

		if (edge->to != NO_NODE || !leaves(placer->stretch, e))
			continue;
		placer->model.action =
		        edge->kind == EDGE_TAIL &&
		                        placer->stretch->nodes[edge->from].role == ROLE_OWN
		                ? REGION_HAND_OVER
		                : REGION_LEAVE;
		is_complete &= !graph->nodes.items[edge->from].is_fixed;
		add(placer, edge->from, POINT_TAKEN, edge->from);
	}
	return is_complete;
}

void placing_add_probes(struct stretch *stretch, bool timed, uint16_t slot, struct region *region)
{
	const struct graph *graph = stretch->graph;
	struct placer placer = {.stretch = stretch,
	                        .graph = graph,
	                        .model.slot = slot,
	                        .wanted = mem_zalloc(graph->edges.count)};

	for (size_t i = 0; i < graph->nodes.count; i++)
		placer.model.size += stretch->nodes[i].is_inside;
	if (timed && !stretch->why_untimed) {
		if (!add_exits(&placer))
			stretch->why_untimed = "one of the ways out of it has no room for a probe";
		add_entries(&placer, true);
		if (placer.lacks_frame)
			note_reason(&stretch->why_untimed,
			            "its function has no unwind information");
	}
	if (!timed || stretch->why_untimed) {
		placer.probes.count = 0;
		add_entries(&placer, false);
	}
	vec_foreach (probe, &placer.probes)
		vec_push(&region->probes, *probe);
	vec_free(&placer.probes);
	free(placer.wanted);
}
