#include "agent/calls.h"

#include "base/abi.h"

static const struct frame *owner_of(const struct entry_strings *strings)
{
	return &agent_config.frames[strings->frame & agent_config.frame_mask];
}

/* Returns an element that no live call is using. If there is none, it takes that of the deepest
 * call, which is the likeliest to have been abandoned. */
static uint32_t find_place(uint32_t table)
{
	uint64_t lowest_key = UINT64_MAX;
	uint32_t deepest = table;

	for (uint32_t i = 0; i < CALLS_WITH_STRINGS; i++) {
		uint32_t offset = table + i * (uint32_t)sizeof(struct entry_strings);
		const struct frame *owner = owner_of(arena_at(&agent_config.arena, offset));

		if (!owner->return_address || owner->strings != offset)
			return offset;
		if (owner->key < lowest_key) {
			lowest_key = owner->key;
			deepest = offset;
		}
	}
	return deepest;
}

static void copy_strings(const struct place *at, struct frame *frame, uint64_t sp)
{
	struct arena_thread *block = at->block;
	const struct slow_call_rule *rule = slow_call_rule(at->site);

	frame->strings = 0;
	if (!rule || !rule->threshold_ns || !rule->pointer_words)
		return;
	uint64_t began = read_clock();
	uint32_t *table = &block->entry_strings;

	if (!follow_offset(at, table, CALLS_WITH_STRINGS * sizeof(struct entry_strings)))
		return;
	frame->strings = find_place(*table);
	struct entry_strings *strings = arena_at(&agent_config.arena, frame->strings);
	uint32_t count = 0;

	strings->frame = (uint32_t)(frame - agent_config.frames);
	for (unsigned word = 0; word < ARGUMENT_WORDS && count < PIECES_PER_CALL; word++) {
		if (!(rule->pointer_words >> word & 1))
			continue;
		struct memory_piece *piece = &strings->pieces[count++];
		uint64_t addr = argument_word(frame_arguments(frame), word);

		piece->addr = addr;
		piece->size = (uint32_t)agent_copy(sp, piece->bytes, addr, PIECE_BYTES);
	}
	strings->count = count;
	if (!(at->site->flags & SITE_GOROUTINE)) {
		uint64_t ticks = read_clock() - began;

		block->ledger.overhead_ticks += ticks;
		block->measured_ticks += ticks;
	}
}

void entry_strings_save(const struct place *at, struct frame *frame, const struct saved *saved)
{
	struct saved_arguments *arguments = frame_arguments(frame);
	uint64_t sp = saved_sp(saved), last = stack_argument_place(sp, SAVED_STACK_ARGUMENTS - 1);

	/* Asking the kernel is slow, and needless for a page that is known to be in use. */
	bool readable = last / MIN_PAGE_BYTES == (uintptr_t)saved / MIN_PAGE_BYTES ||
	                (last / MIN_PAGE_BYTES == sp / MIN_PAGE_BYTES && sp % MIN_PAGE_BYTES) ||
	                agent_can_read(last);

	machine_save_arguments(saved, arguments);
	for (unsigned i = 0; i < SAVED_STACK_ARGUMENTS; i++)
		arguments->stack[i] = readable ? *(const uint64_t *)stack_argument_place(sp, i) : 0;
	copy_strings(at, frame, sp);
}

uint32_t entry_strings_of(const struct frame *frame)
{
	return frame->strings && owner_of(arena_at(&agent_config.arena, frame->strings)) == frame
	               ? frame->strings
	               : 0;
}
