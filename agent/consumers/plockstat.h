/* D's plockstat probes inside the target. Freestanding.
 *
 * Each probe sits at the entries and returns of lock functions, and decides from the lock's memory
 * and the call's result whether to fire. Each event follows the calls for itself, so that a script
 * pays only for those that it enables. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct hit;

enum plockstat_event {
	PLOCKSTAT_ACQUIRE,
	PLOCKSTAT_RELEASE,
	PLOCKSTAT_BLOCK, /* or spin */
	PLOCKSTAT_BLOCKED,
	PLOCKSTAT_ERROR,
	PLOCKSTAT_EVENTS,
	PLOCKSTAT_ARGUMENTS = 3,
};

/* The outermost lock call in progress, as one event has seen it. */
struct plockstat_call {
	uint64_t sp, return_address, function, lock;
	uint32_t probe;
	uint8_t has_blocked;
};

/* What a probe is to do at one function, which is described by a union lock_probe. */
static inline uint64_t plockstat_detail(enum plockstat_event event, uint32_t probe)
{
	return (uint64_t)event << 32 | probe;
}

static inline enum plockstat_event plockstat_event_of(uint64_t detail)
{
	return (detail >> 32) % PLOCKSTAT_EVENTS;
}

/* True if the probe fires now, with these arguments. */
__attribute__((visibility("hidden"))) bool
plockstat_fires(const struct hit *hit, bool is_entry, uint64_t detail,
                struct plockstat_call calls[PLOCKSTAT_EVENTS], uint64_t args[PLOCKSTAT_ARGUMENTS]);
