#include "report/line_names.h"

#include <inttypes.h>

#include "base/mem.h"

static struct dict_entry *line_of(struct dict *lines, const struct report_frame *frame)
{
	return frame->file && frame->line ? dict_add(lines, dict_text(frame->file, frame->line))
	                                  : NULL;
}

/* A template's instances, or a function and its lambda, have a line in common. The line goes by the
 * first of their names. */
static void note_functions(struct dict *lines, const report_stack *stack)
{
	vec_foreach (frame, stack) {
		struct dict_entry *line = line_of(lines, frame);

		if (line && (!line->value || strcmp(frame->name, line->value) < 0))
			line->value = (void *)frame->name;
	}
}

static void rename_frames(struct dict *lines, report_stack *stack)
{
	vec_foreach (frame, stack) {
		const struct dict_entry *line = line_of(lines, frame);

		if (!line)
			continue;
		frame_text_free(frame->name);
		frame->name = frame_text_share(line->value);
	}
}

void line_names_give(const report_stack_list *stacks)
{
	struct dict lines = {0}; /* by file and line: a function's name, and later the label */

	vec_foreach (stack, stacks)
		note_functions(&lines, *stack);
	vec_foreach (each, &lines.entries) {
		struct dict_entry *line = *each;
		char *label = mem_printf("%s:%" PRIu64 " %s", basename(line->bytes), line->tag,
		                         (const char *)line->value);

		line->value = (void *)frame_text_make(label);
		free(label);
	}
	vec_foreach (stack, stacks)
		rename_frames(&lines, *stack);
	vec_foreach (line, &lines.entries)
		frame_text_free((*line)->value);
	dict_free(&lines);
}
