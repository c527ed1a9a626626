/* Finds the padding that never runs, in a unit and after it. Patches may overwrite it. */
#include "breakpoints/code/code_private.h"

#include <string.h>

#include "base/abi.h"
#include "base/macros.h"

static void add_padding(struct body *body, struct span span)
{
	if (span.start >= span.end)
		return;
	if (body->paddings.count && vec_last(&body->paddings)->end == span.start)
		vec_last(&body->paddings)->end = span.end;
	else
		vec_push(&body->paddings, span);
}

/* Padding is dead between an instruction that does not go on and one that is known code. */
static bool padding_is_dead(const struct body *body, const struct step *first,
                            const struct step *after)
{
	if (!step_is_reached(first - 1) || kind_goes_on(first[-1].kind))
		return false;
	if (after > vec_last(&body->steps))
		return !body->is_opaque;
	if (!step_is_reached(after))
		return false;
	return !body_is_opaque_at(body, first) || (step_addr(body, first) % CODE_ALIGNMENT &&
	                                           step_addr(body, after) % CODE_ALIGNMENT == 0);
}

/* What follows a segment in its last page is mapped with it, and used for nothing. Only the vDSO
 * has its section table there, and sonde's stubs. */
static uint64_t with_rest_of_page(const struct code *code, uint64_t end)
{
	uint64_t page_end = ALIGN_UP(end, MIN_PAGE_BYTES);
	size_t count;
	const struct segment *segment = image_segments(code->img, &count);

	if (!strcmp(image_path(code->img), "[vdso]"))
		return end;
	for (; count--; segment++)
		if (segment->addr < page_end && segment->addr + segment->memory_size > end)
			return end;
	return page_end;
}

void padding_find_dead(struct code *code, struct body *body, uint64_t trailing_end)
{
	struct step *last = vec_last(&body->steps);

	for (struct step *step = body->steps.items + 1; step <= last; step++) {
		struct step *first = step;

		while (step <= last &&
		       (step->flags & ~(STEP_WAY_IN | STEP_REFERRED)) == STEP_PADDING)
			step++;
		if (step == first || !padding_is_dead(body, first, step))
			continue;
		for (; first < step && !(first->flags & STEP_WAY_IN); first++) {
			uint64_t addr = step_addr(body, first);

			first->flags |= STEP_DEAD;
			add_padding(body, (struct span){addr, addr + first->size});
		}
	}
	if (!body->runs_off && ((last->flags & STEP_DEAD) || !kind_goes_on(last->kind)))
		add_padding(body,
		            (struct span){body_end(body), with_rest_of_page(code, trailing_end)});
}

/* Unless a unit follows, what looks like the last of the padding could be the start of data. */
uint64_t padding_trailing_end(struct code *code, const struct body *body)
{
	uint64_t end = code_skip_padding(code, body_end(body));

	if (end == code_next_unit(code, body_end(body)))
		return end;
	return MAX_OF(ALIGN_DOWN(end, CODE_ALIGNMENT), body_end(body));
}
