/* Before Linux 6.4, a task's storage comes from the kernel's usual allocator, which takes its own
 * locks and may wake kswapd. A handler that runs under one of those locks, or the scheduler's,
 * could then wait for itself. So there each task gets its storage beforehand, in a safe place. */
#pragma once
#include <stddef.h>

struct kernel_library;

/* Gives zeroed storage in these maps to the tasks that there are, and to new ones until the
 * descriptor that it returns is closed. Returns 0 where the kernel has no need of that, and a
 * negated errno value on failure. */
int task_storage_provide(const struct kernel_library *library, const int *maps, size_t count);
