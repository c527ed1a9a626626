/* The record of the engine as a whole. docs/engine.md explains how the records fit together.
 *
 * Every record belongs to the ptrace thread, unless a comment says otherwise. Any file of the
 * engine may read a record, and a comment names the file that writes each part of it. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/patch/delivery.h"
#include "breakpoints/patch/patch_set.h"
#include "engine/engine.h"
#include "engine/state/cost_accounts.h"
#include "engine/state/events.h"
#include "engine/state/jobs.h"
#include "engine/state/views.h"
#include "engine/state/worker.h"
#include "tracer/proc/process.h"
#include "tracer/stop_finder.h"

/* stops/stop_loop.c */
struct stop_loop {
	struct stop_finder finder;
	uint64_t next_deadline_ns, last_stop_ns;
	bool in_burst;  /* the last stop came soon after the one before */
	uint32_t rings; /* the doorbell, as this thread last saw it change */
	uint64_t last_ring_ns;
};

/* concerns/slots.c. Any thread may use the lists, under the engine's lock. */
struct blocks {
	VEC(struct engine_block *) in_use;
	VEC(struct arena_thread *) spare;
	size_t ended; /* of those in use, since that was last announced or dealt with */
	pthread_mutex_t visit_lock; /* held throughout engine_each_block */
};

/* concerns/step_aside.c */
struct engine_step_aside {
	pid_vec pids;   /* the processes that were let go, and whose end the trace waits for */
	uint64_t views; /* that had any of them */
	uint64_t next_poll_ns;
};

/* concerns/interrupted_calls.c and outside_writes.c have one each. */
struct glances {
	uint64_t next_ns;
	size_t turn; /* counts round the threads, or the spaces */
};

/* control/memory.c: what engine_allocate hands out. Any thread may use it, under the lock. */
struct piece {
	uint64_t view;
	uint32_t offset;
	size_t size;
};

typedef VEC(struct piece) piece_vec;

struct pieces {
	piece_vec taken, retired, spare; /* the last are zeroed */
};

enum wait_for {
	WAIT_FOR_NOTHING,
	WAIT_FOR_PROBES,
	WAIT_FOR_DETACH,
};

/* tasks/arm_and_detach.c: what a caller of engine_arm or engine_detach is waiting for. */
struct caller_wait {
	enum wait_for what;
	bool has_armed; /* some process has had its probes, in this wait or an earlier one */
	uint64_t give_up_ns;

	/* These are under the engine's lock. */
	bool is_over, has_failed;
	bool has_put_off; /* it ended before some stalled process had its probes changed */
	uint64_t stalled_since_ns;
	struct error error;
};

struct engine {
	/* A view has only these two. The public calls find the whole engine through the first, and
	 * the rest of the engine never meets a view. */
	struct view view;

	/* Of the whole engine's, control/attach.c sets those that say how to plant. */
	struct engine_options options;

	/* control/engine.c */
	struct shared_arena shared;
	uint32_t owner;             /* what the arena's word of that name should hold */
	struct agent_config config; /* the clock and the calibrated costs */
	pthread_t ptrace_thread, worker_thread, bell_thread;
	int signal_fd, wake_fd;
	atomic_bool bell_rang, quitting;
	pthread_mutex_t lock; /* for the parts that other threads use */
	pthread_cond_t changed;

	/* control/analyses.c */
	VEC(struct analysis) analyses;
	unsigned analyses_added;
	unsigned first_timing; /* the id that has the lane 0, which is never given to another */

	/* These change as the records are created and destroyed. */
	struct map tracees; /* by tid */
	VEC(struct process *) processes;
	VEC(struct space *) spaces;

	struct jobs jobs;
	struct events events;
	struct worker worker;
	struct stop_loop loop;
	struct blocks blocks;
	struct engine_step_aside set_aside;
	struct glances glances, patrol;
	VEC(struct layout_wait *) layout_waits; /* concerns/layout_wait.c */
	struct views views;
	struct pieces pieces;
	struct caller_wait caller_wait;
	struct costs costs;

	bool detaching;             /* no process is to stay traced */
	atomic_bool has_stragglers; /* tasks/arm_and_detach.c: see engine_lingers */
	unsigned task_turn;         /* tasks/space_task.c: counts round the spaces */
	struct map codes, clues;    /* state/images.c, on the worker: by an image's serial */
	atomic_bool has_agents;     /* tasks/planting.c */
	struct map orphans;         /* stops/family.c: each one's first stop, by tid */
	uint64_t orphans_due_ns;    /* stops/family.c: when to see whether their parents live */
	uint64_t next_tick_ns;      /* stops/ticks.c: 0 if no tick is wanted */
	atomic_bool polls_bell;     /* concerns/confinement.c: some probes may not call futex */
	_Atomic uint64_t injecting_since_ns; /* concerns/injector.c: 0 between injections */
	struct {
		bool agentless, blocked_sigtrap, cut_arena;
	} warned;
};
