/* Who waits for a lock and who made them wait: in the detail pane, and as a page of stacks. */
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "report/text/page.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/widgets.h"

enum {
	SHARE_WIDTH = 5,
	STACK_INDENT = 3,
	SIDE_BY_SIDE_WIDTH = 76,
};

void draw_describe_deadlock(const struct model *model, const struct report_deadlock *deadlock,
                            struct buffer *out)
{
	size_t count = deadlock->threads.count;

	for (size_t i = 0; i < count; i++) {
		const struct report_deadlock_thread *thread = &deadlock->threads.items[i];
		int holder = deadlock->threads.items[(i + 1) % count].tid;

		buffer_printf(out, "%s waits for %s, held by %s",
		              i ? ", which" : model_thread_label(model, thread->tid).text,
		              thread->waits_for ? thread->waits_for : "?",
		              model_thread_label(model, holder).text);
	}
}

static void draw_title(const struct row *row, struct pen *pen)
{
	const struct report_lock *lock = row->lock;
	struct buffer facts = {0};

	if (report_lock_only_waits(lock))
		buffer_printf(&facts, "in all: %s", counted(lock->contentions, "wait").text);
	else
		buffer_printf(&facts, "in all: %s, %s contended",
		              counted(lock->acquisitions, "use").text,
		              text_count(lock->contentions).text);
	if (lock->wait_ns)
		buffer_printf(&facts, ", waited %s", text_duration_short(lock->wait_ns).text);
	if (lock->hold_ns)
		buffer_printf(&facts, ", held %s", text_duration_short(lock->hold_ns).text);
	widget_title(pen, row->name, facts.data);
	buffer_free(&facts);
}

/* The daemon sends only the stacks with the most waiting, so their sum may be less than the lock's
 * total. */
static uint64_t whole_of(const struct report_lock *lock, const report_blames *blames)
{
	uint64_t sum = 0;

	vec_foreach (blame, blames)
		sum = count_add(sum, blame->wait_ns);
	return MAX_OF(sum, lock->wait_ns);
}

/* Skips the call that takes or releases the lock, since its caller tells the user more. */
static size_t first_program_frame(const report_stack *stack)
{
	static const char *const marks[] = {"pthread_mutex_", "pthread_rwlock_", "pthread_spin_",
	                                    "lll_lock_wait", "futex_"};
	size_t first = 0;

	for (size_t i = 0; i + 1 < stack->count && i < 3; i++)
		for (size_t m = 0; m < ARRAY_SIZE(marks); m++)
			if (strstr(stack->items[i].name, marks[m]))
				first = i + 1;
	return first;
}

static void draw_blames(const struct report_lock *lock, const report_blames *blames,
                        const char *heading, struct pen pen, int columns, int lines)
{
	int left = pen.x;

	pen_text(&pen, STYLE_HEADING, heading);
	for (size_t i = 0; i < blames->count && (int)i + 1 < lines; i++) {
		const struct report_blame *blame = &blames->items[i];

		pen = (struct pen){pen.canvas, left, pen.y + 1};
		pen_right(&pen, STYLE_ACCENT, share_of(blame->wait_ns, whole_of(lock, blames)).text,
		          SHARE_WIDTH);
		pen.x += 2;
		if (blame->stack.count)
			widget_path(&pen, &blame->stack, first_program_frame(&blame->stack),
			            left + columns - pen.x);
		else
			pen_text(&pen, STYLE_PLAIN, "?");
	}
}

static const char *why_no_stacks(const struct report_lock *lock)
{
	return lock->waiting_now ? "No wait for it has ended yet." : "No thread has waited for it.";
}

void draw_lock_detail(const struct row *row, struct canvas *canvas)
{
	const struct report_lock *lock = row->lock;
	struct pen pen = {.canvas = canvas};
	bool is_wide = canvas->width >= SIDE_BY_SIDE_WIDTH;
	int columns = is_wide ? canvas->width / 2 - 2 : canvas->width - 1;
	int lines = is_wide ? canvas->height - 1 : (canvas->height - 1) / 2;

	draw_title(row, &pen);
	pen.x = 1;
	if (!lock->waiters.count && !lock->holders.count) {
		pen_sentence(&pen, STYLE_DIM, why_no_stacks(lock));
		return;
	}
	draw_blames(lock, &lock->waiters, "WAITING AT", pen, columns, lines);
	if (is_wide)
		pen.x += canvas->width / 2;
	else
		pen.y += lines;
	draw_blames(lock, &lock->holders, "HELD MEANWHILE AT", pen, columns, lines);
}

static void page_stack_lines(struct pen *pen, const report_stack *stack)
{
	pen_newline(pen);
	pen->x = STACK_INDENT;
	widget_stack(pen, stack, (int)stack->count, pen_room(pen));
	if (!stack->count) {
		pen_text(pen, STYLE_PLAIN, "?");
		pen->y++;
	}
	pen->x = 0;
}

static void page_blames(const struct report_lock *lock, const report_blames *blames,
                        const char *heading, const char *event, struct pen *pen)
{
	vec_foreach (blame, blames) {
		pen_printf(pen, STYLE_HEADING, " %s", heading);
		pen_printf(pen, STYLE_PLAIN, "  %s, %s",
		           share_of(blame->wait_ns, whole_of(lock, blames)).text,
		           text_duration_short(blame->wait_ns).text);
		/* A holder that still has the lock has caused waiting, but its count of releases is
		 * 0. */
		if (blame->count)
			pen_printf(pen, STYLE_PLAIN, " in %s", counted(blame->count, event).text);
		page_stack_lines(pen, &blame->stack);
	}
}

static bool involves(const struct report_deadlock *deadlock, const char *lock)
{
	vec_foreach (thread, &deadlock->threads)
		if (thread->waits_for && strcmp(thread->waits_for, lock) == 0)
			return true;
	return false;
}

static void page_deadlocks(const struct model *model, const char *lock, struct pen *pen)
{
	vec_foreach (deadlock, &report_locks(&model->latest.report)->deadlocks) {
		if (!involves(deadlock, lock))
			continue;
		vec_foreach (thread, &deadlock->threads) {
			pen_text(pen, STYLE_WARNING, " DEADLOCKED");
			pen_printf(pen, STYLE_PLAIN, "  %s waits for %s",
			           model_thread_label(model, thread->tid).text,
			           thread->waits_for ? thread->waits_for : "?");
			page_stack_lines(pen, &thread->stack);
		}
	}
}

void draw_lock_stacks(struct view *view, struct canvas *canvas)
{
	const struct row *row = map_get(&view->model.locks, view->focus_lock);
	struct canvas page = *canvas, title = canvas_take_top(&page, 1);
	struct pen pen = {&page, 0, -(int)view->stacks.top};

	draw_title(row, &(struct pen){.canvas = &title});
	page_deadlocks(&view->model, row->name, &pen);
	page_blames(row->lock, &row->lock->holders, "HELD MEANWHILE AT", "hold", &pen);
	page_blames(row->lock, &row->lock->waiters, "WAITING AT", "wait", &pen);
	view->stacks.lines = (size_t)pen.y + view->stacks.top;
	view->stacks.page = (size_t)page.height;
	if (!view->stacks.lines)
		pen_printf(&pen, STYLE_DIM, " %s", why_no_stacks(row->lock));
}
