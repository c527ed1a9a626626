/* The daemon: a fork of the command that starts a trace, outside the terminal's job control. It
 * does nothing until that command asks it to start. Other commands may then start traces of their
 * own in it (daemon/guests.h). A trace ends as soon as its command has gone, and the daemon
 * restores the targets and ends with the last. */
#pragma once
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "engine/engine.h"
#include "tracer/proc/process.h"

struct checkpoints;
struct service;

/* What one command asks for. */
struct daemon_plan {
	const struct service *const *services; /* that clients may open; ends with NULL */

	/* The command's own instance. The config may point to anything. */
	const struct service *service;
	const void *config;

	pid_vec pids; /* to attach to, or one child that waits to exec; may be empty */
	/* How many pids the user gave. The rest were found by name, and may have ended since. */
	size_t pids_given;
	char *const *launch;          /* that child's command, or NULL */
	struct engine_options engine; /* but for its callbacks, which are the daemon's */
	bool in_kernel;       /* the kernel engine does it all, and nothing is attached to */
	bool is_system;       /* it traces every process, and ends with the pids, if any */
	bool background;      /* the trace is listed, and its last report is kept */
	uint64_t duration_ns; /* or 0 */
	sigset_t signals;     /* those that end every trace; they are blocked already */

	/* The guardian holds these two as well. The daemon takes over its copies. */
	struct checkpoints *checkpoints; /* or NULL */
	int listener;                    /* with `background`, from rendezvous_socket; else -1 */
};

/* Call it in the new process, with its end of a stream socket to the command. */
void daemon_run(const struct daemon_plan *plan, int command_fd) __attribute__((noreturn));

/* A trace that attaches to no process has nothing to guard, so its daemon is a thread of the
 * command, which starts sooner than a fork. Join the thread after hanging up. */
struct daemon_thread {
	struct daemon_plan plan; /* with no checkpoints; its signals are not watched */
	int command_fd;
	pthread_t thread;
	bool is_running;
};

bool daemon_start_thread(struct daemon_thread *daemon); /* fails with errno set */

/* For a process that outlives its terminal: turns its standard streams to /dev/null, and moves it
 * to the root folder. */
void daemon_leave_terminal(void);
