/* Finds a stretch's entries from its instructions alone, for a compiler that leaves no markers.
 *
 * The stretch's instructions fall into pieces, between which lies a branch or a call of other code.
 * A piece that control can come to first is a head, and so is one that has a head's instructions
 * again, as the end of a rotated loop does. The stretch is entered at each head. Any other piece
 * continues it. Two instructions are taken for copies if they have the same key: their position in
 * the source, and their operation. */
#include "breakpoints/regions/stretch.h"

#include <string.h>

#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"

enum {
	NO_PIECE = -1,
	PIECE_BITS = 64, /* in a set of pieces; the later ones share the last bit */
};

struct piece {
	node_vec nodes;     /* its own, in the graph's order */
	struct map counts;  /* of those outside the stretch's own loops, by key */
	size_t first_block; /* how many of the nodes lie in the first one's block */
	bool is_head;
};

struct inference {
	struct stretch *stretch;
	const struct graph *graph;
	struct states in_piece;
	VEC(struct piece) pieces;
	uint64_t *passed; /* by node: the pieces that control may have been in, going forwards */
};

static uint64_t key_of(const struct graph *graph, int index)
{
	const struct graph_node *node = &graph->nodes.items[index];
	const uint64_t fields[] = {(uintptr_t)node->at.file, node->at.line, node->at.column,
	                           node->scope, node->traits.operation};

	return map_hash(fields, sizeof(fields), 0);
}

static size_t count_in(const struct map *counts, uint64_t key)
{
	return (uintptr_t)map_get(counts, key);
}

static void count_one(struct map *counts, uint64_t key)
{
	map_put(counts, key, (void *)(count_in(counts, key) + 1));
}

static uint64_t bit_of(size_t piece)
{
	return UINT64_C(1) << MIN_OF(piece, (size_t)PIECE_BITS - 1);
}

static bool transfers(const struct graph_node *node)
{
	return node->is_call || node->is_branch;
}

static bool is_lasting(const struct graph_node *node)
{
	return node->is_call || node->traits.stores;
}

/* ---- Pieces ---- */

static void forget_pieces(struct inference *inference)
{
	vec_foreach (piece, &inference->pieces) {
		vec_free(&piece->nodes);
		map_free(&piece->counts);
	}
	inference->pieces.count = 0;
}

static void find_gaps(struct inference *inference)
{
	const struct stretch *stretch = inference->stretch;
	const struct graph *graph = inference->graph;
	bool is_long = false;

	for (int i = 0; i < (int)graph->nodes.count; i++)
		is_long |= stretch_is_own_heavy(stretch, i);
	for (size_t i = 0; i < graph->nodes.count; i++) {
		const struct graph_node *node = &graph->nodes.items[i];
		enum role role = stretch->nodes[i].role;
		/* A store is moved among a few instructions, but hardly past a call or a loop. */
		bool is_gap = role == ROLE_FOREIGN &&
		              (transfers(node) || (is_long && node->traits.stores));

		inference->in_piece.set_by[i] = role == ROLE_OWN ? STATE_IN
		                                : is_gap         ? STATE_OUT
		                                                 : 0;
	}
	for (size_t i = 0; i < graph->edges.count; i++)
		inference->in_piece.resets[i] = stretch->edges[i].turns_foreign_loop ||
		                                stretch->edges[i].starts_foreign_loop;
	states_spread(&inference->in_piece, graph);
}

static void add_to_piece(struct inference *inference, struct piece *piece, int node)
{
	int previous = node;

	while (piece->nodes.count && previous != NO_NODE && previous != *vec_last(&piece->nodes))
		previous = graph_previous_in_block(inference->graph, previous);
	piece->first_block += previous != NO_NODE && piece->first_block == piece->nodes.count;
	vec_push(&piece->nodes, node);
	if (!inference->stretch->nodes[node].in_own_loop)
		count_one(&piece->counts, key_of(inference->graph, node));
}

static void find_pieces(struct inference *inference)
{
	const struct graph *graph = inference->graph;
	int *piece_at = mem_array(graph->nodes.count, sizeof(int));

	forget_pieces(inference);
	find_gaps(inference);
	vec_foreach (node, &graph->order) {
		int piece = NO_PIECE;
		uint8_t state = 0;

		inference->passed[*node] = 0;
		graph_foreach_in (e, graph, *node) {
			const struct graph_edge *edge = &graph->edges.items[e];

			state |= states_on_edge(&inference->in_piece, graph, e);
			if (edge->is_back || edge->from == NO_NODE)
				continue;
			piece = MAX_OF(piece, piece_at[edge->from]);
			inference->passed[*node] |= inference->passed[edge->from];
		}
		if (inference->stretch->nodes[*node].role == ROLE_OWN) {
			if (state != STATE_IN || piece == NO_PIECE) {
				piece = (int)inference->pieces.count;
				vec_push(&inference->pieces, (struct piece){0});
			}
			add_to_piece(inference, &inference->pieces.items[piece], *node);
			inference->passed[*node] |= bit_of((size_t)piece);
		}
		piece_at[*node] = inference->in_piece.after[*node] & STATE_IN ? piece : NO_PIECE;
	}
	free(piece_at);
}

static uint64_t passed_before(const struct inference *inference, int node)
{
	uint64_t pieces = 0;

	graph_foreach_in (e, inference->graph, node) {
		const struct graph_edge *edge = &inference->graph->edges.items[e];

		if (!edge->is_back && edge->from != NO_NODE)
			pieces |= inference->passed[edge->from];
	}
	return pieces;
}

static uint64_t pieces_in_loop(const struct inference *inference, const struct graph_edge *back)
{
	return inference->passed[back->from] & ~passed_before(inference, back->to);
}

/* Whether it only computes or stores values, and nothing else in the stretch is like it. */
static bool is_lone_and_light(const struct inference *inference, const struct piece *piece)
{
	vec_foreach (node, &piece->nodes) {
		if (transfers(&inference->graph->nodes.items[*node]))
			return false;
		vec_foreach (other, &inference->pieces)
			if (other != piece &&
			    count_in(&other->counts, key_of(inference->graph, *node)))
				return false;
	}
	return true;
}

static bool has_effect(const struct inference *inference, const struct piece *piece)
{
	vec_foreach (index, &piece->nodes) {
		const struct graph_node *node = &inference->graph->nodes.items[*index];

		if (node->is_branch || is_lasting(node))
			return true;
	}
	return false;
}

/* What was hoisted out of a loop runs once for all its turns, and what only computes may have been
 * moved anywhere. True if there was any such piece. */
static bool drop_strays(struct inference *inference)
{
	const struct graph *graph = inference->graph;
	bool has_dropped = false, any_has_effect = false;
	uint64_t before_loops = 0;

	for (size_t i = 0; i < graph->edges.count; i++)
		if (inference->stretch->edges[i].turns_foreign_loop &&
		    pieces_in_loop(inference, &graph->edges.items[i]))
			before_loops |= passed_before(inference, graph->edges.items[i].to);
	vec_foreach (piece, &inference->pieces)
		any_has_effect |= graph->source.is_optimised && has_effect(inference, piece);
	for (size_t i = 0; i < MIN_OF(inference->pieces.count, (size_t)PIECE_BITS - 1); i++) {
		const struct piece *piece = &inference->pieces.items[i];

		if (!(any_has_effect && !has_effect(inference, piece)) &&
		    !((before_loops & bit_of(i)) && is_lone_and_light(inference, piece)))
			continue;
		vec_foreach (node, &piece->nodes)
			inference->stretch->nodes[*node].role = ROLE_NEUTRAL;
		has_dropped = true;
	}
	return has_dropped;
}

/* Returns the set of them. */
static uint64_t find_heads(struct inference *inference)
{
	struct map first_keys = {0};
	uint64_t heads = 0;

	vec_foreach (piece, &inference->pieces) {
		piece->is_head = !passed_before(inference, piece->nodes.items[0]);
		for (size_t i = 0; piece->is_head && i < piece->first_block; i++)
			count_one(&first_keys, key_of(inference->graph, piece->nodes.items[i]));
	}
	vec_foreach (piece, &inference->pieces) {
		for (size_t i = 0; inference->graph->source.may_unroll && i < piece->nodes.count;
		     i++) {
			int node = piece->nodes.items[i];

			if (i < piece->first_block || !inference->stretch->nodes[node].in_own_loop)
				piece->is_head |=
				        count_in(&first_keys, key_of(inference->graph, node)) != 0;
		}
		if (piece->is_head)
			heads |= bit_of((size_t)(piece - inference->pieces.items));
	}
	map_free(&first_keys);
	return heads;
}

static bool makes_call(const struct inference *inference, const struct piece *piece)
{
	vec_foreach (node, &piece->nodes)
		if (inference->graph->nodes.items[*node].is_call)
			return true;
	return false;
}

static void enter_pieces(struct inference *inference, uint64_t heads)
{
	struct stretch *stretch = inference->stretch;
	const struct graph *graph = inference->graph;
	struct states begun = states_make(graph);
	uint64_t in_loops = 0;

	for (size_t i = 0; i < graph->nodes.count; i++)
		begun.set_by[i] = stretch->nodes[i].role == ROLE_OWN ? STATE_IN : 0;
	for (size_t i = 0; i < graph->edges.count; i++) {
		uint64_t pieces = stretch->edges[i].turns_foreign_loop
		                          ? pieces_in_loop(inference, &graph->edges.items[i])
		                          : 0;

		in_loops |= pieces;
		begun.resets[i] = pieces && !(pieces & heads);
	}
	states_spread(&begun, graph);
	/* One that follows another with no loop to turn is of a loop that was unrolled whole. */
	vec_foreach (piece, &inference->pieces)
		if (piece->is_head && passed_before(inference, piece->nodes.items[0]) &&
		    !(in_loops & bit_of((size_t)(piece - inference->pieces.items))) &&
		    !makes_call(inference, piece))
			note_reason(&stretch->why_inexact,
			            "the compiler unrolled a loop in or around it");
	vec_foreach (piece, &inference->pieces)
		graph_foreach_in (e, graph, piece->nodes.items[0])
			stretch_enter_if_out(stretch,
			                     piece->is_head ? &inference->in_piece : &begun, e);
	states_free(&begun);
}

/* ---- Unrolled loops ---- */

/* How often the piece has its first block's instructions, with one of those that it has so often.
 * No call or store is ever dropped from a turn, so the rarest of them decides. Else most do. */
static size_t find_repeats(const struct inference *inference, const struct piece *piece,
                           int *anchor)
{
	struct map votes = {0};
	size_t repeats = 0;
	bool is_certain = false;

	for (size_t i = 0; i < piece->first_block; i++) {
		int node = piece->nodes.items[i];
		size_t count = count_in(&piece->counts, key_of(inference->graph, node));
		bool lasts = is_lasting(&inference->graph->nodes.items[node]);

		if (!count)
			continue;
		count_one(&votes, count);
		if (lasts ? !is_certain || count < repeats
		          : !is_certain && count_in(&votes, count) > count_in(&votes, repeats))
			repeats = count;
		is_certain |= lasts;
	}
	for (size_t i = piece->first_block; i--;)
		if (count_in(&piece->counts, key_of(inference->graph, piece->nodes.items[i])) ==
		    repeats)
			*anchor = piece->nodes.items[i];
	map_free(&votes);
	return repeats;
}

/* Whether other code lies between two instructions, in the graph's order. */
static bool has_foreign_between(const struct inference *inference, int first, int last)
{
	bool has_begun = false;

	vec_foreach (node, &inference->graph->order) {
		if (*node == last)
			break;
		if (has_begun && inference->stretch->nodes[*node].role == ROLE_FOREIGN)
			return true;
		has_begun |= *node == first;
	}
	return false;
}

/* The repeats may be those of a loop inside the stretch. They are of one around it if other code
 * parts them all, or if another head, which takes the odd turns, has just one. */
static void enter_repeats(struct inference *inference, const struct piece *piece)
{
	struct stretch *stretch = inference->stretch;
	int anchor = NO_NODE;
	node_vec later = {0};

	if (find_repeats(inference, piece, &anchor) < 2)
		return;
	uint64_t key = key_of(inference->graph, anchor);
	bool are_parted = true, has_odd_turn = false;

	vec_foreach (node, &piece->nodes) {
		if (*node == anchor || stretch->nodes[*node].in_own_loop ||
		    key_of(inference->graph, *node) != key)
			continue;
		are_parted &= has_foreign_between(inference,
		                                  later.count ? *vec_last(&later) : anchor, *node);
		vec_push(&later, *node);
	}
	vec_foreach (other, &inference->pieces)
		has_odd_turn |= other->is_head && count_in(&other->counts, key) == 1;
	if (are_parted || has_odd_turn) {
		vec_foreach (node, &later)
			graph_foreach_in (e, inference->graph, *node)
				stretch->edges[e].entries = 1;
		if (anchor != piece->nodes.items[0] || !are_parted)
			note_reason(&stretch->why_untimed, "the turns of a loop around it overlap");
	}
	if (!has_odd_turn)
		note_reason(&stretch->why_inexact, "the compiler unrolled a loop in or around it");
	vec_free(&later);
}

/* ---- The whole ---- */

/* A loop that never leaves one line, as in `for (;;) serve();`, comes to it on each turn. */
static void enter_at_each_turn(struct stretch *stretch, int node)
{
	const struct graph *graph = stretch->graph;
	bool is_entered = false;

	graph_foreach_in (e, graph, node)
		is_entered |= stretch->edges[e].entries && graph->edges.items[e].kind != EDGE_START;
	graph_foreach_in (e, graph, node)
		if (is_entered && graph->edges.items[e].is_back &&
		    stretch_has_position(stretch,
		                         &graph->nodes.items[graph->edges.items[e].from].at))
			stretch->edges[e].entries = 1;
}

/* An optimiser keeps every call and store, and no other instruction need run as the source says. */
static void check_for_effect(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;

	for (int i = 0; i < (int)graph->nodes.count; i++) {
		const struct graph_node *node = &graph->nodes.items[i];

		if (stretch->nodes[i].role != ROLE_OWN)
			continue;
		if (graph->source.may_unroll
		            ? (is_lasting(node) && !node->is_bulk) || stretch->nodes[i].in_own_loop
		            : is_lasting(node) || node->is_branch)
			return;
	}
	note_reason(&stretch->why_inexact,
	            "it only computes or copies values, which the compiler may do more or less "
	            "often than the source says");
}

void inferred_entries_find(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	struct inference inference = {.stretch = stretch,
	                              .graph = graph,
	                              .in_piece = states_make(graph),
	                              .passed = mem_array(graph->nodes.count, sizeof(uint64_t))};

	find_pieces(&inference);
	if (drop_strays(&inference))
		find_pieces(&inference);
	enter_pieces(&inference, find_heads(&inference));
	vec_foreach (piece, &inference.pieces)
		if (piece->is_head && graph->source.may_unroll)
			enter_repeats(&inference, piece);
	for (int i = 0; stretch->kind == STRETCH_LINE && i < (int)graph->nodes.count; i++)
		enter_at_each_turn(stretch, i);
	if (graph->source.is_optimised)
		check_for_effect(stretch);
	forget_pieces(&inference);
	vec_free(&inference.pieces);
	states_free(&inference.in_piece);
	free(inference.passed);
}
