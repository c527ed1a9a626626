/* The pages of text: the help, and a launched command's output. */
#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "ui/top/draw/draw.h"

enum {
	KEYS_WIDTH = 15,
	HELP_COLUMN_WIDTH = 40,
	HELP_COLUMNS_MOST = 3,
};

static const char *const explanations[] = {
        "The Overview samples every thread, running or not. TOTAL is a row's share of the time of "
        "the threads that are shown, and SELF leaves out its callees. \"waiting\" is a wait for "
        "work.",
        "TIME/s is the time spent in a function each second, callees included, over all threads. "
        "SELF/s leaves out callees that are traced. Sparklines share one log axis.",
        "The heat map has a column for each second, and its rows are the histogram's.",
        "A callee's figures count all its callers. Its share is of the time of the line above it, "
        "and is an upper bound where it is marked so.",
};

/* A binding with no help of its own adds its keys to the line before, if it has the same modes. */
static void draw_binding(const struct binding *binding, const struct binding *end, struct pen pen)
{
	const struct binding *partner =
	        binding + 1 < end && !binding[1].help && binding[1].modes == binding->modes
	                ? binding + 1
	                : NULL;
	int left = pen.x;

	for (size_t i = 0; i < ARRAY_SIZE(binding->keys); i++) {
		if (binding->keys[i])
			pen_printf(&pen, STYLE_HEADING, "%s ", keys_name(binding->keys[i]).text);
		if (partner && partner->keys[i])
			pen_printf(&pen, STYLE_HEADING, "%s ", keys_name(partner->keys[i]).text);
	}
	pen.x = MAX_OF(pen.x, left + KEYS_WIDTH);
	pen_text(&pen, STYLE_PLAIN, binding->help);
}

void draw_help(struct view *view, struct canvas *canvas)
{
	size_t count, shown = 0, place = 0;
	const struct binding *bindings = keys_bindings(&count);
	int columns = MIN_OF(canvas->width / HELP_COLUMN_WIDTH, HELP_COLUMNS_MOST);

	for (size_t i = 0; i < count; i++)
		shown += bindings[i].help != NULL;

	int rows = ((int)shown + columns - 1) / columns, top = -(int)view->help.top;
	int column_width = MIN_OF(canvas->width / columns, HELP_COLUMN_WIDTH + 6);
	struct pen pen = {canvas, 0, top + rows + 1};

	for (const struct binding *at = bindings; at < bindings + count; at++) {
		if (!at->help)
			continue;
		draw_binding(at, bindings + count,
		             (struct pen){canvas, (int)place / rows * column_width,
		                          top + (int)place % rows});
		place++;
	}
	for (size_t i = 0; i < ARRAY_SIZE(explanations); i++)
		pen_wrap(&pen, STYLE_PLAIN, explanations[i], 10);
	view->help.lines = (size_t)(pen.y - top);
	view->help.page = (size_t)canvas->height;
}

void draw_output(struct view *view, struct canvas *canvas)
{
	struct scroller *back = &view->output_back;
	const char *text = buffer_text(&view->output);
	struct pen pen = {.canvas = canvas};
	size_t count = 0;

	for (const char *at = text; *at; count++) {
		at = strchrnul(at, '\n');
		at += *at == '\n';
	}
	back->lines = count;
	back->page = (size_t)canvas->height;
	back->top = MIN_OF(back->top, count_subtract(count, back->page));
	pen.y = -(int)count_subtract(count - back->top, back->page);
	for (const char *at = text; *at && pen.y < canvas->height; pen_newline(&pen)) {
		size_t size = strcspn(at, "\n");

		if (pen.y >= 0) {
			char *line = mem_strndup(at, size);

			pen_sentence(&pen, STYLE_PLAIN, line);
			free(line);
		}
		at += size + (at[size] == '\n');
	}
	if (!count)
		pen_text(&pen, STYLE_DIM, " The command has printed nothing.");
}
