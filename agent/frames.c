#include "agent/frames.h"

struct frame *frame_search(uint64_t key)
{
	for (unsigned probe = 0; probe < FRAME_PROBES; probe++) {
		struct frame *frame = frame_place(key, probe);

		if (frame->key == key)
			return frame;
		if (!frame->key)
			break;
	}
	return NULL;
}

static bool take_place(struct frame *frame, uint64_t old_key, uint64_t key)
{
	uint64_t page = (uint64_t)(frame - agent_config.frames) / FRAMES_PER_PAGE;
	struct slot *first_slot = (struct slot *)agent_config.slots;

	if (!__atomic_compare_exchange_n(&frame->key, &old_key, key, false, __ATOMIC_ACQ_REL,
	                                 __ATOMIC_RELAXED))
		return false;
	frame->ledger = (struct ledger){0};
	if (!first_slot->any_frames)
		first_slot->any_frames = true;
	__atomic_fetch_or(&agent_config.frame_pages[page / 64], UINT64_C(1) << page % 64,
	                  __ATOMIC_RELAXED);
	return true;
}

struct frame *frame_take(uint64_t key)
{
	for (unsigned probe = 0; probe < FRAME_PROBES; probe++) {
		struct frame *frame = frame_place(key, probe);

		if (frame->key == key || (!frame->key && take_place(frame, 0, key)))
			return frame;
	}
	/* A full table gives away the place of a call that has returned. */
	for (unsigned probe = 0; probe < FRAME_PROBES; probe++) {
		struct frame *frame = frame_place(key, probe);
		uint64_t old_key = frame->key;

		if (!frame->return_address && take_place(frame, old_key, key))
			return frame;
	}
	return NULL;
}
