/* The Overview's tree as a flame graph. It hangs from the top, so that the arrows mean what they do
 * in the tree. A bar is solid where its threads mostly ran, and shaded where they mostly waited. */
#include <math.h>

#include "base/macros.h"
#include "base/mem.h"
#include "report/text/page.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/glyphs.h"

enum {
	NAME_WIDTH_LEAST = 3,
	CALLERS_SHOWN_LEAST = 2, /* above the cursor */
};

struct flame {
	const struct tree *tree;
	struct canvas *canvas;
	double columns; /* of one sample */
	int top;        /* the depth that the first line shows */
};

static void draw_bar(const struct flame *flame, uint32_t id, int left, int right)
{
	const struct call_node *node = tree_node(flame->tree, id);
	struct pen pen = {flame->canvas, left, (int)node->depth - flame->top};
	bool runs = node->total[WEIGHT_RUNNING] > node->total[WEIGHT_ALL] / 2;
	bool is_cursor = id == flame->tree->cursor;
	enum style style = runs                       ? STYLE_HEAT + 1
	                   : node->total[WEIGHT_WORK] ? STYLE_ACCENT
	                                              : STYLE_DIM;

	if (is_cursor)
		pen_text(&pen, STYLE_CURSOR, ">");
	else
		pen_glyph(&pen, style, glyphs()->edge, 1);
	if (right - pen.x >= NAME_WIDTH_LEAST)
		pen_name(&pen, is_cursor ? STYLE_CURSOR : STYLE_PLAIN, node->frame.name,
		         right - pen.x);
	pen.x += pen.x > left + 1;
	pen_glyph(&pen, style, glyphs()->heat[runs ? HEAT_LEVELS - 1 : 0], right - pen.x);
}

static void draw_children(const struct flame *flame, uint32_t parent, double left)
{
	if ((int)tree_node(flame->tree, parent)->depth + 1 - flame->top >= flame->canvas->height)
		return;
	tree_foreach_child (child, flame->tree, parent) {
		double right = left + (double)tree_node(flame->tree, child)->total[WEIGHT_ALL] *
		                              flame->columns;
		int first = (int)lround(left), end = (int)lround(right);

		if (first < end) {
			draw_bar(flame, child, first, end);
			draw_children(flame, child, left);
		}
		left = right;
	}
}

/* The graph scrolls so that the cursor's callees are in sight, as far as there is room. */
static int first_depth(const struct tree *tree, uint64_t least, int height)
{
	int depth = (int)tree_node(tree, tree->cursor)->depth, deepest = depth;

	for (uint32_t id = tree->cursor + 1; id < tree->calls.nodes.count; id++) {
		const struct call_node *node = tree_node(tree, id);

		if (!node->is_leaf && node->total[WEIGHT_ALL] >= least &&
		    tree_leads_to(tree, tree->cursor, id))
			deepest = MAX_OF(deepest, (int)node->depth);
	}

	int above = MIN_OF(CALLERS_SHOWN_LEAST, height - 1);

	return MAX_OF(MIN_OF(deepest - height + 1, depth - above), 1);
}

static void draw_caption(const struct tree *tree, struct canvas *canvas)
{
	const struct call_node *node = tree_node(tree, tree->cursor);
	char *place = report_frame_location(&node->frame);
	char *state = tree_describe(tree, tree->cursor, false);
	struct pen pen = {canvas, 1, 0};

	pen_printf(&pen, STYLE_ACCENT, "%s ",
	           share_of(node->total[WEIGHT_ALL], tree_node(tree, CALL_ROOT)->total[WEIGHT_ALL])
	                   .text);
	pen_name(&pen, STYLE_BOLD, node->frame.name, canvas->width / 2);
	pen_printf(&pen, STYLE_DIM, "%s%s  ", *place ? "  " : "", place);
	pen_sentence(&pen, STYLE_PLAIN, state);
	free(place);
	free(state);
}

void draw_flame(struct overview *overview, struct canvas *canvas)
{
	const struct tree *tree = &overview->tree;
	uint64_t all = MAX_OF(tree_node(tree, CALL_ROOT)->total[WEIGHT_ALL], 1);
	struct canvas rest = *canvas, caption = canvas_take_top(&rest, 1);

	overview->flame_least = all / (uint64_t)canvas->width + 1;
	draw_caption(tree, &caption);
	draw_children(&(struct flame){tree, &rest, (double)rest.width / (double)all,
	                              first_depth(tree, overview->flame_least, rest.height)},
	              CALL_ROOT, 0);
}
