/* The perf events that BPF programs are attached to. Any thread may make these calls. Each returns
 * a descriptor, or a negated errno value. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* With no symbol, `offset` is the address. */
int perf_events_open_kprobe(const char *symbol, uint64_t offset, bool is_return);

/* The offsets are in the file. A pid of 0 stands for every process. */
int perf_events_open_uprobe(const char *path, uint64_t offset, uint64_t semaphore, pid_t pid);

int perf_events_open_timer(uint64_t period_ns, int cpu);
