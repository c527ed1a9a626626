/* The short way through the hooks beside a system call, for the commonest case: an ordinary call,
 * which one script listens to. It has only the registers in struct saved. */
#pragma once
#include "agent/private.h"

#pragma GCC visibility push(hidden)

/* Returns NEEDS_NOTHING, or else NEEDS_GENERAL with nothing changed. */
uint8_t system_calls_pass_plainly(struct slot *slot, const struct saved *saved,
                                  const struct site *site);

/* The script's share of that. `instance` is as in struct site_consumer. */
bool script_takes_call_plainly(const struct slot *slot, const struct site *site, uint32_t instance);
void script_fire_call_plainly(const struct slot *slot, const struct saved *saved, uint32_t number,
                              bool is_return);

#pragma GCC visibility pop
