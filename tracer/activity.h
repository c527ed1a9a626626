/* What a thread is doing, by /proc: it is not stopped or disturbed. Thread-safe. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum activity {
	THREAD_GONE,
	THREAD_RUNNING, /* or waiting for a CPU */
	THREAD_WAITING,
};

/* Where a waiting thread stands. */
struct activity_wait {
	long system_call; /* negative if it is in none, and then it has no arguments */
	uint64_t args[6];
	uint64_t sp, pc;
};

/* Overwrites *wait, with zeros unless the thread waits. */
enum activity activity_read(pid_t pid, pid_t tid, struct activity_wait *wait);

/* The CPU time that a thread has used, which for a running one may be some milliseconds behind. 0
 * if it has gone, or the kernel does not keep it. */
uint64_t activity_run_ns(pid_t pid, pid_t tid);
