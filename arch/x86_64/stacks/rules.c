#include "stacks/rules.h"

#include <string.h>

#include "stacks/stacks.h"
#include "symbols/frames.h"
#include "tracer/proc/layout.h"

enum {
	WORD = 8
};

static struct unwind_rule make_rule(enum unwind_rule_kind kind, int64_t bytes, int64_t saved_below)
{
	if (bytes % WORD || bytes / WORD != (int16_t)(bytes / WORD) || saved_below % WORD ||
	    saved_below / WORD != (uint8_t)(saved_below / WORD))
		return (struct unwind_rule){.kind = RULE_UNKNOWN};
	return (struct unwind_rule){kind, (uint8_t)(saved_below / WORD), (int16_t)(bytes / WORD)};
}

static struct unwind_rule rule_of_row(const struct frame_row *row)
{
	const struct saved_place *fp = &row->other;

	if (row->is_signal)
		return (struct unwind_rule){.kind = RULE_SIGNAL};
	if (row->return_address.kind == SAVED_NOWHERE)
		return (struct unwind_rule){.kind = RULE_OUTERMOST};
	if (!row->has_base || row->return_address.kind != SAVED_BY_BASE ||
	    row->return_address.offset != -WORD || fp->kind == SAVED_OTHERWISE ||
	    (row->base.base != DWARF_RSP && row->base.base != DWARF_RBP))
		return (struct unwind_rule){.kind = RULE_UNKNOWN};
	if (row->base.is_indirect || fp->kind == SAVED_BY_ITSELF) {
		bool is_realigned = row->base.is_indirect && row->base.base == DWARF_RBP &&
		                    fp->kind == SAVED_BY_ITSELF && !fp->offset;

		return make_rule(is_realigned ? RULE_REALIGNED : RULE_UNKNOWN, row->base.offset, 0);
	}
	return make_rule(row->base.base == DWARF_RSP ? RULE_FROM_SP : RULE_FROM_FP,
	                 row->base.offset, fp->kind == SAVED_BY_BASE ? -fp->offset : 0);
}

struct unwind_rule unwind_rule_at(struct image *img, uint64_t addr, uint64_t *end)
{
	struct frame_row row;
	uint64_t size;

	*end = addr + 1;
	if (image_frame_row(img, addr, DWARF_RBP, &row)) {
		*end = row.end;
		return rule_of_row(&row);
	}
	return image_go_frame_size(img, addr, &size)
	               ? make_rule(RULE_IN_GO, (int64_t)size + WORD, 0)
	               : (struct unwind_rule){.kind = RULE_UNKNOWN};
}

/* As unwind_without_tables decides it. */
static bool has_frame_pointer(struct image *img, uint64_t site, uint64_t pc)
{
	static const char prologue[] = {'\x55', '\x48', '\x89', '\xe5'};
	const struct code_range *function = image_range_at(img, site);
	char code[sizeof(prologue)];

	return function && site >= function->addr + sizeof(prologue) &&
	       image_read(img, function->addr, code, sizeof(code)) &&
	       !memcmp(code, prologue, sizeof(code)) && image_read(img, pc, code, 1) &&
	       *code != '\xc3';
}

struct unwind_rule unwind_rule_taken(const struct stack *stack, size_t index)
{
	const struct unwind_frame *frame = &stack->frames[index];
	const struct layout_object *object = layout_find(stack->layout, unwind_frame_site(frame));
	uint64_t site = object ? unwind_frame_site(frame) - object->bias : 0;

	if (!object || !object->image ||
	    image_frame_entry_at(object->image, site, &(uint64_t){0}) ||
	    image_go_frame_size(object->image, site, &(uint64_t){0}))
		return (struct unwind_rule){.kind = RULE_UNKNOWN};
	if (index + 1 == stack->depth)
		return (struct unwind_rule){.kind = stack->end == UNWIND_COMPLETE ? RULE_OUTERMOST
		                                                                  : RULE_UNKNOWN};
	if (!frame[1].is_return)
		return (struct unwind_rule){.kind = RULE_SIGNAL};
	if (has_frame_pointer(object->image, site, frame->pc - object->bias))
		return make_rule(RULE_FROM_FP, 2L * WORD, 2L * WORD);
	return make_rule(RULE_FROM_SP, (int64_t)(frame[1].sp - frame->sp), 0);
}
