/* The inside of `sonde heap --kernel`. BPF keeps the accounts, and this side names them. */
#pragma once
#include "analyses/heap/kernel/tables.h"
#include "analyses/heap/private.h"
#include "kernel/stacks/recorder.h"

/* What /proc/meminfo says of the whole machine. */
struct machine_memory {
	int64_t used_bytes, slab_bytes;
};

struct kernel_heap {
	struct host *host;
	struct kernel_recorder recorder;
	struct kernel_heap_settings settings;
	struct kernel_heap_tables *tables;
	const struct kernel_heap_bucket *buckets;
	struct kernel_probes *allocations; /* NULL once they have been taken out */
	uint64_t missed;                   /* by those */
	uint64_t start_ns;
	uint64_t stop_ns; /* since the start; 0 until the trace has ended */
	struct machine_memory first, last;
	struct heap_growth growth;
};

uint64_t kernel_heap_now_ns(const struct kernel_heap *heap); /* since the start */
struct report_heap_point kernel_heap_point(const struct kernel_heap *heap);

void kernel_heap_report(struct kernel_heap *heap, bool brief, struct report *report);
