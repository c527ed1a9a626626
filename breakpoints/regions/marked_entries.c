/* Finds a stretch's entries from gcc's markers, which stay where a statement or a call would have
 * begun, and are copied along with a loop's body.
 *
 * A marker has only an address. Where paths meet, that does not say whether it lies before the
 * label or after it, so the instructions on either side have to tell. */
#include "breakpoints/regions/stretch.h"

#include "base/macros.h"
#include "base/mem.h"

enum {
	STEPS_AHEAD_MOST = 64
};

static bool runs_on(const struct graph_edge *edge)
{
	return edge->kind == EDGE_FALL || edge->kind == EDGE_RESUME || edge->kind == EDGE_START;
}

static bool block_has_own(const struct stretch *stretch, int node,
                          int step(const struct graph *, int))
{
	while (node != NO_NODE && !stretch->nodes[node].is_attributed)
		node = step(stretch->graph, node);
	return node != NO_NODE;
}

enum side {
	AFTER_LABEL,
	PROBABLY_AFTER,
	BEFORE_LABEL,
	UNKNOWN_SIDE
};

/* Whether a statement that is marked at the node, no later than the given row, has code there. */
static bool follows_own_block(const struct graph *graph, int node, size_t last_row)
{
	const struct source_row *rows = graph->source.rows.items;

	for (int at = node; at != NO_NODE; at = graph_next_in_block(graph, at))
		for (size_t row = graph->nodes.items[node].first_row; row <= last_row; row++)
			if (rows[row].is_statement &&
			    rows[row].at.line == graph->nodes.items[at].at.line &&
			    graph->nodes.items[at].row_count &&
			    !rows[graph->nodes.items[at].first_row +
			          graph->nodes.items[at].row_count - 1]
			             .is_statement)
				return true;
	return false;
}

/* What lies before a label that is aligned has the address of the padding. */
static enum side side_of_markers(const struct stretch *stretch, int node, size_t row)
{
	const struct graph *graph = stretch->graph;
	const struct graph_edge *straight = NULL;
	bool is_in_loop = false;
	int ways = 0;

	graph_foreach_in (e, graph, node) {
		ways++;
		is_in_loop |= stretch->edges[e].turns_foreign_loop;
		if (runs_on(&graph->edges.items[e]))
			straight = &graph->edges.items[e];
	}
	if (ways == 1 || !straight ||
	    (straight->from != NO_NODE && graph->nodes.items[straight->from].is_filler))
		return AFTER_LABEL;
	if (block_has_own(stretch, node, graph_next_in_block) ||
	    follows_own_block(graph, node, row))
		return PROBABLY_AFTER;
	/* Before a loop, they may be what was hoisted out of it. */
	if (!is_in_loop && block_has_own(stretch, straight->from, graph_previous_in_block))
		return BEFORE_LABEL;
	return UNKNOWN_SIDE;
}

static bool passes_markers(struct stretch *stretch, int edge, enum side side)
{
	const struct graph_edge *along = &stretch->graph->edges.items[edge];

	if (side == AFTER_LABEL)
		return true;
	if (along->is_back && !stretch->edges[edge].turns_foreign_loop)
		return false;
	if (side == PROBABLY_AFTER || runs_on(along))
		return true;
	if (side == UNKNOWN_SIDE)
		note_reason(&stretch->why_inexact, "it has no instruction where two paths meet");
	return side == UNKNOWN_SIDE && !along->is_back;
}

static bool is_entered(const struct stretch *stretch, int node)
{
	graph_foreach_in (e, stretch->graph, node)
		if (stretch->edges[e].entries)
			return true;
	return false;
}

static bool has_own_effect(const struct stretch *stretch, int index)
{
	const struct graph_node *node = &stretch->graph->nodes.items[index];

	return stretch->nodes[index].role == ROLE_OWN &&
	       (node->is_call || node->is_branch || node->traits.stores);
}

/* Goes on through a block, up to an effect of the stretch's own, the start of another statement,
 * or the block's last node. */
static int skip_computing(const struct stretch *stretch, int node)
{
	for (int next; !has_own_effect(stretch, node) &&
	               (next = graph_next_in_block(stretch->graph, node)) != NO_NODE &&
	               !stretch->nodes[next].has_foreign_marker && !is_entered(stretch, next);)
		node = next;
	return node;
}

/* gcc may move the like beginnings of two paths above the branch between them, markers and all. */
static void check_for_early_marker(struct stretch *stretch, int entry)
{
	const struct graph *graph = stretch->graph;
	int last = skip_computing(stretch, entry);

	if (stretch->nodes[last].role != ROLE_FOREIGN || !graph->nodes.items[last].is_branch)
		return;
	graph_foreach_out (e, graph, last) {
		int to = graph->edges.items[e].to;

		if (to != NO_NODE && !is_entered(stretch, to) &&
		    !stretch->nodes[to].has_foreign_marker &&
		    (stretch->nodes[to].in_own_loop ||
		     has_own_effect(stretch, skip_computing(stretch, to))))
			note_reason(&stretch->why_inexact,
			            "the compiler began it ahead of the test that leads to it");
	}
}

/* gcc may lose a marker as it copies a block. Then a call or a store has no entry before it. */
static void check_markers(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	struct states begun = states_make(graph);

	for (int i = 0; i < (int)graph->nodes.count; i++)
		begun.set_by[i] = is_entered(stretch, i) ? STATE_IN : 0;
	states_spread(&begun, graph);
	for (int i = 0; i < (int)graph->nodes.count; i++) {
		const struct graph_node *node = &graph->nodes.items[i];
		int next = i;

		if (begun.set_by[i])
			check_for_early_marker(stretch, i);
		if (stretch->nodes[i].role != ROLE_OWN || !(node->is_call || node->traits.stores))
			continue;
		while (next != NO_NODE && begun.after[next] == STATE_OUT)
			next = graph_next_in_block(graph, next);
		if (next == NO_NODE)
			note_reason(&stretch->why_inexact,
			            "the compiler did not mark where it begins");
	}
	states_free(&begun);
}

/* ---- Lines ---- */

/* The lines are entered at each of their markers that follows a foreign one. */
static void enter_lines_at(struct stretch *stretch, const struct states *states, int index)
{
	const struct graph_node *node = &stretch->graph->nodes.items[index];
	uint8_t first = ROLE_NEUTRAL, last = ROLE_NEUTRAL, entries = 0;
	size_t first_own = SIZE_MAX;

	for (size_t row = node->first_row; row < node->first_row + node->row_count; row++) {
		if (stretch->markers[row] == ROLE_OWN)
			first_own = MIN_OF(first_own, row);
		entries += stretch->markers[row] == ROLE_OWN && last == ROLE_FOREIGN;
		first = first ?: stretch->markers[row];
		last = stretch->markers[row] ?: last;
	}
	if (first != ROLE_OWN && !entries)
		return;
	enum side side = side_of_markers(stretch, index, first_own);

	graph_foreach_in (e, stretch->graph, index) {
		bool is_continued = first == ROLE_OWN && !entries &&
		                    states_on_edge(states, stretch->graph, e) == STATE_IN;

		if (is_continued || !passes_markers(stretch, e, side))
			continue;
		stretch->edges[e].entries += entries;
		if (first == ROLE_OWN)
			stretch_enter_if_out(stretch, states, e);
	}
}

bool marked_entries_of_lines(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	struct states states = states_make(graph);
	bool has_marker = false;

	for (size_t i = 0; i < graph->nodes.count; i++) {
		const struct graph_node *node = &graph->nodes.items[i];

		for (size_t row = node->first_row; row < node->first_row + node->row_count; row++) {
			has_marker |= stretch->markers[row] == ROLE_OWN;
			if (stretch->markers[row])
				states.set_by[i] =
				        stretch->markers[row] == ROLE_OWN ? STATE_IN : STATE_OUT;
		}
	}
	states_spread(&states, graph);
	for (int i = 0; i < (int)graph->nodes.count; i++)
		enter_lines_at(stretch, &states, i);
	states_free(&states);
	check_markers(stretch);
	return has_marker;
}

/* ---- Copies ---- */

/* The row that begins the function itself may look like one. */
static bool is_entry_marker(const struct graph *graph, size_t row, size_t scope)
{
	const struct source_row *rows = graph->source.rows.items;

	return rows[row].is_statement &&
	       position_equals(&rows[row].at, &graph->source.scopes.items[scope].declared) &&
	       row != graph->nodes.items[graph->start].first_row;
}

/* In a function that a macro defines, every statement has the position of the declaration. */
bool marked_entries_exist(const struct graph *graph, size_t scope)
{
	const struct source_scope *copy = &graph->source.scopes.items[scope];
	int entry = graph->source.marks_statements ? graph_node_at(graph, copy->entry) : NO_NODE;

	if (entry == NO_NODE)
		return false;
	const struct graph_node *node = &graph->nodes.items[entry];
	bool has_marker = false;

	for (size_t row = node->first_row; row < node->first_row + node->row_count; row++) {
		if (!is_entry_marker(graph, row, scope))
			continue;
		if (row > node->first_row && is_entry_marker(graph, row - 1, scope))
			return false;
		has_marker = true;
	}
	return has_marker;
}

static uint64_t distance_to(const struct source_scope *scope, uint64_t addr)
{
	uint64_t least = MAX_OF(addr, scope->entry) - MIN_OF(addr, scope->entry);

	vec_foreach (span, &scope->spans)
		least = MIN_OF(least, addr < span->start  ? span->start - addr
		                      : addr >= span->end ? addr - span->end + 1
		                                          : 0);
	return least;
}

/* The instances of a template, and the levels of a recursion, have markers that look alike. A
 * marker belongs to the scope that says so, or else to the one whose instructions follow it. */
static size_t scope_of_marker(const struct graph *graph, int index, size_t origin, size_t nth)
{
	const struct source_scope *scopes = graph->source.scopes.items;
	const size_t *origins = graph->origins.of_scope;
	uint64_t addr = graph->nodes.items[index].addr;
	size_t nearest = 0;

	for (size_t i = 1; i < graph->source.scopes.count; i++) {
		if (origins[i] != origin)
			continue;
		if (scopes[i].entry == addr && !nth--)
			return i;
		if (!nearest ||
		    distance_to(&scopes[i], addr) <= distance_to(&scopes[nearest], addr))
			nearest = i;
	}
	for (int steps = 0; index != NO_NODE && steps < STEPS_AHEAD_MOST; steps++) {
		for (size_t i = graph->nodes.items[index].scope; i; i = scopes[i].parent)
			if (origins[i] == origin)
				return i;
		index = graph_next_in_block(graph, index);
	}
	return nearest;
}

/* Two copies that were merged may each keep a marker, one of them before a jump to the other. */
static bool has_just_entered(const struct stretch *stretch, const uint8_t *entries, int edge)
{
	const struct graph *graph = stretch->graph;
	int node = graph->edges.items[edge].from;

	if (runs_on(&graph->edges.items[edge]) || !stretch->own_count)
		return false;
	for (; node != NO_NODE && stretch->nodes[node].role == ROLE_NEUTRAL;
	     node = graph_previous_in_block(graph, node))
		if (entries[node])
			return true;
	return false;
}

/* A loop at the start of a function has a marker of its own, and another for what it repeats. With
 * fewer, a loop whose instructions are all the copy's is likely its caller's. */
static bool may_begin_with_loop(const struct graph *graph, int index, size_t scope)
{
	const struct graph_node *node = &graph->nodes.items[index];
	size_t statements = 0;

	for (size_t row = node->first_row; row < node->first_row + node->row_count; row++)
		statements = is_entry_marker(graph, row, scope)
		                     ? 0
		                     : statements + graph->source.rows.items[row].is_statement;
	return statements > 1;
}

static uint8_t count_entry_markers(const struct graph *graph, int index, const scope_vec *scopes)
{
	const struct graph_node *node = &graph->nodes.items[index];
	size_t first = scopes->items[0], nth = 0;
	uint8_t count = 0;

	for (size_t row = node->first_row; row < node->first_row + node->row_count; row++) {
		if (!is_entry_marker(graph, row, first))
			continue;
		size_t owner = scope_of_marker(graph, index, graph->origins.of_scope[first], nth++);

		vec_foreach (scope, scopes)
			count += *scope == owner;
	}
	return count;
}

void marked_entries_of_copies(struct stretch *stretch, const scope_vec *scopes)
{
	const struct graph *graph = stretch->graph;
	uint8_t *entries = mem_zalloc(graph->nodes.count);

	for (int i = 0; i < (int)graph->nodes.count; i++)
		entries[i] = count_entry_markers(graph, i, scopes);
	for (int i = 0; i < (int)graph->nodes.count; i++) {
		if (!entries[i])
			continue;
		size_t row = graph->nodes.items[i].first_row;

		while (!is_entry_marker(graph, row, scopes->items[0]))
			row++;
		enum side side = side_of_markers(stretch, i, row);

		if (side == PROBABLY_AFTER && stretch->nodes[i].in_own_loop &&
		    stretch->nodes[i].has_foreign_marker &&
		    !may_begin_with_loop(graph, i, scopes->items[0])) {
			side = AFTER_LABEL;
			note_reason(&stretch->why_inexact,
			            "it shares a loop with the code around it");
		}
		graph_foreach_in (e, graph, i)
			if (!has_just_entered(stretch, entries, e) &&
			    passes_markers(stretch, e, side))
				stretch->edges[e].entries += entries[i];
	}
	free(entries);
	check_markers(stretch);
}
