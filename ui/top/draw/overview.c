/* The Overview: a call tree of where the time goes, and the line beneath it. */
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/text/page.h"
#include "sampler/sampler.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/glyphs.h"
#include "ui/top/terminal/widgets.h"

enum {
	SHARE_WIDTH = 6,
	GAP = 2,
	MARK_WIDTH = 2,
	INDENT_PARTS = 5, /* levels are two columns apart if they take no more than this part */
	STATE_WIDTH_LEAST = 7,
	NAME_WIDTH_LEAST = 12,  /* a location is left out before the name gets shorter than this */
	SELF_SCREEN_WIDTH = 60, /* a narrower screen has no SELF column */
	OWN_STATE_PARTS = 10,   /* an open line has a state if this part of its time is its own */
	FOOTER_HEIGHT_LEAST = 6,
};

struct tree_page {
	const struct tree *tree;
	int name_width, state_width, indent;
	bool has_self;
};

/* The caller frees it. */
static char *state_of(const struct tree *tree, const struct outline_line *line)
{
	uint64_t total = tree_node(tree, line->node)->total[WEIGHT_ALL];

	if (tree->inverted ? !line->depth : !line->is_open)
		return tree_describe(tree, line->last, false);
	if (!tree->inverted && tree_self(tree, line->last) > total / OWN_STATE_PARTS)
		return tree_describe(tree, line->last, true);
	return mem_strdup("");
}

/* The innermost or the outermost function of a fold that has a name, if any has. */
static const struct call_node *end_of_fold(const struct tree *tree, const struct outline_line *line,
                                           bool innermost)
{
	uint32_t found = innermost ? line->last : line->node;

	for (uint32_t id = line->last; id >= line->node; id = tree_node(tree, id)->parent) {
		if (!frame_is_named(&tree_node(tree, id)->frame))
			continue;
		found = id;
		if (innermost)
			break;
	}
	return tree_node(tree, found);
}

static void draw_fold(const struct tree *tree, const struct outline_line *line, struct pen *pen,
                      int end)
{
	const struct call_node *first = end_of_fold(tree, line, false);
	const struct call_node *last = end_of_fold(tree, line, true);
	char *count = mem_printf("  %u calls", tree_node(tree, line->last)->depth -
	                                               tree_node(tree, line->node)->depth + 1);
	int first_room =
	        end - pen->x - pen_measure(last->frame.name) - pen_measure(glyphs()->ellipsis) - 2;

	if (first != last &&
	    first_room >= MIN_OF(pen_measure(first->frame.name), 2 * NAME_WIDTH_LEAST)) {
		pen_name(pen, STYLE_DIM, first->frame.name, first_room);
		pen->x++;
		pen_glyph(pen, STYLE_DIM, glyphs()->ellipsis, 1);
		pen->x++;
	}
	pen_name(pen, STYLE_DIM, last->frame.name, end - pen->x);
	if (pen->x + pen_measure(count) <= end)
		pen_text(pen, STYLE_DIM, count);
	free(count);
}

static void draw_function(const struct call_node *node, struct pen *pen, int end)
{
	const struct report_frame *frame = &node->frame;
	char *place = report_frame_location(frame);
	bool is_own = frame_is_own(frame);
	int name_least = is_own ? MIN_OF(pen_measure(frame->name), NAME_WIDTH_LEAST)
	                        : pen_measure(frame->name);
	int room = end - pen->x - pen_measure(place) - GAP;
	bool has_place = *place && room >= name_least;

	pen_name(pen,
	         !node->total[WEIGHT_WORK] ? STYLE_DIM
	         : is_own                  ? STYLE_BOLD
	                                   : STYLE_PLAIN,
	         frame->name, has_place ? room : end - pen->x);
	if (has_place)
		pen_printf(pen, is_own ? STYLE_ACCENT : STYLE_DIM, "  %s", place);
	free(place);
}

/* A path that is too long loses its folders, and not its file's name. */
static void draw_doing(struct pen *pen, enum style style, const char *text)
{
	const char *path = strstr(text, " on /");

	if (!path || pen_measure(text) <= pen_room(pen) || strstr(path, " or ")) {
		pen_sentence(pen, style, text);
		return;
	}

	char *brief = mem_printf("%.*s on %s%s", (int)(path - text), text, glyphs()->ellipsis,
	                         strrchr(path, '/'));

	pen_sentence(pen, style, brief);
	free(brief);
}

/* A narrow column has only the verb, which follows any share. */
static void draw_state(struct pen *pen, enum style style, const char *state)
{
	const char *verb = state + strspn(state, "0123456789.<% ");
	int length = (int)strcspn(verb, " ");

	if (strncmp(verb, "blocked", (size_t)length) == 0)
		style = STYLE_WARNING;
	if (pen_measure(state) > pen_room(pen) && pen_room(pen) < 2 * STATE_WIDTH_LEAST)
		pen_printf(pen, style, "%.*s", length, verb);
	else
		draw_doing(pen, style, state);
}

static void draw_line(const struct tree_page *page, const struct outline_line *line,
                      const char *state, struct pen pen)
{
	const struct tree *tree = page->tree;
	const struct call_node *node = tree_node(tree, line->node);
	uint64_t all = tree_node(tree, CALL_ROOT)->total[WEIGHT_ALL], self = 0;
	enum style style = node->total[WEIGHT_WORK] ? STYLE_PLAIN : STYLE_DIM;
	int end = 1 + page->name_width;

	pen.x = 1 + MIN_OF((int)line->depth * page->indent, page->name_width / 2 - MARK_WIDTH);
	pen_glyph(&pen, STYLE_DIM,
	          line->last != line->node ? glyphs()->fold
	          : line->is_open          ? glyphs()->open
	          : line->has_callees      ? glyphs()->closed
	                                   : " ",
	          1);
	pen.x++;
	if (line->last != line->node)
		draw_fold(tree, line, &pen, end);
	else
		draw_function(node, &pen, end);
	for (uint32_t id = line->last; id >= line->node; id = tree_node(tree, id)->parent)
		self = count_add(self, tree_self(tree, id));
	pen.x = end;
	pen_right(&pen, style, share_of(node->total[WEIGHT_ALL], all).text, SHARE_WIDTH);
	if (page->has_self)
		pen_right(&pen, style, self ? share_of(self, all).text : "", SHARE_WIDTH);
	pen.x += GAP;
	draw_state(&pen, style, state);
}

static struct tree_page plan_page(const struct overview *overview, int width, int state_wants)
{
	struct tree_page page = {.tree = &overview->tree, .has_self = width >= SELF_SCREEN_WIDTH};
	int room = width - 1 - (1 + page.has_self) * SHARE_WIDTH - GAP, deepest = 0, name_wants = 0;

	vec_foreach (line, &overview->outline.lines) {
		const struct report_frame *frame = &tree_node(page.tree, line->node)->frame;
		char *place = report_frame_location(frame);

		deepest = MAX_OF(deepest, (int)line->depth);
		name_wants =
		        MAX_OF(name_wants, 2 * (int)line->depth + MARK_WIDTH + GAP +
		                                   pen_measure(frame->name) + pen_measure(place));
		free(place);
	}
	page.state_width =
	        MIN_OF(state_wants,
	               MAX_OF(room - name_wants, page.has_self ? room * 2 / 5 : STATE_WIDTH_LEAST));
	/* The name column grows in steps, so that the figures do not shift at every update. */
	page.name_width = MIN_OF(room - MAX_OF(page.state_width, STATE_WIDTH_LEAST),
	                         ALIGN_UP(MAX_OF(name_wants, room / 2), 16));
	page.indent = name_wants <= page.name_width && 2 * deepest <= page.name_width / INDENT_PARTS
	                      ? 2
	                      : 1;
	return page;
}

static void draw_tree(struct view *view, struct canvas *canvas)
{
	struct overview *overview = &view->overview;
	struct outline *outline = &overview->outline;
	struct pen pen = {canvas, 1, 0};
	VEC(char *) states = {0};
	int state_wants = 0;

	outline->page = (size_t)MAX_OF(canvas->height - 1, 0);
	outline_lay_out(outline, &overview->tree, clock_now_ns() < view->hold_order_ns);
	outline->scroll = scroll_to_show(overview->tree.moved ? outline->scroll : 0,
	                                 outline->cursor, outline->lines.count, outline->page);
	for (size_t i = outline->scroll; i < outline->lines.count && states.count < outline->page;
	     i++) {
		vec_push(&states, state_of(&overview->tree, &outline->lines.items[i]));
		state_wants = MAX_OF(state_wants, pen_measure(*vec_last(&states)));
	}

	struct tree_page page = plan_page(overview, canvas->width, state_wants);

	pen_text(&pen, STYLE_HEADING,
	         overview->tree.inverted ? "FUNCTIONS AND CALLERS" : "WHERE THE TIME GOES");
	pen.x = 1 + page.name_width;
	pen_right(&pen, STYLE_HEADING, "TOTAL", SHARE_WIDTH);
	if (page.has_self)
		pen_right(&pen, STYLE_HEADING, "SELF", SHARE_WIDTH);
	pen_text(&pen, STYLE_HEADING, "  STATE");
	for (size_t i = 0; i < states.count; i++) {
		pen_newline(&pen);
		draw_line(&page, &outline->lines.items[outline->scroll + i], states.items[i], pen);
		if (outline->scroll + i == outline->cursor)
			widget_cursor(canvas, pen.y);
	}
	vec_free_with_items(&states);
}

static const char *why_empty(const struct view *view)
{
	const struct overview *overview = &view->overview;

	if (overview->problem)
		return overview->problem;
	if (overview->tree.filter.text[0])
		return "No stack has a function that matches the filter. Esc clears it.";
	if (overview->zooms.count)
		return "No sample was taken here in this time. Esc goes back.";
	if (view->is_saved)
		return "This report has no stack samples. 'sonde profile' takes them.";
	return view->is_over ? "No sample was taken." : "Taking the first samples.";
}

/* Says what the tree leaves out. */
static void draw_footer(const struct view *view, struct canvas *canvas)
{
	const struct overview *overview = &view->overview;
	const struct threads *threads = &overview->threads;
	uint64_t all = count_add(overview->sampled, overview->unsampled);
	struct pen pen = {canvas, 1, 0};

	if (threads->are_all_idle)
		pen_text(&pen, STYLE_DIM, "every thread is idle  ");
	else if (overview->tree.shows_idle)
		pen_text(&pen, STYLE_DIM, "idle threads are shown (i)  ");
	else if (overview->tree.hidden && threads->idle)
		pen_printf(&pen, STYLE_DIM, "%s%s hidden (i)  ",
		           counted(threads->idle, "idle thread").text,
		           threads->has_spare_time ? " and other waits for work" : "");
	else if (sampler_is_notable(overview->tree.hidden,
	                            tree_node(&overview->tree, CALL_ROOT)->total[WEIGHT_ALL]))
		pen_text(&pen, STYLE_DIM, "waits for work hidden (i)  ");
	if (sampler_is_notable(overview->unsampled, all))
		pen_printf(&pen, STYLE_WARNING, "%s of the time gave no stack",
		           share_of(overview->unsampled, all).text);
}

void draw_overview(struct view *view, struct canvas *canvas)
{
	struct canvas rest = *canvas;

	if (!view->overview.tree.cursor) {
		pen_wrap(&(struct pen){canvas, 1, 0}, STYLE_PLAIN, why_empty(view), 3);
		return;
	}
	if (rest.height >= FOOTER_HEIGHT_LEAST) {
		struct canvas footer = canvas_take_bottom(&rest, 1);

		draw_footer(view, &footer);
	}
	if (view->overview.is_flame)
		draw_flame(&view->overview, &rest);
	else
		draw_tree(view, &rest);
}
