#include "engine/tasks/hold_all.h"

#include <stdio.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "breakpoints/patch/leave_probe.h"
#include "engine/concerns/hold.h"
#include "engine/concerns/interrupted_calls.h"
#include "engine/stops/resume.h"
#include "engine/stops/stop_loop.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/stuck.h"

#define CHECK_EVERY_NS (2 * NS_PER_MS)
#define BLOCKED_PATIENCE_NS (20 * NS_PER_MS)
#define RUNNABLE_PATIENCE_NS (50 * NS_PER_MS) /* doubled at each failure, a few times */
#define PATIENCE_PER_THREAD_NS (200 * NS_PER_US)
#define THAW_POLL_NS (50 * NS_PER_MS)
#define BLOCKED_OVERDUE_NS (500 * NS_PER_MS)
#define RUNNABLE_OVERDUE_NS (5 * NS_PER_S)

enum {
	MOST_DOUBLINGS = 3,
	REST_PER_PAUSE = 4, /* after a failure, the threads run this many times as long */
};

/* Whether the thread cannot run its own code before we see it stop. */
static bool is_still(const struct tracee *tracee)
{
	return is_held(tracee) || is_exiting(tracee) || tracee->run == TRACEE_PASSED_OVER ||
	       (tracee->run == TRACEE_IN_VFORK && !space_of(tracee)->hold.spares_vforks);
}

/* The first thread that is still to be waited for. A process needs one that is really stopped, to
 * make our system calls. */
static struct tracee *first_laggard(const struct space *space)
{
	vec_foreach (process, &space->processes) {
		struct tracee *passed_over = NULL;

		vec_foreach (tracee, &(*process)->threads) {
			if (!is_still(*tracee))
				return *tracee;
			if ((*tracee)->run == TRACEE_PASSED_OVER)
				passed_over = *tracee;
		}
		if (passed_over && !process_held_thread(*process))
			return passed_over;
	}
	return NULL;
}

/* These calls copy the address space, replace it, or go on from somewhere else. */
static bool moves_thread_or_memory(long call)
{
	return call == SYS_fork || call == SYS_vfork || call == SYS_clone || call == SYS_clone3 ||
	       call == SYS_execve || call == SYS_execveat || call == SYS_rt_sigreturn;
}

/* A thread in a system call goes on from a safe place: the call's instruction is never moved, and
 * no jump covers the start of the next. A thread in a page fault can be anywhere. */
static bool may_pass_over(const struct tracee *tracee, const struct activity_wait *wait,
                          enum hold_purpose purpose)
{
	const struct patch_set *patch_set = patch_set_of(tracee);

	if (purpose == HOLD_TO_PLANT_TRAPS || tracee->parking.is_parking ||
	    leave_probe_is_needed(patch_set, wait->pc))
		return false;
	if (wait->system_call >= 0)
		return !moves_thread_or_memory(wait->system_call);
	const struct object *object = patch_set_object_at(patch_set, wait->pc);

	return !patch_set->journal.traps &&
	       (purpose == HOLD_TO_REMOVE || !object || !object->replacements.count);
}

/* True if the thread is in an uninterruptible wait. It is then passed over, if that is safe. */
static bool check_blocked(struct tracee *tracee, enum hold_purpose purpose)
{
	struct activity_wait wait;

	/* The state is read last. If the thread has not stopped by then, it had not when its
	 * registers were read. */
	if (activity_read(tracee->process->pid, tracee->tid, &wait) != THREAD_WAITING ||
	    !stuck_in_kernel(tracee->tid))
		return false;
	if (tracee->run != TRACEE_IN_VFORK && may_pass_over(tracee, &wait, purpose))
		tracee_pass_over(tracee, wait.sp);
	return true;
}

static enum holding postpone(struct space *space, const struct tracee *laggard,
                             enum stall_cause cause, uint64_t rest_ns)
{
	struct stall *stall = &space->hold.stall;
	uint64_t now_ns = clock_now_ns();

	if (!stall->failures++)
		stall->since_ns = now_ns;
	stall->cause = cause;
	stall->pid = laggard->process->pid;
	stall->tid = laggard->tid;
	stall->awaits_thread = cause != STALL_FROZEN;
	stall->retry_ns = now_ns + rest_ns;
	hold_all_release(space);
	return HOLD_LATER;
}

static size_t count_threads(const struct space *space, bool only_held)
{
	size_t count = 0;

	space_foreach_thread (tracee, space)
		count += !only_held || is_held(*tracee);
	return count;
}

static uint64_t patience_ns(const struct space *space, enum stall_cause cause)
{
	return count_threads(space, false) * PATIENCE_PER_THREAD_NS +
	       (cause == STALL_RUNNABLE
	                ? RUNNABLE_PATIENCE_NS << MIN_OF(space->hold.stall.failures, MOST_DOUBLINGS)
	                : BLOCKED_PATIENCE_NS);
}

static enum holding await_all(struct space *space, enum hold_purpose purpose)
{
	uint64_t began_ns = clock_now_ns(), check_ns = began_ns + CHECK_EVERY_NS;

	for (struct tracee *laggard; (laggard = first_laggard(space));) {
		uint64_t now_ns = clock_now_ns();

		if (now_ns < check_ns) {
			stop_loop_turn(space->engine, check_ns);
			continue;
		}
		struct stop stop = stop_peek(laggard->tid);

		if (stop.kind != STOP_NONE) {
			stop_loop_dispatch(space->engine, stop);
			check_ns = now_ns + CHECK_EVERY_NS;
			continue;
		}
		bool was_passed_over = laggard->run == TRACEE_PASSED_OVER;
		enum stall_cause cause = laggard->run == TRACEE_IN_VFORK   ? STALL_VFORK
		                         : check_blocked(laggard, purpose) ? STALL_BLOCKED
		                                                           : STALL_RUNNABLE;

		if (laggard->run == TRACEE_PASSED_OVER && !was_passed_over)
			continue;
		if (now_ns - began_ns >= patience_ns(space, cause))
			return postpone(space, laggard, cause,
			                count_threads(space, true)
			                        ? REST_PER_PAUSE * (now_ns - began_ns)
			                        : 0);
		check_ns = now_ns + CHECK_EVERY_NS;
	}
	hold_all_forget_stall(space);
	if (purpose == HOLD_TO_REMOVE)
		space->hold.spares_vforks = false;
	return space_any_thread(space) ? HOLD_DONE : HOLD_NOBODY;
}

enum holding hold_all(struct space *space, enum hold_purpose purpose)
{
	const struct tracee *any = space_any_thread(space);

	/* A thread in vfork cannot stop until its child execs or ends, so the children run on for a
	 * while. */
	if (purpose == HOLD_TO_REMOVE)
		space->hold.spares_vforks = !space->hold.stall.is_overdue;
	if (any && !is_stopped(any) && any->life != TRACEE_NEW && stuck_in_freezer(any->tid))
		return postpone(space, any, STALL_FROZEN, THAW_POLL_NS);
	interrupted_calls_note_waits(space);
	space->hold.wants_all = true;
	space_foreach_thread (tracee, space) {
		tracee_pass_over(*tracee, 0);
		hold_interrupt(*tracee);
	}
	return await_all(space, purpose);
}

void hold_all_release(struct space *space)
{
	space->hold.wants_all = false;
	space_foreach_thread (tracee, space) {
		tracee_pass_over(*tracee, 0);
		resume_if_unwanted(*tracee);
	}
}

/* Once a stall is overdue, the threads that wait for the space's task are resumed without it. */
static void check_overdue(struct space *space, uint64_t now_ns)
{
	struct stall *stall = &space->hold.stall;
	uint64_t due_ns = stall->since_ns + (stall->cause == STALL_RUNNABLE ? RUNNABLE_OVERDUE_NS
	                                                                    : BLOCKED_OVERDUE_NS);

	if (now_ns < due_ns) {
		stop_loop_wake_by(space->engine, due_ns);
	} else if (!stall->is_overdue) {
		stall->is_overdue = true;
		space->hold.spares_vforks = false;
		hold_all_release(space);
	}
}

bool hold_all_may_begin(struct space *space)
{
	struct stall *stall = &space->hold.stall;

	if (!stall->failures)
		return true;
	uint64_t now_ns = clock_now_ns();

	check_overdue(space, now_ns);
	struct tracee *laggard = tracee_find(space->engine, stall->tid);

	if (stall->awaits_thread && laggard && space_of(laggard) == space && !is_still(laggard))
		return false;
	if (now_ns >= stall->retry_ns)
		return true;
	stall->awaits_thread = false;
	if (laggard)
		resume_if_unwanted(laggard);
	stop_loop_wake_by(space->engine, stall->retry_ns);
	return false;
}

void hold_all_forget_stall(struct space *space)
{
	space->hold.stall = (struct stall){0};
}

void hold_all_explain_stall(struct stall *stall, char *text, size_t size)
{
	static const char *const causes[] = {
	        [STALL_BLOCKED] = ("is in an uninterruptible wait (a slow disk, a hung mount or a "
	                           "frozen cgroup)"),
	        [STALL_FROZEN] = "is in a frozen cgroup",
	        [STALL_VFORK] = "is waiting for its vfork child",
	        [STALL_RUNNABLE] = "is busy in the kernel, or gets no processor time",
	};

	stall->was_told = true;
	snprintf(text, size, "thread %d of process %d %s", stall->tid, stall->pid,
	         causes[stall->cause]);
}
