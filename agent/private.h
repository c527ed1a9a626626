/* What the agent's own files share. */
#pragma once
#include <stdbool.h>

#include "agent/consumer.h"
#include "agent/local.h"
#include "agent/machine.h"
#include "base/macros.h"

/* For a hot path that is reached by a jump, and so saves only the registers that it uses itself. */
#define APART __attribute__((noinline, flatten))

#pragma GCC visibility push(hidden)

extern const struct agent_config agent_config;
extern const uint64_t agent_patience[2]; /* a struct timespec */

/* Called by the hook. The first does plain timing, and returns what is left: a NEEDS_ number. */
uint8_t agent_fire(struct slot *slot, struct saved *saved);
void agent_fire_general(struct slot *slot, struct saved *saved, const struct kept *kept);
void locks_fire(struct slot *slot, const struct saved *saved, const struct kept *kept);

/* For agent_fire, at a site with SITE_LOCKS. They return what it does. */
uint8_t locks_enter_plainly(struct slot *slot, const struct saved *saved, const struct site *site);
uint8_t locks_return_plainly(struct slot *slot, const struct saved *saved);

/* Called by the SIGTRAP handler. Returns the target's handler if that is to run, else 0. */
uint64_t agent_take_trap(int signal, const int32_t *info, uint64_t *context);

/* Called by a hook that steps aside at a site with SITE_HANDLER. False if the daemon lives. */
bool agent_mend_context(uint64_t *context);

/* The word at an address that the target is about to read itself; 0 if that faults. */
uint64_t agent_peek(uint64_t addr);

/* The same, but it tells a fault from a zero. */
struct loaded {
	uint64_t word, succeeded;
};

struct loaded agent_load(uint64_t addr);

bool agent_can_read(uint64_t addr); /* asks the kernel */

/* agent_read, for a caller that has only the target's stack pointer. */
size_t agent_copy(uint64_t sp, void *out, uint64_t addr, size_t size);

#pragma GCC visibility pop

static inline const struct site *site_at(uint32_t offset)
{
	uintptr_t agent = (uintptr_t)&agent_config - CONFIG_AT;

	__asm__("" : "+r"(agent)); /* or the compiler takes the site for a part of the config */
	return (const struct site *)(agent + offset);
}

static inline uint64_t read_clock(void)
{
	return likely(agent_config.use_tsc) ? machine_ticks() : agent_ticks();
}

static inline uint64_t ticks_to_ns(uint64_t ticks)
{
	unsigned __int128 product = (unsigned __int128)ticks * agent_config.ns_per_tick;
	uint64_t high = (uint64_t)(product >> 64) << 32;

	__asm__("" : "+r"(high)); /* a shift across two registers is slow on AMD's processors */
	return high | (uint64_t)product >> 32;
}
