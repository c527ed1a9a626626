#include "breakpoints/regions/origins.h"

#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/regions/graph.h"

typedef VEC(size_t) index_vec;

static bool position_in_file_of(const struct source_position *a, const struct source_position *b)
{
	return a->file == b->file || !strcmp(basename(a->file), basename(b->file));
}

bool position_equals(const struct source_position *a, const struct source_position *b)
{
	return a->line == b->line && a->column == b->column && position_in_file_of(a, b);
}

static void extend(const struct function_source *source, struct origins *origins, size_t scope,
                   const struct source_position *at)
{
	size_t origin = origins->of_scope[scope];

	if (at->line > origins->last_line[origin] &&
	    position_in_file_of(at, &source->scopes.items[origin].declared))
		origins->last_line[origin] = at->line;
}

/* The last function declared before it, but one whose code goes on past it comes first: a lambda
 * lies within the lines of another function. */
static size_t origin_of(const struct function_source *source, const struct origins *origins,
                        const index_vec *all, const struct source_position *at)
{
	uint64_t best_rank = 0;
	size_t best = 0;

	vec_foreach (origin, all) {
		const struct source_position *declared = &source->scopes.items[*origin].declared;
		uint64_t rank = declared->line | (uint64_t)(at->line <= origins->last_line[*origin])
		                                         << 32;

		if (rank > best_rank &&
		    (COMPARE(declared->line, at->line) ?: COMPARE(declared->column, at->column)) <=
		            0 &&
		    position_in_file_of(at, declared)) {
			best_rank = rank;
			best = *origin;
		}
	}
	return best;
}

void origins_find(const struct graph *graph, struct origins *out)
{
	const struct function_source *source = &graph->source;
	const struct source_scope *scopes = source->scopes.items;
	index_vec all = {0};

	out->of_scope = mem_array(source->scopes.count, sizeof(*out->of_scope));
	out->last_line = mem_array(source->scopes.count, sizeof(*out->last_line));
	out->of_row = mem_array(source->rows.count + 1, sizeof(*out->of_row));
	for (size_t i = 0; i < source->scopes.count; i++) {
		out->of_scope[i] = i;
		vec_foreach (origin, &all)
			if (position_equals(&scopes[*origin].declared, &scopes[i].declared))
				out->of_scope[i] = *origin;
		if (out->of_scope[i] == i)
			vec_push(&all, i);
		extend(source, out, i, &scopes[i].declared);
		extend(source, out, scopes[i].parent, &scopes[i].called);
	}
	/* An instruction with no row of its own may have been left under another function's. */
	vec_foreach (node, &graph->nodes)
		if (node->row_count &&
		    !source->rows.items[node->first_row + node->row_count - 1].is_statement &&
		    !node->scope)
			extend(source, out, 0, &node->at);
	vec_foreach (node, &graph->nodes)
		if (node->scope && node->row_count &&
		    origin_of(source, out, &all, &node->at) == out->of_scope[node->scope])
			extend(source, out, node->scope, &node->at);
	for (size_t i = 0; i < source->rows.count; i++)
		if (source->rows.items[i].is_statement)
			out->of_row[i] = origin_of(source, out, &all, &source->rows.items[i].at);
	vec_free(&all);
}

void origins_free(struct origins *origins)
{
	free(origins->of_scope);
	free(origins->of_row);
	free(origins->last_line);
}
