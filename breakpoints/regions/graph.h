/* The flow of control through one function and its split-off parts, an instruction to a node, with
 * the source that each came from. Nodes and edges are named by their indexes. */
#pragma once
#include "breakpoints/code/traits.h"
#include "breakpoints/regions/origins.h"
#include "symbols/dwarf/function_source.h"

struct survey;

enum {
	NO_NODE = -1,
	NO_EDGE = -1
};

enum edge_kind {
	EDGE_FALL,     /* on to the next instruction */
	EDGE_BRANCH,   /* a jump or a taken branch within one unit */
	EDGE_FAR,      /* the same, to another part of the function */
	EDGE_RESUME,   /* back from a call or a system call */
	EDGE_INDIRECT, /* through a table or a pointer */
	EDGE_THROW,    /* from a call to its landing pad */
	EDGE_START,    /* from NO_NODE: the caller, or something unknown */
	EDGE_RETURN,   /* to NO_NODE */
	EDGE_TAIL,     /* to NO_NODE, by a jump to another function */
};

struct graph_edge {
	int from, to;
	int next_out, next_in;
	uint8_t kind;
	bool is_back; /* it closes a loop */
};

struct graph_node {
	uint64_t addr; /* 0 for the one node that all jumps through a pointer pass through */
	int first_out, first_in;
	struct instruction_traits traits;
	uint8_t size;
	bool is_call;     /* or a system call, or a jump to another function */
	bool is_branch;   /* a return counts, and a jump that always goes to one place does not */
	bool is_filler;   /* padding, or such a jump */
	bool is_bulk;     /* it fills or copies memory, as a compiler may do in place of a loop */
	bool is_fixed;    /* no probe fits on it */
	bool should_stay; /* a probe is better put beside it */
	bool in_vector_loop; /* each turn may stand for several of the source's */

	struct source_position at;
	size_t scope;                /* the innermost that holds it */
	size_t first_row, row_count; /* the rows at its own address */
};

struct graph {
	struct image *img;
	struct function_source source;
	VEC(struct graph_node) nodes; /* by address */
	VEC(struct graph_edge) edges;
	VEC(int) order;         /* the nodes, each before all that it leads to but by back edges */
	int start;              /* the function's first instruction */
	struct origins origins; /* empty unless the source marks statements */
};

/* The graph of the function that holds addr, or NULL if DWARF does not describe one there. */
struct graph *graph_make(struct survey *survey, uint64_t addr);
void graph_free(struct graph *graph); /* accepts NULL */

int graph_node_at(const struct graph *graph, uint64_t addr); /* that starts there, or NO_NODE */

#define graph_foreach_out(e, graph, node)                                                          \
	for (int e = (graph)->nodes.items[node].first_out; (e) != NO_EDGE;                         \
	     (e) = (graph)->edges.items[e].next_out)
#define graph_foreach_in(e, graph, node)                                                           \
	for (int e = (graph)->nodes.items[node].first_in; (e) != NO_EDGE;                          \
	     (e) = (graph)->edges.items[e].next_in)

/* The node that always runs just after or before this one, in its basic block; or NO_NODE. Calls do
 * not end a block. */
int graph_next_in_block(const struct graph *graph, int node);
int graph_previous_in_block(const struct graph *graph, int node);

typedef VEC(int) node_vec;
