/* "outer;inner WEIGHT" lines, for flame graph tools. */
#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"
#include "report/kind.h"
#include "ui/formats/render.h"

struct line {
	char *path;
	uint64_t weight;
};

typedef VEC(struct line) line_list;

/* The format has no escape for a semicolon, which Rust has in names such as [u8; 4]. */
static void add_frame(struct buffer *path, const char *name)
{
	buffer_add(path, ";", path->size != 0);

	size_t start = path->size;

	text_add_printable(path, *name ? name : "?");
	for (char *at = path->data + start; (at = strchr(at, ';'));)
		*at = ':';
}

static void collect(const struct weighted_stack *stack, void *context)
{
	struct buffer path = {0};

	if (!stack->values[0])
		return;
	for (size_t i = stack->stack->count; i--;)
		add_frame(&path, stack->stack->items[i].name);
	if (stack->leaf)
		add_frame(&path, stack->leaf);
	vec_push((line_list *)context, (struct line){buffer_take(&path), stack->values[0]});
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct line *)a)->path, ((const struct line *)b)->path);
}

void render_folded(const struct report *report, struct buffer *out)
{
	line_list lines = {0};

	if (report->kind->stacks)
		report->kind->stacks(report, collect, &lines);
	vec_sort(&lines, by_path);
	vec_foreach (line, &lines) {
		if (line != vec_last(&lines) && !by_path(line, line + 1))
			line[1].weight = count_add(line[1].weight, line->weight);
		else
			buffer_printf(out, "%s %" PRIu64 "\n", line->path, line->weight);
		free(line->path);
	}
	vec_free(&lines);
}
