#include "ui/top/state/picker.h"

#include <string.h>

#include "base/mem.h"

enum shortcut picker_shortcut(const struct picker *picker)
{
	if (!picker->input.text[0])
		return SHORTCUT_BUSIEST;
	return picker->offer.is_glob && picker->offer.matched ? SHORTCUT_GLOB : SHORTCUT_NONE;
}

size_t picker_line_count(const struct picker *picker)
{
	return picker->offer.functions.count + (picker_shortcut(picker) != SHORTCUT_NONE);
}

const struct offered_function *picker_function(const struct picker *picker, size_t line)
{
	size_t first = picker_shortcut(picker) != SHORTCUT_NONE;

	if (line < first || line >= picker_line_count(picker))
		return NULL;
	return &picker->offer.functions.items[line - first];
}

static char **find_mark(const struct picker *picker, const struct offered_function *function)
{
	vec_foreach (mark, &picker->marks)
		if (strcmp(*mark, function->pattern) == 0)
			return mark;
	return NULL;
}

bool picker_is_marked(const struct picker *picker, const struct offered_function *function)
{
	return find_mark(picker, function);
}

static void set_mark(struct picker *picker, const struct offered_function *function, bool marked)
{
	char **mark = find_mark(picker, function);

	if (mark && !marked) {
		free(*mark);
		vec_swap_remove(&picker->marks, mark - picker->marks.items);
	} else if (!mark && marked && picker_can_add(function)) {
		vec_push(&picker->marks, mem_strdup(function->pattern));
	}
}

void picker_toggle(struct picker *picker)
{
	const struct offered_function *function = picker_function(picker, picker->cursor);

	if (function)
		set_mark(picker, function, !picker_is_marked(picker, function));
	picker->cursor = keys_move(ACTION_DOWN, picker->cursor, picker_line_count(picker), 0);
}

void picker_toggle_all(struct picker *picker)
{
	bool any_unmarked = false;

	vec_foreach (function, &picker->offer.functions)
		any_unmarked = any_unmarked ||
		               (picker_can_add(function) && !picker_is_marked(picker, function));
	vec_foreach (function, &picker->offer.functions)
		set_mark(picker, function, any_unmarked);
}

void picker_free(struct picker *picker)
{
	vec_free_with_items(&picker->marks);
	watch_offer_free(&picker->offer);
	*picker = (struct picker){0};
}
