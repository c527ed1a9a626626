/* Works out which memory the agent must copy at a function's entry, for its arguments to be shown.
 */
#pragma once
#include "agent/entry_copies.h"

struct image;

/* For the function at addr in img. It reads debug information, which is slow. */
struct copy_plan copy_plan_of(struct image *img, uint64_t addr);
