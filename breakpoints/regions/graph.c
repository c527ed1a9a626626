#include "breakpoints/regions/graph.h"

#include <fnmatch.h>
#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/code/code_private.h"
#include "breakpoints/plan/survey.h"
#include "symbols/frames.h"
#include "symbols/lookup/go_source.h"

enum {
	LONGEST_VECTOR_LOOP = 4096
};

struct builder {
	struct graph *graph;
	struct survey *survey;
	struct code *code;
	VEC(const struct body *) bodies; /* by address */
	int hub;                         /* the first node, for jumps through a pointer */
};

int graph_node_at(const struct graph *graph, uint64_t addr)
{
	const struct graph_node *node = vec_floor(&graph->nodes, addr, addr);

	return node && addr && node->addr == addr ? (int)(node - graph->nodes.items) : NO_NODE;
}

static void add_edge(struct graph *graph, int from, int to, enum edge_kind kind)
{
	struct graph_edge edge = {from, to, NO_EDGE, NO_EDGE, kind, false};
	int index = (int)graph->edges.count;

	if (to == NO_NODE && kind != EDGE_RETURN && kind != EDGE_TAIL)
		return;
	if (from != NO_NODE) {
		edge.next_out = graph->nodes.items[from].first_out;
		graph->nodes.items[from].first_out = index;
	}
	if (to != NO_NODE) {
		edge.next_in = graph->nodes.items[to].first_in;
		graph->nodes.items[to].first_in = index;
	}
	vec_push(&graph->edges, edge);
}

/* ---- Nodes ---- */

static void find_bodies(struct builder *builder)
{
	uint64_t done = 0;

	vec_foreach (span, &builder->graph->source.scopes.items[0].spans) {
		const struct unit *unit;

		for (uint64_t addr = MAX_OF(span->start, done);
		     addr < span->end && (unit = code_unit_at(builder->code, addr)) &&
		     unit->addr >= done && unit->addr + unit->size > addr;
		     addr = done = unit->addr + unit->size)
			vec_push(&builder->bodies, body_of(unit));
	}
}

static void add_nodes(struct graph *graph, const struct body *body)
{
	vec_foreach (step, &body->steps) {
		if (!step_is_reached(step))
			continue;
		struct graph_node node = {
		        .addr = step_addr(body, step),
		        .first_out = NO_EDGE,
		        .first_in = NO_EDGE,
		        .traits = instruction_traits(body->bytes + step->offset, step->size),
		        .size = step->size,
		        .is_filler = (step->flags & STEP_PADDING) || step->kind == INSTRUCTION_JUMP,
		        .is_fixed = plan_why_fixed(body, step) || (step->flags & STEP_NEWER),
		        .should_stay = step->flags & STEP_STAYS,
		        .at.file = ""};

		node.is_call = !node.is_filler &&
		               (kind_is_call(step->kind) || step->kind == INSTRUCTION_FIXED);
		node.is_branch =
		        !node.is_filler && !node.is_call && step->kind != INSTRUCTION_PLAIN;
		node.is_bulk = node.traits.is_loop;
		vec_push(&graph->nodes, node);
	}
}

/* A child comes after its parent, so it is painted over it. */
static void add_source(struct graph *graph)
{
	const struct function_source *source = &graph->source;
	size_t row = 0;

	vec_foreach (node, &graph->nodes) {
		while (row < source->rows.count && source->rows.items[row].addr < node->addr)
			row++;
		node->first_row = row;
		while (row < source->rows.count && source->rows.items[row].addr == node->addr)
			row++;
		node->row_count = row - node->first_row;
		if (row)
			node->at = source->rows.items[row - 1].at;
	}
	for (size_t i = 1; i < source->scopes.count; i++) {
		vec_foreach (span, &source->scopes.items[i].spans) {
			struct graph_node *node = vec_floor(&graph->nodes, addr, span->start);

			for (; node && node <= vec_last(&graph->nodes) && node->addr < span->end;
			     node++)
				if (node->addr >= span->start)
					node->scope = i;
		}
	}
}

/* ---- Edges ---- */

static bool is_one_of(const char *name, const char *const *globs)
{
	while (*globs && fnmatch(*globs, name, 0) != 0)
		globs++;
	return *globs;
}

static bool is_bulk(const char *callee)
{
	static const char *const names[] = {"memset", "memcpy", "memmove", "runtime.memclr*", NULL};

	return is_one_of(callee, names);
}

/* Whatever follows a call of one of these belongs to another path. */
static bool never_returns(const char *callee)
{
	static const char *const names[] = {"abort",
	                                    "exit",
	                                    "_exit",
	                                    "__assert*fail",
	                                    "__*_chk_fail",
	                                    "*longjmp*",
	                                    "__cxa_throw*",
	                                    "__cxa_rethrow",
	                                    "_Unwind_Resume",
	                                    "_ZSt*__throw_*",
	                                    "_ZSt9terminatev",
	                                    "*4core9panicking*",
	                                    "*4core*_fail*",
	                                    "runtime.panic*",
	                                    "runtime.gopanic",
	                                    "runtime.throw",
	                                    NULL};

	return is_one_of(callee, names);
}

static void add_call_edges(struct builder *builder, int from, const struct step *step, int next)
{
	struct graph *graph = builder->graph;
	struct graph_node *node = &graph->nodes.items[from];
	const char *callee = survey_callee_name(builder->survey, node->addr) ?: "";
	const struct unit *unit =
	        step->kind == INSTRUCTION_CALL && next != NO_NODE &&
	                        (step[1].flags & (STEP_TARGET | STEP_REFERRED | STEP_PADDING))
	                ? code_unit_at(builder->code, step->target)
	                : NULL;

	node->is_bulk = is_bulk(callee);
	if (!never_returns(callee) && !(unit && !unit->problem && !unit->exit_count))
		add_edge(graph, from, next, EDGE_RESUME);
	add_edge(graph, from, graph_node_at(graph, image_landing_pad_for(graph->img, node->addr)),
	         EDGE_THROW);
}

static void add_tail(struct builder *builder, int from)
{
	struct graph_node *node = &builder->graph->nodes.items[from];

	node->is_call = true;
	node->is_filler = false;
	node->is_bulk = is_bulk(survey_callee_name(builder->survey, node->addr) ?: "");
	add_edge(builder->graph, from, NO_NODE, EDGE_TAIL);
}

static void add_indirect_edges(struct builder *builder, const struct body *body,
                               const struct step *step, int from)
{
	address_vec targets = {0};
	bool leaves = false;
	uint64_t last = 0;

	vec_foreach (exit, &body->exits)
		leaves |= exit->addr == step_addr(body, step) && exit->kind == EXIT_INDIRECT;
	if (step->flags & STEP_TABLE)
		indirect_examine(builder->code, body, step, &targets);
	vec_sort(&targets, address_compare);
	vec_foreach (target, &targets) {
		if (*target != last)
			add_edge(builder->graph, from, graph_node_at(builder->graph, *target),
			         EDGE_INDIRECT);
		last = *target;
	}
	if (leaves && !targets.count)
		add_tail(builder, from);
	else if (!targets.count)
		add_edge(builder->graph, from, builder->hub, EDGE_INDIRECT);
	vec_free(&targets);
}

static void add_edges(struct builder *builder, const struct body *body, const struct step *step)
{
	struct graph *graph = builder->graph;
	uint64_t addr = step_addr(body, step);
	int from = graph_node_at(graph, addr);
	int next =
	        step < vec_last(&body->steps) ? graph_node_at(graph, addr + step->size) : NO_NODE;

	if (kind_is_branch(step->kind)) {
		int to = graph_node_at(graph, step->target);

		if (to == NO_NODE)
			add_tail(builder, from);
		else
			add_edge(graph, from, to,
			         body_holds(body, step->target) ? EDGE_BRANCH : EDGE_FAR);
	}
	if (kind_is_call(step->kind))
		add_call_edges(builder, from, step, next);
	else if (step->kind == INSTRUCTION_RETURN)
		add_edge(graph, from, NO_NODE, EDGE_RETURN);
	else if (step->kind == INSTRUCTION_JUMP_INDIRECT)
		add_indirect_edges(builder, body, step, from);
	else if (kind_goes_on(step->kind))
		add_edge(graph, from, next,
		         step->kind == INSTRUCTION_FIXED ? EDGE_RESUME : EDGE_FALL);
}

/* A jump through a pointer may lead to any instruction whose address is taken. */
static void add_hub_edges(struct builder *builder, const struct body *body)
{
	struct graph *graph = builder->graph;

	if (graph->nodes.items[builder->hub].first_in == NO_EDGE)
		return;
	vec_foreach (step, &body->steps) {
		int to = step->flags & STEP_REFERRED ? graph_node_at(graph, step_addr(body, step))
		                                     : NO_NODE;
		bool is_explained = to == NO_NODE || to == graph->start;

		for (int e = is_explained ? NO_EDGE : graph->nodes.items[to].first_in; e != NO_EDGE;
		     e = graph->edges.items[e].next_in)
			is_explained |= graph->edges.items[e].kind == EDGE_THROW ||
			                graph->edges.items[e].kind == EDGE_FAR;
		if (!is_explained)
			add_edge(graph, builder->hub, to, EDGE_INDIRECT);
	}
}

/* ---- Loops ---- */

enum visit {
	UNSEEN,
	OPEN,
	FINISHED
};

/* A search in depth, which appends the nodes as it finishes them. */
static void search_from(struct graph *graph, int root, uint8_t *visits)
{
	struct place_in_search {
		int node, edge;
	};
	VEC(struct place_in_search) path = {0};

	add_edge(graph, NO_NODE, root, EDGE_START);
	visits[root] = OPEN;
	vec_push(&path, (struct place_in_search){root, graph->nodes.items[root].first_out});
	while (path.count) {
		struct place_in_search *top = vec_last(&path);

		if (top->edge == NO_EDGE) {
			visits[top->node] = FINISHED;
			vec_push(&graph->order, top->node);
			path.count--;
			continue;
		}
		struct graph_edge *edge = &graph->edges.items[top->edge];

		top->edge = edge->next_out;
		if (edge->to == NO_NODE)
			continue;
		edge->is_back = visits[edge->to] == OPEN;
		if (visits[edge->to] != UNSEEN)
			continue;
		visits[edge->to] = OPEN;
		vec_push(&path, (struct place_in_search){edge->to,
		                                         graph->nodes.items[edge->to].first_out});
	}
	vec_free(&path);
}

static void find_order(struct graph *graph)
{
	uint8_t *visits = mem_zalloc(graph->nodes.count);

	search_from(graph, graph->start, visits);
	for (int any = 0; any < 2; any++)
		for (int i = 1; i < (int)graph->nodes.count; i++)
			if (visits[i] == UNSEEN &&
			    (any || graph->nodes.items[i].first_in == NO_EDGE))
				search_from(graph, i, visits);
	for (size_t i = 0, j = graph->order.count - 1; i < j; i++, j--) {
		int node = graph->order.items[i];

		graph->order.items[i] = graph->order.items[j];
		graph->order.items[j] = node;
	}
	free(visits);
}

/* A vectorised loop has no loop inside it, makes no call, and stores only whole vectors. */
static void mark_if_vector_loop(struct graph *graph, const struct graph_edge *back)
{
	node_vec body = {0};
	struct map seen = {0};
	bool may_be = true, has_vector = false;

	vec_push(&body, back->from);
	map_put(&seen, (uint64_t)back->from, graph);
	for (size_t i = 0; may_be && i < body.count; i++) {
		const struct graph_node *node = &graph->nodes.items[body.items[i]];

		has_vector |= node->traits.is_vector;
		may_be = !node->is_call && (!node->traits.stores || node->traits.is_vector) &&
		         i < LONGEST_VECTOR_LOOP;
		if (body.items[i] == back->to)
			continue;
		graph_foreach_in (e, graph, body.items[i]) {
			const struct graph_edge *edge = &graph->edges.items[e];

			if (edge->is_back || edge->from == NO_NODE) {
				may_be = false;
			} else if (!map_get(&seen, (uint64_t)edge->from)) {
				map_put(&seen, (uint64_t)edge->from, graph);
				vec_push(&body, edge->from);
			}
		}
	}
	for (size_t i = 0; may_be && has_vector && i < body.count; i++)
		graph->nodes.items[body.items[i]].in_vector_loop = true;
	map_free(&seen);
	vec_free(&body);
}

/* ---- The whole ---- */

static bool build(struct builder *builder, uint64_t addr)
{
	struct graph *graph = builder->graph;
	const struct code_range *range = image_range_at(graph->img, addr);

	if (!range || !(go_source_is_needed(graph->img) ? go_source_read : function_source_read)(
	                      graph->img, addr, &graph->source))
		return false;
	find_bodies(builder);
	vec_push(&graph->nodes, (struct graph_node){.first_out = NO_EDGE,
	                                            .first_in = NO_EDGE,
	                                            .is_filler = true,
	                                            .is_fixed = true,
	                                            .at.file = ""});
	vec_foreach (body, &builder->bodies)
		add_nodes(graph, *body);
	graph->start = graph_node_at(graph, range->owner ?: range->addr);
	if (graph->start == NO_NODE)
		return false;
	add_source(graph);
	if (graph->source.marks_statements)
		origins_find(graph, &graph->origins);
	vec_foreach (body, &builder->bodies)
		vec_foreach (step, &(*body)->steps)
			if (step_is_reached(step))
				add_edges(builder, *body, step);
	vec_foreach (body, &builder->bodies)
		add_hub_edges(builder, *body);
	find_order(graph);
	vec_foreach (edge, &graph->edges)
		if (edge->is_back && graph->source.may_unroll)
			mark_if_vector_loop(graph, edge);
	return true;
}

struct graph *graph_make(struct survey *survey, uint64_t addr)
{
	struct builder builder = {.graph = mem_zalloc(sizeof(struct graph)),
	                          .survey = survey,
	                          .code = survey_code(survey)};

	builder.graph->img = code_image(builder.code);
	bool is_built = build(&builder, addr);

	vec_free(&builder.bodies);
	if (is_built)
		return builder.graph;
	graph_free(builder.graph);
	return NULL;
}

void graph_free(struct graph *graph)
{
	if (!graph)
		return;
	function_source_free(&graph->source);
	origins_free(&graph->origins);
	vec_free(&graph->nodes);
	vec_free(&graph->edges);
	vec_free(&graph->order);
	free(graph);
}

static int only_successor(const struct graph *graph, int node)
{
	int only = NO_NODE, count = 0;

	graph_foreach_out (e, graph, node) {
		if (graph->edges.items[e].kind == EDGE_THROW)
			continue;
		only = graph->edges.items[e].is_back ? NO_NODE : graph->edges.items[e].to;
		count++;
	}
	return count == 1 ? only : NO_NODE;
}

static int only_predecessor(const struct graph *graph, int node)
{
	int first = graph->nodes.items[node].first_in;

	return first != NO_EDGE && graph->edges.items[first].next_in == NO_EDGE
	               ? graph->edges.items[first].from
	               : NO_NODE;
}

int graph_next_in_block(const struct graph *graph, int node)
{
	int next = only_successor(graph, node);

	return next != NO_NODE && only_predecessor(graph, next) == node ? next : NO_NODE;
}

int graph_previous_in_block(const struct graph *graph, int node)
{
	int previous = only_predecessor(graph, node);

	return previous != NO_NODE && only_successor(graph, previous) == node ? previous : NO_NODE;
}
