/* A stretch is the part of a region that lies in one function: some lines, or copies of an inlined
 * function that are never under way at once. It is worked out in four steps, a file each: which
 * instructions are its own, on which edges it is entered, on which it is left, and which probes see
 * those edges. */
#pragma once
#include "breakpoints/regions/graph.h"
#include "breakpoints/regions/region.h"

enum stretch_kind {
	STRETCH_COPIES,
	STRETCH_LINE,
	STRETCH_LINES,
};

#define ANY_SCOPE SIZE_MAX

enum role {
	ROLE_NEUTRAL, /* it says nothing of where control is, as a jump or a register's copy */
	ROLE_OWN,
	ROLE_FOREIGN,
};

struct stretch_node {
	uint8_t role;
	bool is_attributed; /* to the stretch by the compiler, whatever its role */
	bool has_foreign_marker;
	bool in_own_loop;
	bool is_inside; /* the clock runs while it does */
};

struct stretch_edge {
	bool turns_foreign_loop; /* it is a back edge, of a loop around the stretch or beside it */
	bool starts_foreign_loop;
	uint8_t entries; /* how often the stretch is entered on it */
};

struct stretch {
	const struct graph *graph;
	enum stretch_kind kind;
	const struct line_range *lines; /* or NULL, for copies */
	size_t home; /* the one scope whose copy of the lines it is, or ANY_SCOPE */
	bool *own_scopes;
	uint8_t *markers; /* the role of each row */
	struct stretch_node *nodes;
	struct stretch_edge *edges;
	size_t own_count;
	bool has_empty_entry; /* it is timed, but for an entry that none of its code follows */
	const char *why_inexact, *why_untimed; /* as in struct region */
};

/* stretch.c. `scopes` are the indexes of the copies. */
typedef VEC(size_t) scope_vec;
void stretch_of_copies(struct stretch *stretch, const struct graph *graph, const scope_vec *scopes);
void stretch_of_lines(struct stretch *stretch, const struct graph *graph,
                      const struct line_range *lines, size_t home);

/* The outermost scopes that have some of the lines as their own. The caller frees the list. */
scope_vec stretch_homes(const struct stretch *stretch);

void stretch_free(struct stretch *stretch);
bool stretch_has_position(const struct stretch *stretch, const struct source_position *at);

/* A call, or a part of one of the stretch's loops. */
static inline bool stretch_is_heavy(const struct stretch *stretch, int node)
{
	return stretch->graph->nodes.items[node].is_call ||
	       stretch->graph->nodes.items[node].traits.is_loop || stretch->nodes[node].in_own_loop;
}

static inline bool stretch_is_own_heavy(const struct stretch *stretch, int node)
{
	return stretch->nodes[node].role == ROLE_OWN && stretch_is_heavy(stretch, node);
}

/* The first reason stands. */
static inline void note_reason(const char **why, const char *reason)
{
	*why = *why ?: reason;
}

/* Whether control is in the stretch, in some sense that the caller defines, is worked out for every
 * node at once. The states are bits, and both are set where it depends on the path. */
enum state {
	STATE_IN = 1,
	STATE_OUT = 2,
	STATE_EITHER = STATE_IN | STATE_OUT,
};

struct states {
	uint8_t *set_by; /* by node: the state that it sets, or 0 */
	bool *resets;    /* by edge: whether it sets STATE_OUT */
	uint8_t *after;  /* by node: the result */
};

struct states states_make(const struct graph *graph);
void states_spread(struct states *states, const struct graph *graph);
uint8_t states_on_edge(const struct states *states, const struct graph *graph, int edge);
void states_free(struct states *states);

/* Adds an entry for the paths that come along the edge in STATE_OUT, further back if need be. */
void stretch_enter_if_out(struct stretch *stretch, const struct states *states, int edge);

/* marked_entries.c, for a source that marks statements. The second fails if it finds none. */
void marked_entries_of_copies(struct stretch *stretch, const scope_vec *scopes);
bool marked_entries_of_lines(struct stretch *stretch);

/* Whether the markers of a scope's entry can be told from those of its statements. */
bool marked_entries_exist(const struct graph *graph, size_t scope);

/* inferred_entries.c, for any source. */
void inferred_entries_find(struct stretch *stretch);

/* extent.c: sets is_inside, or else why_untimed. */
void extent_find(struct stretch *stretch);

/* placing.c: appends the probes. They only count unless the stretch is to be timed and can be. */
void placing_add_probes(struct stretch *stretch, bool timed, uint16_t slot, struct region *region);
