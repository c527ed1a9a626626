/* Decodes a unit from end to end, without asking what is code. */
#include "breakpoints/code/code_private.h"

#include "base/macros.h"

struct step *listing_step_over(const struct body *body, uint64_t addr)
{
	if (!body_holds(body, addr) || !body->steps.count)
		return NULL;
	uint64_t offset = addr - body->unit.addr;
	size_t low = 0, high = body->steps.count;

	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (body->steps.items[middle].offset <= offset)
			low = middle;
		else
			high = middle;
	}
	return &body->steps.items[low];
}

struct step *listing_step_at(const struct body *body, uint64_t addr)
{
	struct step *step = listing_step_over(body, addr);

	return step && step_addr(body, step) == addr ? step : NULL;
}

void listing_mark(struct body *body, uint64_t addr, uint16_t flags)
{
	struct step *step = listing_step_at(body, addr);

	if (step)
		step->flags |= flags;
}

struct instruction listing_decode(const struct body *body, const struct step *step)
{
	struct instruction instruction = {.kind = INSTRUCTION_FIXED};

	instruction_decode(body->bytes + step->offset, step->size, step_addr(body, step),
	                   &instruction);
	return instruction;
}

static bool is_regular(const struct body *body)
{
	vec_foreach (step, &body->steps)
		if ((step->flags & STEP_BROKEN) ||
		    (kind_is_branch(step->kind) && body_holds(body, step->target) &&
		     !listing_step_at(body, step->target)))
			return false;
	return true;
}

void listing_make(struct body *body, const address_vec *starts)
{
	size_t next = 0;

	body->steps.count = 0;
	vec_reserve(&body->steps, body->unit.size / 4 + 1);
	for (uint32_t offset = 0; offset < body->unit.size;
	     offset += vec_last(&body->steps)->size) {
		uint64_t addr = body->unit.addr + offset;
		struct step step = {0, offset, 1, INSTRUCTION_FIXED, STEP_BROKEN};
		struct instruction found;

		while (next < starts->count && starts->items[next] <= addr)
			next++;
		uint64_t limit = next < starts->count ? starts->items[next] : body_end(body);

		if (instruction_decode(body->bytes + offset, limit - addr, addr, &found))
			step = (struct step){found.target, offset, found.size, found.kind,
			                     (found.is_padding ? STEP_PADDING : 0) |
			                             (found.is_newer ? STEP_NEWER : 0)};
		vec_push(&body->steps, step);
	}
	body->is_regular = is_regular(body);
}

/* A stray unit ends where control cannot go on, unless a branch has led further. A long jump is not
 * followed, as it may well be a tail call. */
uint64_t listing_stray_size(struct code *code, uint64_t addr)
{
	uint64_t limit = MIN_OF(code_next_unit(code, addr), addr + LARGEST_UNIT);
	uint64_t end = addr, furthest = addr;
	struct instruction found;

	while (end < limit && instruction_decode_in(code->img, end, &found) &&
	       found.size <= limit - end) {
		end += found.size;
		if (kind_is_branch(found.kind) && found.target < limit &&
		    (found.kind != INSTRUCTION_JUMP || found.size == SHORT_JUMP_SIZE))
			furthest = MAX_OF(furthest, found.target);
		if (!kind_goes_on(found.kind) && furthest < end)
			break;
	}
	return end - addr;
}
