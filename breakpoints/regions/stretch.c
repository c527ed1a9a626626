/* Tells a stretch's own instructions and loops from those around it. */
#include "breakpoints/regions/stretch.h"

#include <string.h>

#include "base/mem.h"

enum {
	STRAY_SHARE = 8, /* one instruction in so many of a loop may have the wrong line */
	STEPS_BACK_MOST = 256,
};

bool stretch_has_position(const struct stretch *stretch, const struct source_position *at)
{
	const struct line_range *lines = stretch->lines;

	return lines && at->line >= lines->first && at->line <= lines->last &&
	       line_range_has_file(lines, stretch->graph->source.directory, at->file);
}

static bool is_at_home(const struct stretch *stretch, size_t scope,
                       const struct source_position *at)
{
	return (stretch->home == ANY_SCOPE || stretch->home == scope) &&
	       stretch_has_position(stretch, at);
}

/* ---- Roles ---- */

static bool has_effect(const struct graph_node *node)
{
	return node->is_call || node->is_branch || node->traits.stores;
}

/* An optimiser puts these wherever it likes, and gives them any line. */
static bool is_weak(const struct graph *graph, const struct graph_node *node)
{
	return node->is_filler ||
	       (graph->source.is_optimised && node->traits.only_moves && !has_effect(node));
}

static void give_roles(struct stretch *stretch, bool weak_ones_count)
{
	const struct graph *graph = stretch->graph;

	for (size_t i = 1; i < graph->nodes.count; i++) {
		const struct graph_node *node = &graph->nodes.items[i];
		bool is_own = stretch->own_scopes[node->scope] ||
		              is_at_home(stretch, node->scope, &node->at);
		bool is_telling = node->at.line || node->is_call ||
		                  (has_effect(node) && (is_own || stretch->kind != STRETCH_LINES));

		stretch->nodes[i].is_attributed = is_own && !node->is_filler;
		if (is_telling && (!is_weak(graph, node) || (is_own && weak_ones_count)))
			stretch->nodes[i].role = is_own ? ROLE_OWN : ROLE_FOREIGN;
		stretch->own_count += stretch->nodes[i].role == ROLE_OWN;
	}
}

/* The statements of a function that some lines call are no way into the lines, nor out of them. */
static void give_marker_roles(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	const struct function_source *source = &graph->source;
	bool *is_called = mem_array(source->scopes.count, sizeof(bool));

	for (size_t i = 0; i < source->scopes.count; i++)
		is_called[graph->origins.of_scope[i]] |= stretch->own_scopes[i];
	for (size_t i = 0; i < source->rows.count; i++)
		if (source->rows.items[i].is_statement &&
		    stretch_has_position(stretch, &source->rows.items[i].at))
			is_called[graph->origins.of_row[i]] = false;
	for (size_t i = 0; i < graph->nodes.count; i++) {
		const struct graph_node *node = &graph->nodes.items[i];

		for (size_t row = node->first_row; row < node->first_row + node->row_count; row++) {
			if (!source->rows.items[row].is_statement)
				continue;
			if (stretch_has_position(stretch, &source->rows.items[row].at))
				stretch->markers[row] = ROLE_OWN;
			else if (!is_called[graph->origins.of_row[row]])
				stretch->markers[row] = ROLE_FOREIGN;
			stretch->nodes[i].has_foreign_marker |=
			        stretch->markers[row] == ROLE_FOREIGN;
		}
	}
	free(is_called);
}

/* ---- Loops ---- */

struct cycle {
	node_vec nodes;
	size_t own, foreign;
	bool is_closed;
};

static bool bars_cycle(const struct stretch *stretch, int node, int head, bool allows_strays)
{
	const struct stretch_node *known = &stretch->nodes[node];

	return (known->has_foreign_marker && node != head) ||
	       (known->role == ROLE_FOREIGN &&
	        (!allows_strays || has_effect(&stretch->graph->nodes.items[node])));
}

/* Goes back from the end of a loop towards its head, as far as nothing foreign bars the way. */
static void trace_cycle(const struct stretch *stretch, const struct graph_edge *back,
                        bool allows_strays, bool *seen, struct cycle *cycle)
{
	const struct graph *graph = stretch->graph;

	*cycle = (struct cycle){.nodes = {cycle->nodes.items, 0, cycle->nodes.capacity}};
	if (bars_cycle(stretch, back->from, back->to, allows_strays))
		return;
	vec_push(&cycle->nodes, back->from);
	seen[back->from] = true;
	for (size_t i = 0; i < cycle->nodes.count; i++) {
		int node = cycle->nodes.items[i];

		cycle->own += stretch->nodes[node].role == ROLE_OWN;
		cycle->foreign += stretch->nodes[node].role == ROLE_FOREIGN;
		cycle->is_closed |= node == back->to;
		if (node == back->to || !graph->nodes.items[node].addr)
			continue;
		graph_foreach_in (e, graph, node) {
			int from = graph->edges.items[e].from;

			if (from == NO_NODE || seen[from] ||
			    bars_cycle(stretch, from, back->to, allows_strays))
				continue;
			seen[from] = true;
			vec_push(&cycle->nodes, from);
		}
	}
	vec_foreach (node, &cycle->nodes)
		seen[*node] = false;
}

/* A loop is the stretch's own if control can go round it without leaving the stretch. */
static bool is_own_loop(struct stretch *stretch, const struct graph_edge *back, bool *seen,
                        struct cycle *cycle)
{
	bool is_marked = stretch->graph->source.marks_statements;

	trace_cycle(stretch, back, false, seen, cycle);
	if (cycle->is_closed || !stretch->graph->source.is_optimised ||
	    (stretch->kind == STRETCH_LINE && !is_marked))
		return cycle->is_closed && cycle->own;
	trace_cycle(stretch, back, true, seen, cycle);
	if (!cycle->is_closed || !cycle->own)
		return false;
	if (is_marked || cycle->foreign * STRAY_SHARE <= cycle->own)
		return true;
	note_reason(&stretch->why_inexact, "it shares a loop with the code around it");
	return false;
}

static void sort_loops(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	bool *seen = mem_array(graph->nodes.count, sizeof(bool));
	struct cycle cycle = {0};
	bool is_hub_done = false; /* it may have thousands of edges */

	for (size_t i = 0; i < graph->edges.count; i++) {
		const struct graph_edge *edge = &graph->edges.items[i];

		if (!edge->is_back)
			continue;
		if (is_own_loop(stretch, edge, seen, &cycle)) {
			vec_foreach (node, &cycle.nodes)
				stretch->nodes[*node].in_own_loop = true;
			continue;
		}
		stretch->edges[i].turns_foreign_loop = true;
		if (!graph->nodes.items[edge->to].addr && is_hub_done)
			continue;
		is_hub_done |= !graph->nodes.items[edge->to].addr;
		graph_foreach_in (e, graph, edge->to)
			stretch->edges[e].starts_foreign_loop = !graph->edges.items[e].is_back;
	}
	vec_free(&cycle.nodes);
	free(seen);
}

/* ---- Making one ---- */

static void begin(struct stretch *stretch, const struct graph *graph, enum stretch_kind kind)
{
	*stretch = (struct stretch){
	        .graph = graph,
	        .kind = kind,
	        .own_scopes = mem_array(graph->source.scopes.count, sizeof(bool)),
	        .markers = mem_zalloc(graph->source.rows.count + 1),
	        .nodes = mem_array(graph->nodes.count, sizeof(struct stretch_node)),
	        .edges = mem_array(graph->edges.count, sizeof(struct stretch_edge))};
}

static void finish(struct stretch *stretch)
{
	const struct function_source *source = &stretch->graph->source;

	for (size_t i = 1; i < source->scopes.count; i++)
		stretch->own_scopes[i] |= stretch->own_scopes[source->scopes.items[i].parent];
	give_roles(stretch, !source->is_optimised);
	if (!stretch->own_count)
		give_roles(stretch, true);
	if (source->marks_statements)
		give_marker_roles(stretch);
	sort_loops(stretch);
}

void stretch_of_copies(struct stretch *stretch, const struct graph *graph, const scope_vec *scopes)
{
	begin(stretch, graph, STRETCH_COPIES);
	vec_foreach (scope, scopes)
		stretch->own_scopes[*scope] = true;
	finish(stretch);
}

void stretch_of_lines(struct stretch *stretch, const struct graph *graph,
                      const struct line_range *lines, size_t home)
{
	const struct source_scope *scopes = graph->source.scopes.items;

	begin(stretch, graph, lines->first == lines->last ? STRETCH_LINE : STRETCH_LINES);
	stretch->lines = lines;
	stretch->home = home;
	for (size_t i = 1; i < graph->source.scopes.count; i++)
		stretch->own_scopes[i] = !scopes[i].is_own_part &&
		                         is_at_home(stretch, scopes[i].parent, &scopes[i].called);
	finish(stretch);
}

/* A function that the lines call may lie within them too, and is then no copy of its own. But a
 * level of a recursion is. */
scope_vec stretch_homes(const struct stretch *stretch)
{
	const struct function_source *source = &stretch->graph->source;
	bool *has_lines = mem_array(source->scopes.count, sizeof(bool));
	scope_vec homes = {0};

	vec_foreach (node, &stretch->graph->nodes)
		has_lines[node->scope] |= stretch_has_position(stretch, &node->at);
	for (size_t i = 1; i < source->scopes.count; i++)
		has_lines[source->scopes.items[i].parent] |=
		        stretch_has_position(stretch, &source->scopes.items[i].called);
	for (size_t i = 0; i < source->scopes.count; i++)
		if (has_lines[i] && (!stretch->own_scopes[i] || function_source_recurs(source, i)))
			vec_push(&homes, i);
	free(has_lines);
	return homes;
}

void stretch_free(struct stretch *stretch)
{
	free(stretch->own_scopes);
	free(stretch->markers);
	free(stretch->nodes);
	free(stretch->edges);
}

/* ---- States ---- */

struct states states_make(const struct graph *graph)
{
	return (struct states){mem_zalloc(graph->nodes.count),
	                       mem_array(graph->edges.count, sizeof(bool)),
	                       mem_zalloc(graph->nodes.count)};
}

uint8_t states_on_edge(const struct states *states, const struct graph *graph, int edge)
{
	int from = graph->edges.items[edge].from;

	return from == NO_NODE || states->resets[edge] ? STATE_OUT : states->after[from];
}

void states_spread(struct states *states, const struct graph *graph)
{
	memcpy(states->after, states->set_by, graph->nodes.count);
	for (bool has_changed = true; has_changed;) {
		has_changed = false;
		vec_foreach (node, &graph->order) {
			uint8_t before = states->after[*node];

			if (states->set_by[*node])
				continue;
			graph_foreach_in (e, graph, *node)
				states->after[*node] |= states_on_edge(states, graph, e);
			has_changed |= states->after[*node] != before;
		}
	}
}

void states_free(struct states *states)
{
	free(states->set_by);
	free(states->resets);
	free(states->after);
}

static bool leads_only_along(const struct graph *graph, int edge)
{
	graph_foreach_out (e, graph, graph->edges.items[edge].from)
		if (e != edge && graph->edges.items[e].kind != EDGE_THROW)
			return false;
	return !graph->edges.items[edge].is_back;
}

void stretch_enter_if_out(struct stretch *stretch, const struct states *states, int edge)
{
	const struct graph *graph = stretch->graph;
	VEC(int) edges = {0};

	vec_push(&edges, edge);
	for (size_t i = 0; i < edges.count; i++) {
		int each = edges.items[i];
		uint8_t state = states_on_edge(states, graph, each);

		if (state == STATE_EITHER && i < STEPS_BACK_MOST && leads_only_along(graph, each)) {
			graph_foreach_in (e, graph, graph->edges.items[each].from)
				vec_push(&edges, e);
			continue;
		}
		if (state == STATE_EITHER)
			note_reason(&stretch->why_inexact,
			            "its instructions are shared by paths that begin it and paths "
			            "that continue it");
		if (state & STATE_OUT)
			stretch->edges[each].entries++;
	}
	vec_free(&edges);
}
