/* The samples that BPF takes, as it and the daemon both see them. */
#pragma once
#include <stdint.h>

#include "stacks/chain_copy.h"

enum {
	SYSTEM_RING_BYTES = 16 << 20,
	SYSTEM_THREADS_MAX = 1 << 16,
	SYSTEM_NAME_SIZE = 16,
};

struct system_settings {
	uint64_t period_ns;
	uint32_t wants_wakers, wants_containers;
};

struct system_state {
	uint64_t start_ns;     /* 0 while nothing is to be sampled */
	uint64_t is_ending;    /* the next look at the waiting threads is the last */
	uint64_t lost, missed; /* periods that had no room, and times that a thread had none */
};

enum system_sample_kind {
	SYSTEM_RUNNING,
	SYSTEM_IDLE,    /* the processor had no thread, but may have been serving an interrupt */
	SYSTEM_RESUMED, /* the thread is back on a processor */
	SYSTEM_ABSENT,  /* it is still off, so its user stack is left for the daemon to read */
	SYSTEM_WAKING,  /* the thread wakes another */
};

/* It is the extra part of a struct stacks_record, up to its last piece. */
struct system_sample {
	uint32_t kind, pid, tid, cpu;
	uint64_t running, waiting; /* periods; waiting for a processor counts as running */
	uint64_t switches;         /* how often the thread has left a processor */
	uint64_t woken, woken_ns;  /* the task that was woken and when, to pair two samples by */
	char name[SYSTEM_NAME_SIZE], thread_name[SYSTEM_NAME_SIZE];
	char host[72], cgroup[92];
	uint32_t pid_namespace;
	struct chain_piece pieces[];
};

#define STACKS_EXTRA_BYTES                                                                         \
	(sizeof(struct system_sample) + CHAIN_PIECES_MAX * sizeof(struct chain_piece))
