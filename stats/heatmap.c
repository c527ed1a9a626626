#include "stats/heatmap.h"

#include <string.h>

#include "base/clock.h"
#include "base/macros.h"

#define CELL_COUNT_MAX ((UINT64_C(1) << 48) - 1)

static unsigned order_of(struct heatmap_cell cell)
{
	return (unsigned)cell.column << 8 | (unsigned)cell.octave;
}

/* Searches from the end, where nearly every addition lands. */
static void add_cell(struct heatmap *map, struct heatmap_cell cell)
{
	size_t at = map->cells.count;

	while (at && order_of(map->cells.items[at - 1]) > order_of(cell))
		at--;
	if (at && order_of(map->cells.items[at - 1]) == order_of(cell)) {
		struct heatmap_cell *old = &map->cells.items[at - 1];

		old->count = MIN_OF((uint64_t)old->count + cell.count, CELL_COUNT_MAX);
		return;
	}
	vec_reserve(&map->cells, map->cells.count + 1);
	memmove(&map->cells.items[at + 1], &map->cells.items[at],
	        (map->cells.count++ - at) * sizeof(cell));
	map->cells.items[at] = cell;
}

static void double_step(struct heatmap *map)
{
	struct heatmap_cell *fine = map->cells.items;
	size_t count = map->cells.count;

	map->cells.items = NULL;
	map->cells.count = map->cells.capacity = 0;
	map->step_ns *= 2;
	for (size_t i = 0; i < count; i++) {
		fine[i].column /= 2;
		add_cell(map, fine[i]);
	}
	free(fine);
}

void heatmap_add_octave(struct heatmap *map, uint64_t at_ns, unsigned octave, uint64_t count)
{
	if (!count)
		return;
	if (!map->step_ns)
		map->step_ns = NS_PER_S;
	while (at_ns / map->step_ns >= HEATMAP_COLUMNS)
		double_step(map);
	add_cell(map, (struct heatmap_cell){.column = at_ns / map->step_ns,
	                                    .octave = MIN_OF(octave, OCTAVE_COUNT - 1U),
	                                    .count = MIN_OF(count, CELL_COUNT_MAX)});
}

void heatmap_add(struct heatmap *map, uint64_t at_ns, const struct histogram *gained)
{
	vec_foreach (bin, &gained->bins)
		heatmap_add_octave(map, at_ns, octave_of_bucket(bin->bucket), bin->count);
}

void heatmap_merge(struct heatmap *into, const struct heatmap *from)
{
	if (!from->cells.count)
		return;
	if (!into->cells.count)
		into->step_ns = from->step_ns;
	while (into->step_ns < from->step_ns)
		double_step(into);
	vec_foreach (cell, &from->cells)
		heatmap_add_octave(into, cell->column * from->step_ns, cell->octave, cell->count);
}

void heatmap_free(struct heatmap *map)
{
	vec_free(&map->cells);
	map->step_ns = 0;
}
