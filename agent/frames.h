/* The table of calls in flight, which all the threads of a process share.
 *
 * A frame belongs to a stack, so its key is the stack pointer at the entry. Only the thread
 * that runs on that stack touches it, and only taking a place for a new key needs an atomic.
 * Keys that are close on a stack are close in the table, so few of its pages are ever touched. */
#pragma once
#include "agent/private.h"

enum {
	FRAME_PROBES = 12
};

static inline struct frame *frame_place(uint64_t key, unsigned probe)
{
	uint32_t link = key >> CHAIN_SHIFT & CHAIN_LIMIT;
	uint32_t region = (uint32_t)(key >> 16) + (probe + (link ? FRAME_PROBES : 0)) * 0x3c6ef373U;

	return &agent_config.frames[((region * FRAME_HASH >> 12) + (key >> 4) + link) &
	                            agent_config.frame_mask];
}

/* The slow parts of the two functions below, for a key that is not at its first place. */
__attribute__((visibility("hidden"))) struct frame *frame_search(uint64_t key);
__attribute__((visibility("hidden"))) struct frame *frame_take(uint64_t key);

/* The frame with this key, live or not; NULL if there never was one. */
static inline struct frame *frame_find(uint64_t key)
{
	struct frame *frame = frame_place(key, 0);

	return likely(frame->key == key) ? frame : frame->key ? frame_search(key) : NULL;
}

/* The same, but makes one. NULL if there is no room. */
static inline struct frame *frame_claim(uint64_t key)
{
	struct frame *frame = frame_place(key, 0);

	return likely(frame->key == key) ? frame : frame_take(key);
}

static inline struct saved_arguments *frame_arguments(const struct frame *frame)
{
	return &agent_config.arguments[frame - agent_config.frames];
}
