/* What the files of the perf sampler share. */
#pragma once
#include <linux/perf_event.h>

#include "sampler/private.h"

enum {
	PERF_RECORD_SIZE_MAX = 64 << 10
};

/* The fixed start of a sample, in the kernel's order. */
struct sample_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t time_ns, event_id;
	uint32_t cpu, reserved;
	uint64_t chain_length;
	/* The chain; the registers' kind and values; the stack's room, bytes and size. */
	uint64_t rest[];
};

/* ---- perf_rings.c: events, and the buffers that they write to ---- */

/* perf_event_open(2). Any CPU is -1. */
int perf_event_open(const struct perf_event_attr *attributes, pid_t tid, int cpu);
bool perf_explain_refusal(struct error *err, int code); /* returns false */

struct ring {
	int fd, cpu;
	struct perf_event_mmap_page *header; /* NULL unless it is mapped */
	size_t size;
};

typedef VEC(struct ring) ring_vec;

bool ring_map(struct ring *ring, size_t size); /* false, with errno, if memory is refused */
void ring_unmap(struct ring *ring);            /* harmless if it is not mapped */

/* The oldest record, or NULL. It is copied to `spare` if it wraps around the end. */
const struct perf_event_header *ring_peek(const struct ring *ring, void *spare);
void ring_skip(struct ring *ring, const struct perf_event_header *record);

/* Opens a ring for each CPU that is online, all as large as the limits on locked memory allow.
 * Close them even after a failure. */
bool rings_open(ring_vec *rings, struct error *err);
void rings_close(ring_vec *rings);

/* ---- perf_early.c: a sample from the start of each thread. Thread-safe. ---- */

struct early;

/* `model` gives the attributes of its events. At most events_max are open at once. */
struct early *early_create(const struct perf_event_attr *model, size_t events_max);
void early_free(struct early *early); /* accepts NULL */

void early_add_thread(struct early *early, struct thread_id id, bool is_new);
void early_end_thread(struct early *early, struct thread_id id);

struct early_sample {
	struct sample_record *record;
	uint64_t periods;
};

typedef VEC(struct early_sample) early_sample_vec;

/* The samples so far. The caller frees them and their records, and then drains the rings. */
early_sample_vec early_take_samples(struct early *early);

/* Whether to keep a thread's next sample from the rings. It is dropped if the thread's early sample
 * already stands for that time. */
bool early_admits(struct early *early, pid_t tid);
