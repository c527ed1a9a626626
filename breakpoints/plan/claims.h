/* The planner's side of the claims in plan.h. A unit is named by its address. */
#pragma once
#include "breakpoints/plan/plan.h"

bool claims_are_free(const struct claims *claims, uint64_t start, uint64_t end);
void claims_take(struct claims *claims, uint64_t unit, uint64_t start, uint64_t end);
void claims_release(struct claims *claims, uint64_t unit);
