/* Judges bytes that the decoder does not know: they may be data, or a new kind of instruction. */
#include "breakpoints/code/code_private.h"

/* Hand-written tables in code can have names just like those of functions. */
bool unknown_may_be_data(const struct code *code, const struct body *body)
{
	uint64_t start;

	if (image_frame_entry_at(code->img, body->unit.addr, &start) ||
	    image_go_origin(code->img, body->unit.addr) != GO_NONE)
		return false;
	vec_foreach (step, &body->steps)
		if (step_is_reached(step) && !(step->flags & STEP_PINNED) &&
		    ((step->flags & STEP_NEWER) || idioms_is_nonsense(code, body, step)))
			return true;
	return body->steps.items[0].flags & STEP_DATA;
}

static bool has_unexplained_unknown(const struct code *code, const struct body *body)
{
	struct instruction whole;
	bool may_run = false;

	vec_foreach (step, &body->steps) {
		may_run = (may_run || (step->flags & STEP_WAY_IN)) && !step_is_reached(step) &&
		          !(step->flags & STEP_DATA);
		if (may_run && (step->flags & STEP_BROKEN) &&
		    !instruction_decode_in(code->img, step_addr(body, step), &whole))
			return true;
		may_run &= kind_goes_on(step->kind);
	}
	return false;
}

/* Control may or may not come to unknown bytes, as after a call. The listing may be out of step
 * after them, so every byte there is tried as the start of a branch. */
void unknown_allow_for(const struct code *code, struct body *body)
{
	struct instruction branch;

	if (body->is_regular || !has_unexplained_unknown(code, body))
		return;
	body->unit.caveat = "it has bytes that the decoder does not know; if they are code, a call "
	                    "that runs them may show no return";
	body->runs_off |= !step_is_reached(vec_last(&body->steps));
	vec_foreach (step, &body->steps)
		for (uint64_t at = 0; !step_is_reached(step) && at < step->size; at++)
			if (instruction_decode_in(code->img, step_addr(body, step) + at, &branch) &&
			    kind_is_branch(branch.kind))
				listing_mark(body, branch.target, STEP_WAY_IN);
}
