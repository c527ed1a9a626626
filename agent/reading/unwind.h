/* Unwinds a thread's stack inside the target, by the rules that the daemon has written for the
 * addresses of earlier stacks. It finds just what the daemon would, or nothing. */
#pragma once
#include "agent/reading/reader.h"
#include "stats/step_rules.h"

/* Two processes, or two moments, with the same number have the same code at each address. */
static inline uint32_t unwind_program(void)
{
	uint64_t program = agent_config.cookie ^ agent_config.layout_hash;

	return (uint32_t)(program >> 32 ^ program);
}

/* Gives the addresses of the innermost frames and returns their number, which is 0 if the daemon
 * must unwind this stack. */
__attribute__((visibility("hidden"))) size_t
unwind_stack(const struct hit *hit, struct step_rules *rules, uint64_t *out, size_t capacity);
