#include "engine/stops/filter_wait.h"

#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "engine/concerns/hold.h"
#include "engine/concerns/parking.h"
#include "engine/stops/resume.h"
#include "engine/stops/stop_loop.h"

#define POLL_NS NS_PER_MS
#define PATIENCE_NS                                                                                \
	(5 * NS_PER_S) /* a probe may be in a page fault that waits for the installer              \
	                */

static bool installs_for_all(const struct tracee *tracee)
{
	const struct system_call *call = &tracee->syscall.call;

	return tracee->confinement.is_installing_filter && !tracee->step_aside.is_call_postponed &&
	       call->number == SYS_seccomp && (call->args[1] & SECCOMP_FILTER_FLAG_TSYNC);
}

static bool is_any_awaited(const struct process *process)
{
	vec_foreach (thread, &process->threads)
		if ((*thread)->hold.reasons & HOLD_FOR_FILTER)
			return true;
	return false;
}

bool filter_wait_begin(struct tracee *tracee)
{
	if (!installs_for_all(tracee) || !patch_set_of(tracee)->agent_mapping.agent)
		return false;
	uint64_t now_ns = clock_now_ns();

	vec_foreach (other, &tracee->process->threads) {
		if (*other == tracee || !parking_may_be_in_agent(*other))
			continue;
		(*other)->filter_wait.until_ns = now_ns + PATIENCE_NS;
		hold_add_reason(*other, HOLD_FOR_FILTER);
	}
	if (!is_any_awaited(tracee->process))
		return false;
	stop_loop_wake_by(engine_of(tracee), now_ns + POLL_NS);
	tracee_put_off(tracee);
	if (stop_keep(tracee->tid))
		tracee->filter_wait.is_installer = true;
	else
		tracee_on_exit(tracee);
	return true;
}

/* One that has been killed meanwhile has another stop, which is for the loop. */
static void let_install(struct tracee *tracee)
{
	tracee->filter_wait.is_installer = false;
	if (is_exiting(tracee) || stop_peek(tracee->tid).kind != STOP_NONE)
		return;
	tracee_on_stop(tracee);
	resume_thread(tracee, 0);
}

void filter_wait_poll(struct tracee *tracee, uint64_t now_ns)
{
	if ((tracee->hold.reasons & HOLD_FOR_FILTER) &&
	    (now_ns >= tracee->filter_wait.until_ns || !parking_may_be_in_agent(tracee))) {
		hold_remove_reason(tracee, HOLD_FOR_FILTER);
		resume_if_unwanted(tracee);
	}
	if (tracee->filter_wait.is_installer && !is_any_awaited(tracee->process))
		let_install(tracee);
	if (tracee->filter_wait.is_installer || (tracee->hold.reasons & HOLD_FOR_FILTER))
		stop_loop_wake_by(engine_of(tracee), now_ns + POLL_NS);
}
