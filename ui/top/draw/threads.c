/* The Threads tab: what each thread's time goes to, and the stack that it is in most. */
#include <stdio.h>

#include "base/macros.h"
#include "base/mem.h"
#include "report/text/page.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/widgets.h"

enum {
	PATH_WIDTH_LEAST = 8,
	PANE_PARTS = 3, /* the stack gets this part of the height */
};

static struct text_number share_text_of(double share)
{
	return text_percent(100 * share);
}

static struct text_number id_text(double id)
{
	struct text_number out;

	snprintf(out.text, sizeof(out.text), "%.0f", id);
	return out;
}

/* The innermost frame of the program's own code says more than a system call's wrapper. */
static size_t telling_frame(const report_stack *stack)
{
	for (size_t i = 0; i < stack->count; i++)
		if (frame_is_own(&stack->items[i]))
			return i;
	return 0;
}

static const struct thread_place *place_of(const struct sheet_row *row)
{
	const struct thread_tally *tally = &((const struct thread_row *)row->subject)->tally;

	return tally->is_idle ? &tally->commonest : &tally->commonest_at_work;
}

static void draw_mostly(const struct sheet_row *row, struct pen *pen)
{
	const struct thread_place *place = place_of(row);

	if (!place->sample)
		return;

	report_stack frames = doing_frames(place->sample);

	pen_sentence(pen, row->is_minor ? STYLE_DIM : STYLE_PLAIN,
	             row->is_minor ? "idle" : doing_text(place->sample, place->doing).text);
	pen->x += 2;
	if (pen_room(pen) >= PATH_WIDTH_LEAST)
		widget_path(pen, &frames, telling_frame(&frames), pen_room(pen));
}

static void draw_stack(const struct sheet_row *row, struct canvas *canvas)
{
	const struct thread_row *thread = row->subject;
	const struct thread_place *place = place_of(row);
	struct pen pen = {.canvas = canvas};

	if (!place->sample)
		return;

	report_stack frames = doing_frames(place->sample);
	char *facts = mem_printf("%s %s", share_of(place->samples, thread->tally.samples).text,
	                         doing_text(place->sample, place->doing).text);

	widget_title(&pen, row->name, facts);
	pen.x = 1;
	widget_stack(&pen, &frames, canvas->height - 1, canvas->width - 1);
	free(facts);
}

void draw_threads(struct view *view, struct canvas *canvas, bool has_pane)
{
	const struct sheet_form form = {
	        .name_title = "THREAD",
	        .columns = {[THREAD_BUSY] = {"BUSY", 5, share_text_of},
	                    [THREAD_BLOCKED] = {"BLOCKED", 5, share_text_of},
	                    [THREAD_CPU] = {"CPU", 5, share_text_of},
	                    [THREAD_QUEUED] = {"QUEUED", 5, share_text_of},
	                    [THREAD_WAKINGS] = {"WAKES/s", 5, text_count_short},
	                    [THREAD_PID] = {"PID", 8, id_text}},
	        .remark_title = "MOSTLY",
	        .draw_remark = draw_mostly,
	        .why_empty = view->overview.problem
	                             ?: view->is_over ? "No thread was sampled."
	                                              : "Taking the first samples."};
	struct sheet *sheet = &view->overview.thread_sheet;
	struct canvas rest = *canvas;

	if (has_pane && sheet_selected(sheet)) {
		int spare = rest.height - 2 - (int)MIN_OF(sheet->rows.count, (size_t)rest.height);
		struct canvas pane =
		        canvas_take_bottom(&rest, MAX_OF(spare, rest.height / PANE_PARTS));

		draw_stack(sheet_selected(sheet), &pane);
	}
	draw_sheet(sheet, &form, &rest);
}
