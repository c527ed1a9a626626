#include "ui/top/state/listing.h"

#include <string.h>

#include "base/macros.h"

typedef VEC(struct line) line_vec;

struct build {
	struct listing *listing;
	const struct listing_source *source;
	struct map places; /* the old lines by key, when their order is kept */
	const struct line *old_lines;
};

static uint64_t child_key(uint64_t parent, enum line_kind kind, uint64_t id)
{
	uint64_t parts[] = {parent, kind, id};

	return map_hash(parts, sizeof(parts), 0) | 1;
}

uint64_t listing_key(uint64_t id)
{
	return child_key(0, LINE_ROW, id);
}

/* Breaks ties, so that idle rows sink, and rows that were never called sink lowest. */
static int activity(const struct row *row)
{
	return (row->series.whole.calls > 0) + (row->flight.count > 0);
}

static int compare_lines(const void *left, const void *right, void *context)
{
	const struct line *a = left, *b = right;
	const struct listing *listing = context;
	int by_name = 0, order = COMPARE(b->order, a->order);

	if (!order && listing->sort != COLUMN_NAME)
		order = COMPARE(activity(b->row), activity(a->row));
	if (!order && a->row->lock && listing->sort != COLUMN_NAME)
		order = COMPARE(b->row->series.whole.calls, a->row->series.whole.calls);
	if (!order)
		by_name = strcmp(a->row->name, b->row->name);
	if (listing->inverted && listing->sort == COLUMN_NAME)
		by_name = -by_name;
	return order ? order : by_name ? by_name : COMPARE(a->row->id, b->row->id);
}

static double order_of(const struct build *build, const struct line *line)
{
	const struct listing *listing = build->listing;

	if (build->source->keep_order) {
		const struct line *old = map_get(&build->places, line->key);

		return old ? 1.0 / (double)(old - build->old_lines + 1) : 0;
	}

	double value = column_value(listing->sort, line->row, build->source->window);

	if (line->kind == LINE_CALLEE && listing->sort == COLUMN_TIME)
		value = line->share.known ? line->share.most : 0;
	return listing->inverted ? -value : value;
}

static void add_sibling(const struct build *build, line_vec *siblings, const struct line *parent,
                        struct line line)
{
	line.parent = parent ? parent->key : 0;
	line.depth = parent ? parent->depth + 1 : 0;
	line.continues = parent ? parent->continues : 0;
	line.key = child_key(line.parent, line.kind, line.row->id);
	line.function = line.kind == LINE_THREAD && parent ? parent->row : line.row;
	line.order = order_of(build, &line);
	vec_push(siblings, line);
}

static void sort_siblings(const struct build *build, line_vec *siblings, size_t from)
{
	if (siblings->count > from)
		qsort_r(siblings->items + from, siblings->count - from, sizeof(struct line),
		        compare_lines, build->listing);
}

static void add_callees(const struct build *build, const struct line *parent,
                        const struct drill *drill, line_vec *out)
{
	const struct model *model = build->source->model;

	vec_foreach (callee, &drill->callees) {
		struct row *row = map_get(&model->functions, callee->id);

		if (row)
			add_sibling(build, out, parent,
			            (struct line){.kind = LINE_CALLEE,
			                          .row = row,
			                          .share = drill_share(drill, model, row->id)});
	}
	sort_siblings(build, out, 0);
	add_sibling(build, out, parent,
	            (struct line){.kind = LINE_SELF,
	                          .row = parent->row,
	                          .share = drill_self_share(drill, model)});
}

static line_vec children_of(const struct build *build, const struct line *parent)
{
	line_vec children = {0};

	if (parent->kind == LINE_SELF || parent->depth >= LINE_DEPTH_LIMIT)
		return children;
	if (build->source->drills)
		vec_foreach (drill, build->source->drills)
			if (drill->line == parent->key)
				add_callees(build, parent, drill, &children);
	if (!build->source->by_thread)
		return children;

	size_t first_thread = children.count;

	map_foreach (entry, &parent->row->threads)
		add_sibling(build, &children, parent,
		            (struct line){.kind = LINE_THREAD, .row = entry->value});
	sort_siblings(build, &children, first_thread);
	return children;
}

/* Adds the lines, each followed by its children, and frees the vector. */
static void add_lines(const struct build *build, line_vec siblings)
{
	vec_foreach (line, &siblings) {
		if (line->depth && line != vec_last(&siblings))
			line->continues |= 1U << (line->depth - 1);
		vec_push(&build->listing->lines, *line);
		add_lines(build, children_of(build, line));
	}
	vec_free(&siblings);
}

static line_vec top_lines(const struct build *build)
{
	const struct listing_source *source = build->source;
	struct map drill_only = {0};
	line_vec lines = {0};

	if (source->drills)
		vec_foreach (drill, source->drills)
			vec_foreach (callee, &drill->callees)
				if (callee->drill_only)
					map_put(&drill_only, callee->id, callee);
	map_foreach (entry, source->rows) {
		struct row *row = entry->value;

		if (!map_get(&drill_only, row->id) &&
		    input_matches(&build->listing->filter, row->name))
			add_sibling(build, &lines, NULL, (struct line){.row = row});
	}
	map_free(&drill_only);
	sort_siblings(build, &lines, 0);
	return lines;
}

static bool find_key(struct listing *listing, uint64_t key)
{
	vec_foreach (line, &listing->lines) {
		if (line->key == key) {
			listing->cursor = (size_t)(line - listing->lines.items);
			return true;
		}
	}
	return false;
}

void listing_build(struct listing *listing, const struct listing_source *source)
{
	const struct line *selected = listing_selected(listing);
	uint64_t key = selected ? selected->key : 0;
	line_vec old = {listing->lines.items, listing->lines.count, listing->lines.capacity};
	struct build build = {listing, source, .old_lines = old.items};

	memset(&listing->lines, 0, sizeof(listing->lines));
	if (source->keep_order)
		vec_foreach (line, &old)
			map_put(&build.places, line->key, line);
	add_lines(&build, top_lines(&build));
	map_free(&build.places);
	vec_free(&old);
	if (!listing->moved)
		listing->cursor = 0;
	else if (!find_key(listing, key))
		listing->cursor = keys_move(ACTION_NONE, listing->cursor, listing->lines.count, 0);
}

void listing_free(struct listing *listing)
{
	vec_free(&listing->lines);
}

const struct line *listing_selected(const struct listing *listing)
{
	return listing->cursor < listing->lines.count ? &listing->lines.items[listing->cursor]
	                                              : NULL;
}

void listing_move(struct listing *listing, enum action motion)
{
	listing->cursor = keys_move(motion, listing->cursor, listing->lines.count, listing->page);
	listing->moved = listing->lines.count > 0;
}

bool listing_select(struct listing *listing, uint64_t key)
{
	if (!find_key(listing, key))
		return false;
	listing->moved = true;
	return true;
}

bool listing_search(struct listing *listing, const struct input *text, int direction, size_t skip)
{
	size_t count = listing->lines.count;

	for (size_t i = skip; i < count + skip && count; i++) {
		size_t at = (listing->cursor + (direction < 0 ? count - i % count : i)) % count;
		const struct line *line = &listing->lines.items[at];

		if (line->kind != LINE_SELF && input_matches(text, line->row->name))
			return listing_select(listing, line->key);
	}
	return false;
}

void listing_fit(struct listing *listing, size_t page)
{
	const struct line *lines = listing->lines.items;
	size_t count = listing->lines.count, last = listing->cursor;

	while (listing->shows_children && last + 1 < count &&
	       lines[last + 1].depth > lines[listing->cursor].depth)
		last++;
	listing->shows_children = false;
	listing->page = page;
	listing->scroll = scroll_to_show(listing->scroll, last, count, page);
	listing->scroll = scroll_to_show(listing->scroll, listing->cursor, count, page);
}

size_t scroll_to_show(size_t scroll, size_t cursor, size_t count, size_t page)
{
	if (!page || count <= page)
		return 0;
	scroll = MIN_OF(MIN_OF(scroll, cursor), count - page);
	return cursor >= scroll + page ? cursor + 1 - page : scroll;
}
