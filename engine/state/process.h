/* The record of a traced process. */
#pragma once
#include "engine/state/space.h"
#include "tracer/filters.h"

/* concerns/sigtrap.c */
struct process_sigtrap {
	bool is_tracked;     /* its action and its threads' masks are, by stops at system calls */
	bool has_stand_in;   /* the agent's handler is installed in place of its own */
	bool action_unknown; /* it was forked while another thread may have reset the handler */
	struct kernel_sigaction own;
};

struct queued_signal {
	pid_t taker; /* the thread that it first came to */
	siginfo_t info;
};

/* concerns/signal_order.c */
struct signal_order {
	VEC(struct queued_signal) owed, requeued;
};

/* concerns/confinement.c. An injection also adds what it learns to `filters`. */
struct process_confinement {
	struct filters filters;
	bool is_confined; /* some thread of it has a seccomp filter */
	bool avoids_restart_call;
};

/* concerns/step_aside.c */
struct process_step_aside {
	bool is_set_aside;
	bool admits_tracers; /* it has told Yama that any process may trace it */
};

/* concerns/unfollowed.c */
struct unfollowed {
	unsigned calls_to_watch;
	bool outlasts_exec;
	bool is_needless; /* there are no probes for it to meet, so it is dropped at once */
};

struct process {
	pid_t pid;
	struct engine *engine;
	struct space *space;
	tracee_vec threads;
	bool in_namespace; /* it knows itself by another pid */
	bool is_child;     /* it was born to a traced process */

	/* These change as it is attached to, is born, execs and ends. */
	uint64_t views; /* the bits of those that trace it */
	bool muted;     /* the analyses hear nothing of it: it is traced only for our code's sake */
	bool borrows_space; /* it is a vfork child, or the like */
	bool launched;      /* it has yet to exec the command */
	bool awaits_armed;  /* ENGINE_ARMED is still to be posted for it */
	bool ending;
	int status;

	struct process_sigtrap sigtrap;
	struct signal_order signal_order;
	struct process_confinement confinement;
	struct process_step_aside step_aside;
	struct unfollowed unfollowed;
	struct process_costs costs;

	bool ignored_is_pending;    /* concerns/ignored_signals.c: its threads know already */
	engine_call_vec last_calls; /* concerns/calls_in_flight.c */
	bool delivers_sigtrap;      /* stops/signal_stop.c */
	bool is_awaited;            /* tasks/arm_and_detach.c: by a caller of engine_arm */
};

struct process *process_create(struct engine *engine, pid_t pid, struct space *space);
void process_free(struct process *process); /* once it is out of the engine's list */

/* After an exec, it has a fresh space to itself. Leaves errno set if that cannot be read. */
void process_renew_space(struct process *process);

struct tracee *process_held_thread(const struct process *process); /* any, or NULL */
