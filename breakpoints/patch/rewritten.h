/* Finds code that someone other than sonde has changed since it was loaded. */
#pragma once
#include "breakpoints/patch/patch_set.h"

/* The first address at which the object's code differs from its file, or 0. Our own patches do not
 * count, and nor do traps such as the kernel's uprobes. The planner may call it too. */
uint64_t rewritten_find(const struct patch_set *patch_set, const struct object *object, pid_t tid);
