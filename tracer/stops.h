/* ptrace's requests and stops. Only the thread that seized may call these, with SIGCHLD blocked.
 * A tracee may vanish at any time, so a request that fails is an ordinary event. */
#pragma once
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum stop_kind {
	STOP_NONE,
	STOP_ENDED,   /* `value` is a wait status */
	STOP_SIGNAL,  /* `value` is about to be delivered */
	STOP_SYSCALL, /* at either end of one */
	STOP_QUIET, /* interrupted, new, or in a group stop, when `value` is true. The thread is on
	             * its way to user code, and nothing is lost if we die. */
	STOP_CLONE,
	STOP_FORK,
	STOP_VFORK,
	STOP_VFORK_DONE,
	STOP_EXEC,
	STOP_EXIT,
};

struct stop {
	pid_t tid;
	enum stop_kind kind;
	int value;
};

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))

/* Looks at a stop of that thread, or of any for 0, and leaves it uncollected: if we die now, its
 * signal is still delivered. Never blocks. */
struct stop stop_peek(pid_t tid);

/* Waits for one thread's stop. Gives STOP_NONE if it has become a zombie that cannot report yet. */
struct stop stop_await(pid_t tid);

/* Needed for a thread that has ended. */
void stop_collect(pid_t tid);

/* For one that is to stay stopped while others are looked at. False if it has been killed and
 * come to its last stop since, from which it is sent on: an exec may be waiting for its end. */
bool stop_keep(pid_t tid);

/* With `events`, its new threads and children are seized too. Leaves errno set. */
bool stop_seize(pid_t tid, bool events);

/* A seize waits for an exec in that process, and an exec for the end of the threads that we have
 * seized already. So this one, with events, gives up after a while with ETIMEDOUT. */
bool stop_seize_briefly(pid_t tid);

bool stop_is_ours(pid_t tid);
bool stop_interrupt(pid_t tid);
bool stop_resume(pid_t tid, int signal, bool until_syscall);
bool stop_step(pid_t tid, int signal); /* which kills the thread if we die meanwhile */
bool stop_listen(pid_t tid);
bool stop_detach(pid_t tid, int signal);

/* Takes a thread from any stop to a quiet one, without its running user code. */
struct stop stop_quieten(pid_t tid, int signal);

uint64_t stop_message(pid_t tid);
bool stop_get_info(pid_t tid, siginfo_t *info);
bool stop_set_info(pid_t tid, const siginfo_t *info);
uint64_t stop_get_mask(pid_t tid);
bool stop_set_mask(pid_t tid, uint64_t mask);
bool stop_is_syscall_entry(pid_t tid);
bool stop_has_shared_signal(pid_t tid); /* queued for its whole process */

/* Whether it will take a SIGTRAP before it runs on. One that was pending stands for an int3's. */
bool stop_has_queued_trap(pid_t tid);

/* Lifts the thread's seccomp filter, where we have the privilege, or puts it back. */
bool stop_suspend_seccomp(pid_t tid, bool suspend);
