/* The table in which the daemon tells the agent what it knows about the targets of indirect tail
 * jumps. Freestanding. Each entry is a hash of a jump and a target; 0 marks a free place. */
#pragma once
#include <stdint.h>

enum {
	TARGET_SLOTS = 1 << 15,
	TARGET_PROBES = 32,
	TARGET_FOLLOWED = 1, /* an entry's low bit: the target's exits are probed */
};

/* Never 0. */
static inline uint64_t target_key(uint64_t site, uint64_t target)
{
	return ((site * UINT64_C(0x9e3779b97f4a7c15) ^ target) * UINT64_C(0xd6e8feb86659fd93) | 2) &
	       ~(uint64_t)TARGET_FOLLOWED;
}

static inline uint64_t target_place(uint64_t key, unsigned probe)
{
	return ((key >> 40) + probe) % TARGET_SLOTS;
}

/* The entry for the jump at `site` and this target, or 0 if the daemon has yet to be asked. */
static inline uint64_t target_find(const uint64_t *targets, uint64_t site, uint64_t target)
{
	uint64_t key = target_key(site, target);

	for (unsigned probe = 0; probe < TARGET_PROBES; probe++) {
		uint64_t known = targets[target_place(key, probe)];

		if (!known || (known & ~(uint64_t)TARGET_FOLLOWED) == key)
			return known;
	}
	return key; /* there is no room to remember the target, so it cannot be followed */
}
