#include "agent/calls.h"

#include "base/abi.h"

static const struct frame *owner_of(const struct entry_copies *copies)
{
	return &agent_config.frames[copies->frame & agent_config.frame_mask];
}

/* Returns an element that no live call is using. If there is none, it takes that of the deepest
 * call, which is the likeliest to have been abandoned. */
static uint32_t find_place(uint32_t table)
{
	uint64_t lowest_key = UINT64_MAX;
	uint32_t deepest = table;

	for (uint32_t i = 0; i < CALLS_WITH_COPIES; i++) {
		uint32_t offset = table + i * (uint32_t)sizeof(struct entry_copies);
		const struct frame *owner = owner_of(arena_at(&agent_config.arena, offset));

		if (!owner->return_address || owner->copies != offset)
			return offset;
		if (owner->key < lowest_key) {
			lowest_key = owner->key;
			deepest = offset;
		}
	}
	return deepest;
}

/* The target can overwrite the plan and the copies, so nothing here trusts them. */
static void follow_plan(const struct copy_plan *plan, const struct saved_arguments *arguments,
                        struct entry_copies *copies)
{
	uint32_t count = plan->count, used = 0;

	copies->count = count = MIN_OF(count, PIECES_PER_CALL);
	for (uint32_t i = 0; i < count; i++) {
		struct copy_step step = plan->steps[i];
		uint32_t size = MIN_OF(step.size, BYTES_PER_CALL - used);
		uint64_t addr = 0;

		if (step.from < SAVED_REGISTERS) {
			addr = arguments->general[step.from] + step.at;
		} else if (step.from < SAVED_REGISTERS + i) {
			struct memory_piece from = copies->pieces[step.from - SAVED_REGISTERS];
			uint64_t end = step.at + sizeof(addr);

			if (end <= from.size && from.at + end <= BYTES_PER_CALL)
				__builtin_memcpy(&addr, &copies->bytes[from.at + step.at],
				                 sizeof(addr));
		}
		size = addr < MIN_PAGE_BYTES
		               ? 0
		               : (uint32_t)agent_copy_often(saved_arguments_sp(arguments),
		                                            &copies->bytes[used], addr, size);
		copies->pieces[i] = (struct memory_piece){addr, used, size};
		used += size;
	}
}

void entry_copies_save(const struct place *at, struct frame *frame, const struct saved *saved,
                       const struct kept *kept)
{
	struct arena_thread *block = at->block;
	const struct slow_call_rule *found = slow_call_rule(at->site);
	struct slow_call_rule rule = found ? *found : (struct slow_call_rule){0};

	machine_save_arguments(saved, kept, frame_arguments(frame));
	frame->copies = 0;
	if (!rule.threshold_ns || !rule.plan)
		return;
	uint64_t began = read_clock();
	uint32_t *table = &block->entry_copies;

	if (!follow_offset(at, table, CALLS_WITH_COPIES * sizeof(struct entry_copies)))
		return;
	frame->copies = find_place(*table);
	struct entry_copies *copies = arena_at(&agent_config.arena, frame->copies);

	copies->frame = (uint32_t)(frame - agent_config.frames);
	follow_plan(arena_at(&agent_config.arena, slow_call_rules_of(at->site->function) +
	                                                  offsetof(struct slow_call_rules, plans) +
	                                                  rule.plan * sizeof(struct copy_plan)),
	            frame_arguments(frame), copies);
	if (!(at->site->flags & SITE_GOROUTINE)) {
		uint64_t ticks = read_clock() - began;

		block->ledger.overhead_ticks += ticks;
		block->measured_ticks += ticks;
	}
}

uint32_t entry_copies_of(const struct frame *frame)
{
	return frame->copies && owner_of(arena_at(&agent_config.arena, frame->copies)) == frame
	               ? frame->copies
	               : 0;
}
