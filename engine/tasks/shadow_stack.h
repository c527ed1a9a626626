/* A moved call pushes its own return address, which a shadow stack takes for an attack. So a
 * process that asks the kernel for one is let go first. */
#pragma once
#include <stdint.h>

struct choice;

/* The id of the engine's own probe on such a request. No resolver has that address. */
#define SHADOW_STACK_PROBE UINT32_MAX

void shadow_stack_watch(struct choice *choice);
