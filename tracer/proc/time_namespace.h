/* The monotonic clock of a process that is in a time namespace. Thread-safe. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

/* How far that process's monotonic clock is ahead of the machine's own; 0 if /proc does not say. */
int64_t time_namespace_offset_ns(pid_t pid);
