/* Finds how far a stretch lasts once it is entered, and whether that time would mean anything.
 *
 * It lasts for as long as one of its own instructions may yet run. But a few of those may have been
 * moved far away, so only a call or a loop of its own keeps it going through another's. */
#include "breakpoints/regions/stretch.h"

#include "base/mem.h"

enum {
	STRAYS_ALLOWED = 2 /* foreign instructions, however short the stretch */
};

enum reach {
	THROUGH_ANYTHING,
	THROUGH_LIGHT_CODE,
	THROUGH_OWN_CODE, /* so that the end of one stretch never lies after the start of the next
	                   */
};

static bool can_pass(const struct stretch *stretch, int edge, enum reach reach)
{
	const struct graph_edge *along = &stretch->graph->edges.items[edge];
	const struct stretch_edge *known = &stretch->edges[edge];

	if (along->from == NO_NODE || known->entries)
		return false;
	if (reach == THROUGH_ANYTHING)
		return true;
	if (known->turns_foreign_loop || known->starts_foreign_loop)
		return false;
	if (reach == THROUGH_OWN_CODE && stretch->nodes[along->to].has_foreign_marker)
		return false;
	return stretch->nodes[along->from].role != ROLE_FOREIGN ||
	       (reach == THROUGH_LIGHT_CODE && !stretch_is_heavy(stretch, along->from));
}

/* Marks the nodes from which one of the stretch's own is ahead, with no entry on the way. */
static void mark_backwards(const struct stretch *stretch, enum reach reach, bool *leads_on)
{
	const struct graph *graph = stretch->graph;
	node_vec found = {0};

	for (int i = 0; i < (int)graph->nodes.count; i++) {
		if (!leads_on[i] && stretch->nodes[i].role == ROLE_OWN &&
		    (reach != THROUGH_ANYTHING || stretch_is_heavy(stretch, i))) {
			leads_on[i] = true;
			vec_push(&found, i);
		}
	}
	for (size_t i = 0; i < found.count; i++) {
		graph_foreach_in (e, graph, found.items[i]) {
			int from = graph->edges.items[e].from;

			if (can_pass(stretch, e, reach) && !leads_on[from]) {
				leads_on[from] = true;
				vec_push(&found, from);
			}
		}
	}
	vec_free(&found);
}

static void mark_inside(struct stretch *stretch, const bool *leads_on)
{
	const struct graph *graph = stretch->graph;
	VEC(int) edges = {0};

	for (int i = 0; i < (int)graph->edges.count; i++)
		if (stretch->edges[i].entries)
			vec_push(&edges, i);
	for (size_t i = 0; i < edges.count; i++) {
		int to = graph->edges.items[edges.items[i]].to;

		if (to == NO_NODE || !leads_on[to] || stretch->nodes[to].is_inside)
			continue;
		stretch->nodes[to].is_inside = true;
		graph_foreach_out (e, graph, to)
			vec_push(&edges, e);
	}
	vec_free(&edges);
}

/* Code that only an exception leads to does not count against a stretch. */
static struct states find_ordinary_paths(const struct graph *graph)
{
	struct states states = states_make(graph);

	for (size_t i = 0; i < graph->edges.count; i++)
		states.resets[i] = graph->edges.items[i].kind == EDGE_THROW;
	states.set_by[graph->start] = STATE_IN;
	states_spread(&states, graph);
	return states;
}

static const char *why_mixed(const struct stretch *stretch, bool is_long)
{
	const struct graph *graph = stretch->graph;
	struct states ordinary = find_ordinary_paths(graph);
	size_t own = 0, left_out = 0, foreign = 0;
	bool has_heavy_stray = false;

	for (int i = 0; i < (int)graph->nodes.count; i++) {
		const struct stretch_node *node = &stretch->nodes[i];

		if (!(ordinary.after[i] & STATE_IN))
			continue;
		own += node->role == ROLE_OWN && node->is_inside;
		left_out += node->role == ROLE_OWN && !node->is_inside;
		foreign += node->role == ROLE_FOREIGN && node->is_inside;
		has_heavy_stray |= node->is_inside ? node->role == ROLE_FOREIGN &&
		                                             graph->nodes.items[i].is_call
		                                   : stretch_is_own_heavy(stretch, i);
		graph_foreach_out (e, graph, i)
			has_heavy_stray |= node->is_inside &&
			                   stretch->edges[e].turns_foreign_loop &&
			                   !stretch->edges[e].entries &&
			                   stretch->nodes[graph->edges.items[e].to].is_inside;
	}
	states_free(&ordinary);
	if (!stretch->own_count)
		return "the compiler left it no instructions";
	if (has_heavy_stray || (!is_long && (left_out > own || foreign > own / 2 + STRAYS_ALLOWED)))
		return "its instructions are mixed with those around it";
	return NULL;
}

void extent_find(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	bool *leads_on = mem_array(graph->nodes.count, sizeof(bool)), is_long = false;

	for (int i = 0; i < (int)graph->nodes.count; i++)
		is_long |= stretch_is_own_heavy(stretch, i);
	mark_backwards(stretch, THROUGH_ANYTHING, leads_on);
	mark_backwards(stretch, is_long ? THROUGH_OWN_CODE : THROUGH_LIGHT_CODE, leads_on);
	mark_inside(stretch, leads_on);
	note_reason(&stretch->why_untimed, why_mixed(stretch, is_long));
	free(leads_on);
}
