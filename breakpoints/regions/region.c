#include "breakpoints/regions/region.h"

#include <string.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/mem.h"
#include "breakpoints/plan/survey.h"
#include "breakpoints/regions/stretch.h"
#include "symbols/dwarf/inlined.h"
#include "symbols/image.h"
#include "symbols/lookup/lines.h"

enum {
	NODES_KEPT = 1 << 18 /* in the graphs that wait to be used again */
};

struct regions {
	struct image *img;
	struct survey *survey;
	struct map graphs; /* by their function's address */
	size_t nodes;
};

struct regions *regions_open(struct image *img)
{
	struct regions *regions = mem_zalloc(sizeof(*regions));

	regions->img = img;
	regions->survey = survey_open(img);
	return regions;
}

static void forget_graphs(struct regions *regions)
{
	map_foreach (entry, &regions->graphs)
		graph_free(entry->value);
	map_free(&regions->graphs);
	regions->nodes = 0;
}

void regions_close(struct regions *regions)
{
	if (!regions)
		return;
	forget_graphs(regions);
	survey_close(regions->survey);
	free(regions);
}

/* The graph of the function that holds addr, until the next call. NULL if there is none, or if that
 * function is in `done` already. */
static const struct graph *next_graph(struct regions *regions, uint64_t addr, struct map *done)
{
	const struct code_range *range = image_range_at(regions->img, addr);

	addr = range ? range->owner ?: range->addr : 0;
	if (!addr || map_get(done, addr))
		return NULL;
	map_put(done, addr, done);
	struct graph *graph = map_get(&regions->graphs, addr);

	if (graph)
		return graph;
	if (regions->nodes > NODES_KEPT)
		forget_graphs(regions);
	graph = graph_make(regions->survey, addr);
	if (graph) {
		regions->nodes += graph->nodes.count;
		map_put(&regions->graphs, addr, graph);
	}
	return graph;
}

/* Returns the address of an instruction that an entry leads to, or 0. */
static uint64_t check_entries(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	uint64_t addr = 0;

	for (size_t i = 0; i < graph->edges.count; i++) {
		const struct graph_edge *edge = &graph->edges.items[i];

		if (!stretch->edges[i].entries)
			continue;
		addr = addr ?: graph->nodes.items[edge->to].addr;
		if (edge->from != NO_NODE && graph->nodes.items[edge->from].in_vector_loop &&
		    graph->nodes.items[edge->to].in_vector_loop)
			stretch->why_inexact = stretch->why_untimed =
			        "the compiler vectorised the loop around it";
	}
	return addr;
}

/* An optimiser may drop a path that makes no call, or take it once for all the turns of a loop.
 * With no markers, several calls on a line may also be those of turns that it has joined. */
static bool may_lack_work(const struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	size_t calls = 0;
	bool has_branch = false;

	for (size_t i = 0; i < graph->nodes.count; i++) {
		const struct graph_node *node = &graph->nodes.items[i];

		if (stretch->nodes[i].role != ROLE_OWN)
			continue;
		calls += node->is_call;
		has_branch |= node->is_branch && !node->is_call;
	}
	bool may_be_joined =
	        calls > 1 && stretch->kind == STRETCH_LINE && !graph->source.marks_statements;

	return graph->source.may_unroll && (!calls || has_branch || may_be_joined);
}

/* Frees the stretch, whose entries are known. */
static void add_stretch(struct region *region, struct stretch *stretch, size_t copies, bool timed,
                        uint16_t slot)
{
	uint64_t addr = check_entries(stretch);

	if (addr && timed)
		extent_find(stretch);
	if (addr) {
		placing_add_probes(stretch, timed, slot, region);
		region->addr = region->addr ?: addr;
		region->copies += copies;
		region->may_lack_work |= may_lack_work(stretch);
		region->inexact += stretch->why_inexact ? copies : 0;
		region->untimed += !timed || stretch->why_untimed ? copies : 0;
		note_reason(&region->why_inexact, stretch->why_inexact);
		note_reason(&region->why_untimed, timed ? stretch->why_untimed : NULL);
		if (stretch->has_empty_entry && !stretch->why_untimed) {
			region->untimed++;
			note_reason(&region->why_untimed,
			            "the compiler left some of its calls no instructions");
		}
	}
	stretch_free(stretch);
}

static struct region *keep_if_any(struct region *region)
{
	if (region->copies)
		return region;
	region_free(region);
	return NULL;
}

/* ---- Lines ---- */

/* A line with instructions and no marker continues a statement, or has lost its marker along with
 * the branch or the loop that it was in. A function's last line never has one. */
static void infer_unmarked_lines(struct stretch *stretch)
{
	const struct graph *graph = stretch->graph;
	const char *reason = "the compiler marked no statement there";

	for (size_t i = 0; i < graph->edges.count; i++)
		if (graph->edges.items[i].kind == EDGE_RETURN &&
		    stretch->nodes[graph->edges.items[i].from].role == ROLE_OWN)
			reason = NULL;
	if (graph->source.marks_statements)
		note_reason(&stretch->why_inexact, reason);
	inferred_entries_find(stretch);
}

static void add_lines(struct region *region, const struct graph *graph,
                      const struct line_range *lines)
{
	bool timed = lines->first != lines->last;
	struct stretch stretch;

	stretch_of_lines(&stretch, graph, lines, ANY_SCOPE);
	scope_vec homes = stretch_homes(&stretch);

	if (graph->source.marks_statements && marked_entries_of_lines(&stretch)) {
		vec_foreach (home, &homes)
			if (function_source_recurs(&graph->source, *home))
				stretch.why_inexact = stretch.why_untimed =
				        "the compiler inlined a recursion in it";
		add_stretch(region, &stretch, 1, timed, 0);
		homes.count = 0;
	} else {
		stretch_free(&stretch);
	}
	for (size_t i = 0; i < homes.count; i++) {
		stretch_of_lines(&stretch, graph, lines, homes.items[i]);
		infer_unmarked_lines(&stretch);
		add_stretch(region, &stretch, 1, timed, (uint16_t)i);
	}
	vec_free(&homes);
}

struct region *region_of_lines(struct regions *regions, const struct line_range *lines)
{
	struct region *region = mem_zalloc(sizeof(*region));
	struct line_search search = {0};
	struct map done = {0};

	lines_find(regions->img, lines, &search);
	vec_foreach (addr, &search.code) {
		const struct graph *graph = next_graph(regions, *addr, &done);

		if (graph)
			add_lines(region, graph, lines);
	}
	if (search.file)
		region->location = mem_printf("%s:%u", search.file, lines->first);
	region->has_many_files = search.has_many_files;
	vec_free(&search.code);
	map_free(&done);
	return keep_if_any(region);
}

/* ---- Copies ---- */

static bool is_copy_of(const struct source_scope *scope, const struct inlined_copies *function)
{
	return !scope->is_own_part && scope->identity == function->identity &&
	       !strcmp(scope->raw, function->entry_name);
}

static void add_stretch_of_copies(struct region *region, const struct graph *graph,
                                  const scope_vec *scopes, uint16_t slot)
{
	size_t first = scopes->items[0];
	struct stretch stretch;

	stretch_of_copies(&stretch, graph, scopes);
	if (marked_entries_exist(graph, first)) {
		marked_entries_of_copies(&stretch, scopes);
	} else {
		if (graph->source.marks_statements && !graph->source.scopes.items[first].entry)
			stretch.why_inexact = "the compiler did not mark where it begins";
		inferred_entries_find(&stretch);
	}
	add_stretch(region, &stretch, scopes->count, true, slot);
}

/* gcc merges the like ends of two copies, and gives the result to one. So its copies are taken
 * together, unless they lie in one another. */
static void add_copies(struct region *region, const struct graph *graph,
                       const struct inlined_copies *function)
{
	const struct function_source *source = &graph->source;
	scope_vec marked = {0};
	bool is_recursion = false;
	uint16_t slot = 0;

	for (size_t i = 1; i < source->scopes.count; i++)
		is_recursion |= is_copy_of(&source->scopes.items[i], function) &&
		                function_source_recurs(source, i);
	for (size_t i = 1; i < source->scopes.count; i++) {
		const struct source_scope *scope = &source->scopes.items[i];

		if (!is_copy_of(scope, function))
			continue;
		if (!region->location && *scope->declared.file && scope->declared.line)
			region->location =
			        mem_printf("%s:%u", scope->declared.file, scope->declared.line);
		if (!is_recursion && marked_entries_exist(graph, i))
			vec_push(&marked, i);
		else
			add_stretch_of_copies(region, graph, &(scope_vec){&i, 1, 1}, slot++);
	}
	if (marked.count)
		add_stretch_of_copies(region, graph, &marked, slot);
	vec_free(&marked);
}

struct region *region_of_copies(struct regions *regions, const struct inlined_copies *function)
{
	struct region *region = mem_zalloc(sizeof(*region));
	struct map done = {0};

	region->is_inlined = true;
	for (size_t i = 0; i < function->host_count; i++) {
		const struct graph *graph = next_graph(regions, function->hosts[i], &done);

		if (graph)
			add_copies(region, graph, function);
	}
	if (region->copies < function->count) {
		region->inexact += function->count - region->copies;
		note_reason(&region->why_inexact, "none of its instructions is known to run");
		region->copies = region->copies ? function->count : 0;
	}
	map_free(&done);
	return keep_if_any(region);
}

/* ---- Using one ---- */

void region_free(struct region *region)
{
	if (!region)
		return;
	vec_free(&region->probes);
	free(region->location);
	free(region);
}

static void add_caveat(struct buffer *text, const struct region *region, size_t copies,
                       const char *what, const char *why)
{
	if (!why)
		return;
	buffer_printf(text, "%s%s", text->size ? "; " : "", what);
	if (copies < region->copies)
		buffer_printf(text, " in %zu of its %zu copies", copies, region->copies);
	buffer_printf(text, ": %s", why);
}

char *region_caveat(const struct region *region)
{
	struct buffer text = {0};

	if (region->why_inexact && region->why_inexact == region->why_untimed &&
	    region->inexact == region->untimed) {
		add_caveat(&text, region, region->inexact, "not timed, and the count may be wrong",
		           region->why_inexact);
	} else {
		add_caveat(&text, region, region->inexact, "the count may be wrong",
		           region->why_inexact);
		add_caveat(&text, region, region->untimed, "counted but not timed",
		           region->why_untimed);
	}
	if (region->has_many_files)
		buffer_printf(&text,
		              "%sseveral files have that name; give more of the path for one",
		              text.size ? "; " : "");
	return text.size ? buffer_take(&text) : NULL;
}
