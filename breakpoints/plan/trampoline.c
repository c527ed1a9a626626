/* What is the same for the trampolines of every processor. The port makes and places them. */
#include "breakpoints/plan/trampoline.h"

void trampoline_patch_early(struct trampoline *trampoline)
{
	if (trampoline->windows.count && trampoline->windows.items[0].diversion == DIVERT_JUMP &&
	    trampoline->ranks.items[0] == 1)
		trampoline->ranks.items[0] = 0;
}

void trampoline_release(struct trampoline *trampoline)
{
	if (!trampoline || --trampoline->references)
		return;
	buffer_free(&trampoline->code);
	vec_free(&trampoline->marks);
	vec_free(&trampoline->fixups);
	vec_free(&trampoline->windows);
	vec_free(&trampoline->ranks);
	free(trampoline);
}

const struct mark *trampoline_mark_at(const struct trampoline *trampoline, uint64_t pc)
{
	return vec_floor(&trampoline->marks, offset, pc - trampoline->addr);
}

uint64_t trampoline_copy_of(const struct trampoline *trampoline, uint64_t pc, bool after_hooks)
{
	vec_foreach (piece, &trampoline->marks)
		if (piece->addr + trampoline->bias == pc &&
		    (after_hooks ? piece->is_body : piece->is_label))
			return trampoline->addr + piece->offset;
	return 0;
}
