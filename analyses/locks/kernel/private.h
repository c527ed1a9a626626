/* The inside of `sonde locks --kernel`. BPF keeps the accounts, and this side names them. */
#pragma once
#include "analyses/locks/kernel/tables.h"
#include "daemon/service.h"
#include "kernel/stacks/recorder.h"

/* A thread that was in an uninterruptible wait when the trace began. */
struct blocked_thread {
	pid_t pid, tid;
	uint64_t departures;
};

struct kernel_locks {
	struct host *host;
	struct kernel_recorder recorder;
	struct kernel_lock_tables *tables;
	uint64_t start_ns, start_unix_ns;
	uint64_t stop_ns; /* since the start; 0 until the trace has ended */

	VEC(struct kernel_episode) episodes;
	VEC(struct kernel_wait) waits; /* those under way, as last read */
	VEC(struct blocked_thread) blocked;
};

void kernel_locks_report(struct kernel_locks *locks, bool brief, struct report *report);
