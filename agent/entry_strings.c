#include "agent/calls.h"

static const struct frame *owner_of(const struct entry_strings *strings)
{
	return &agent_config.frames[strings->frame & agent_config.frame_mask];
}

/* A place that no live call has, or else that of the deepest call, which may well be abandoned. */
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

void entry_strings_copy(const struct place *at, struct frame *frame, uint64_t sp)
{
	struct arena_thread *block = at->slot->block;
	const struct slow_call_rule *rule = slow_call_rule(at->site);

	frame->strings = 0;
	if (!rule || !rule->threshold_ns || !rule->pointer_words)
		return;
	uint64_t began = read_clock();
	uint32_t *table = &block->roots[CONSUMER_TIMING];

	if (!follow_offset(block, table, CALLS_WITH_STRINGS * sizeof(struct entry_strings)))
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

uint32_t entry_strings_of(const struct frame *frame)
{
	return frame->strings && owner_of(arena_at(&agent_config.arena, frame->strings)) == frame
	               ? frame->strings
	               : 0;
}
