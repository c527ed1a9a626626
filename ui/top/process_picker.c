#include "ui/top/process_picker.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "report/text/page.h"
#include "ui/top/state/listing.h"
#include "ui/top/terminal/screen.h"
#include "ui/top/terminal/widgets.h"

#define FIRST_SPAN_NS (250 * NS_PER_MS) /* the span of the first measurement of CPU time */
#define RESCAN_NS (2 * NS_PER_S)

/* The list is not scanned again for this long after a key, so that Enter takes what the user saw.
 */
#define HOLD_NS (5 * NS_PER_S)

enum {
	PID_WIDTH = 8,
	USER_WIDTH = 10,
	CPU_WIDTH = 6,
	OBSTACLE_WIDTH = 16,
	USER_SCREEN_WIDTH = 60, /* a narrower screen has no USER column */
};

static const struct process *selected(const struct process_picker *picker)
{
	return picker->cursor < picker->shown.count ? picker->shown.items[picker->cursor] : NULL;
}

/* A pid that is typed in full comes first. */
static void apply_filter(struct process_picker *picker)
{
	const struct input *filter = &picker->filter;

	picker->shown.count = picker->cursor = 0;
	vec_foreach (process, &picker->processes.list) {
		char pid[16];

		snprintf(pid, sizeof(pid), "%d", process->pid);
		if (!input_matches(filter, process->command) && !input_matches(filter, pid) &&
		    !input_matches(filter, process->user))
			continue;
		vec_push(&picker->shown, process);
		if (strcmp(filter->text, pid) == 0) {
			*vec_last(&picker->shown) = picker->shown.items[0];
			picker->shown.items[0] = process;
		}
	}
}

/* Once the user has pressed a key, the cursor stays on its process when the list changes. */
static void rescan(struct process_picker *picker)
{
	bool is_first = !picker->processes.scanned_ns;
	bool is_chosen = selected(picker) && (picker->cursor || picker->filter.text[0]);
	pid_t pid = is_chosen ? selected(picker)->pid : 0;

	processes_scan(&picker->processes);
	picker->scan_due_ns = clock_now_ns() + (is_first ? FIRST_SPAN_NS : RESCAN_NS);
	apply_filter(picker);
	for (size_t i = 0; i < picker->shown.count; i++)
		if (picker->shown.items[i]->pid == pid)
			picker->cursor = i;
}

/* The pid, the user, the processor time, the command and the obstacle. */
static void draw_columns(struct pen *pen, enum style style, const char *const texts[5])
{
	struct canvas *canvas = pen->canvas;
	struct canvas narrower = {canvas->width - (*texts[4] ? OBSTACLE_WIDTH : 0), 1,
	                          canvas_cell(canvas, 0, pen->y)};

	if (!narrower.cells)
		return;
	pen->x = 1;
	pen_right(pen, style, texts[0], PID_WIDTH - 1);
	if (canvas->width >= USER_SCREEN_WIDTH) {
		pen_name(&(struct pen){canvas, pen->x + 2, pen->y}, style, texts[1], USER_WIDTH);
		pen->x += USER_WIDTH + 2;
	}
	pen_right(pen, style, texts[2], CPU_WIDTH);
	pen_sentence(&(struct pen){&narrower, pen->x + 2, 0}, style, texts[3]);
	widget_flush_right(pen, STYLE_WARNING, texts[4]);
}

static void draw_process(const struct process *process, struct pen *pen)
{
	char pid[16], cpu[16], workers[OBSTACLE_WIDTH] = "";

	snprintf(pid, sizeof(pid), "%d", process->pid);
	snprintf(cpu, sizeof(cpu), "%.0f%%", process->family_cpu_percent);
	if (process->workers)
		snprintf(workers, sizeof(workers), "+%.14s",
		         counted(process->workers, "worker").text);
	draw_columns(
	        pen, obstacle_is_certain(process->obstacle) ? STYLE_DIM : STYLE_PLAIN,
	        (const char *[]){pid, process->user, cpu, process->command,
	                         process->obstacle ? obstacle_name(process->obstacle) : workers});
}

static void draw(struct process_picker *picker, struct canvas *canvas)
{
	if (widget_too_small(canvas, "Ctrl-C quits"))
		return;

	struct canvas list = *canvas, last_line = canvas_take_bottom(&list, 1);
	struct pen pen = {.canvas = &last_line};
	size_t count = picker->shown.count;
	char counts[80];

	if (canvas->width >= USER_SCREEN_WIDTH)
		pen_text(&pen, STYLE_PLAIN, "Type to filter  ");
	widget_key_bar(&pen, &(struct key_bar){.mode = MODE_PROCESSES});
	if (picker->problem)
		widget_remark(&list, STYLE_WARNING, picker->problem);
	else if (selected(picker))
		widget_remark(&list, STYLE_WARNING, obstacle_remedy(selected(picker)->obstacle));

	pen = (struct pen){.canvas = &list};
	snprintf(counts, sizeof(counts), "%s of %s", text_count(count).text,
	         text_count(picker->processes.list.count).text);
	widget_input(&pen, "Choose a process", &picker->filter, 0);
	widget_flush_right(&pen, STYLE_PLAIN, counts);
	pen_newline(&pen);
	draw_columns(&pen, STYLE_HEADING, (const char *[]){"PID", "USER", "CPU", "COMMAND", ""});
	picker->page = (size_t)MAX_OF(list.height - 2, 0);
	picker->scroll = scroll_to_show(picker->scroll, picker->cursor, count, picker->page);
	for (size_t i = picker->scroll; i < MIN_OF(count, picker->scroll + picker->page); i++) {
		pen_newline(&pen);
		draw_process(picker->shown.items[i], &pen);
		if (i == picker->cursor)
			widget_cursor(&list, pen.y);
	}
	if (!count)
		pen_text(&(struct pen){&list, 1, 2}, STYLE_PLAIN, "No process matches.");
}

/* Returns the pid once one is chosen, -1 to give up, and otherwise 0. */
static pid_t press(struct process_picker *picker, uint32_t key)
{
	enum action action = keys_action(MODE_PROCESSES, key);
	const struct process *process = selected(picker);

	free(picker->problem);
	picker->problem = NULL;
	picker->scan_due_ns = clock_now_ns() + HOLD_NS;
	if (action == ACTION_QUIT)
		return -1;
	if (action == ACTION_ENTER)
		return process && !obstacle_is_certain(process->obstacle) ? process->pid : 0;
	if (action == ACTION_REDRAW)
		screen_repaint();
	else if (action == ACTION_SUSPEND)
		screen_suspend();
	else if (input_edit(&picker->filter, action == ACTION_BACK ? ACTION_ERASE_ALL : action,
	                    key))
		apply_filter(picker);
	else
		picker->cursor =
		        keys_move(action, picker->cursor, picker->shown.count, picker->page);
	return 0;
}

pid_t process_picker_run(struct process_picker *picker)
{
	struct canvas canvas = {0};
	pid_t pid = 0;

	picker->scan_due_ns = 0;
	while (!pid) {
		if (clock_now_ns() >= picker->scan_due_ns)
			rescan(picker);
		screen_prepare(&canvas);
		draw(picker, &canvas);
		screen_show(&canvas);

		uint64_t wait_ns = count_subtract(picker->scan_due_ns, clock_now_ns());

		if (!screen_wait(-1, (int)(wait_ns / NS_PER_MS) + 1))
			pid = -1;
		for (uint32_t key; !pid && (key = screen_key()) != PRESS_NONE;)
			pid = press(picker, key);
	}
	canvas_free(&canvas);
	return MAX_OF(pid, 0);
}

void process_picker_free(struct process_picker *picker)
{
	processes_free(&picker->processes);
	vec_free(&picker->shown);
	free(picker->problem);
}
