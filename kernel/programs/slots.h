/* For BPF programs: a table of 64-bit keys that takes no lock and only grows, so it can be used
 * inside the kernel's own locks and allocator. A key's slot is an index into arrays of values. */
#pragma once
#include "kernel/programs/program.h"

enum {
	SLOTS_RESERVED =
	        8, /* no key gets one of the first slots, so 0 can mean that there is none */
	SLOTS_TRIED = 24,
};

#define ATOMIC_ADD(place, amount) __sync_fetch_and_add(&(place), amount)

/* An index that the verifier can see to be below `count`, which is a power of two. */
static __always_inline uint64_t bounded(uint64_t index, uint64_t count)
{
	barrier_var(index);
	return index & (count - 1);
}

static __always_inline uint64_t spread(uint64_t key)
{
	return (key ^ key >> 29) * 0x9e3779b97f4a7c15 >> 40;
}

/* The key must not be 0. Call this from a function that is not static, which is verified once. */
static __always_inline uint32_t slots_find(uint64_t *keys, uint64_t count, uint64_t key, bool adds)
{
	uint64_t first = spread(key);

	for (uint64_t i = 0; i < SLOTS_TRIED; i++) {
		uint64_t slot = bounded(first + i * i, count), held = keys[slot];

		if (slot < SLOTS_RESERVED)
			continue;
		if (!held && !adds)
			break;
		if (!held)
			held = __sync_val_compare_and_swap(&keys[slot], 0, key) ?: key;
		if (held == key)
			return (uint32_t)slot;
	}
	return 0;
}

/* Makes a word at least `value`. Each failed exchange means that it has been raised by another. */
static __always_inline void raise_to(int64_t *word, int64_t value)
{
	for (int i = 0; i < 4; i++) {
		int64_t seen = *(volatile int64_t *)word;

		if (seen >= value || __sync_val_compare_and_swap(word, seen, value) == seen)
			break;
	}
}
