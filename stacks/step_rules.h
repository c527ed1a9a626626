/* The daemon's side of agent/reading/unwind.h. */
#pragma once
#include "stacks/stacks.h"
#include "stats/step_rules.h"

/* Writes the rules that are missing for a stack that was unwound from that copy, as far out as the
 * agent can follow it. Call it for one table from one thread at a time. */
void step_rules_teach(struct step_rules *rules, uint32_t program, const struct stack_copy *copy,
                      const struct stack *stack);
