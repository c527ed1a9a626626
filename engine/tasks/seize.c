#include "engine/tasks/seize.h"

#include <errno.h>

#include "engine/stops/lifetime.h"
#include "tracer/proc/permission.h"
#include "tracer/proc/status.h"

enum {
	EXECS_IN_A_ROW = 8
};

/* An exec waits for the threads that we have seized to end, and a seize waits for the exec. */
static void let_ending_threads_go(struct process *process)
{
	pid_vec tids = {0};

	status_threads(process->pid, &tids);
	vec_foreach (tid, &tids) {
		struct tracee *tracee = tracee_find(process->engine, *tid);
		enum stop_kind kind = stop_peek(*tid).kind;

		if (kind == STOP_ENDED && *tid != process->pid)
			stop_collect(*tid);
		else if (kind != STOP_EXIT || !stop_detach(*tid, 0))
			continue;
		if (tracee)
			lifetime_forget_thread(tracee);
	}
	vec_free(&tids);
}

/* An exec may be under way. Afterwards the thread that made it has the leader's tid, and a seize
 * that was waiting for the old leader fails with EPERM, just as if we had no permission. */
static bool seize_past_exec(struct process *process, pid_t tid)
{
	for (unsigned execs = 0; !stop_seize_briefly(tid);) {
		if (errno == ETIMEDOUT)
			let_ending_threads_go(process);
		else if (errno != EPERM || tid != process->pid || ++execs > EXECS_IN_A_ROW)
			return false;
	}
	return true;
}

/* Returns the errno of a refusal, or 0. A thread that is ending, or is already ours, is no
 * refusal. */
static int seize(struct process *process, pid_t tid, bool *found)
{
	struct status status;

	if (tracee_find(process->engine, tid))
		return 0;
	if (seize_past_exec(process, tid)) {
		tid = stop_is_ours(tid) ? tid : process->pid;
		if (!tracee_find(process->engine, tid))
			tracee_create(process, tid, TRACEE_LIVE);
		*found = true;
		return 0;
	}
	int code = errno;

	/* After an exec, it may be there under another tid. */
	*found |= code == ETIMEDOUT || (code == ESRCH && !process->threads.count);
	if (code == ESRCH || code == ETIMEDOUT || stop_is_ours(tid) ||
	    !status_read_living(tid, &status))
		return 0;
	return code;
}

bool seize_threads(struct process *process, struct error *err)
{
	unsigned retries = 2;

	for (bool found = true; found;) {
		pid_vec tids = {0};
		int code = 0;
		pid_t refused = 0;

		found = false;
		status_threads(process->pid, &tids);
		vec_foreach (tid, &tids) {
			if (!code) {
				code = seize(process, *tid, &found);
				refused = *tid;
			}
		}
		vec_free(&tids);
		if (!code)
			continue;
		/* A refusal with no tracer to be seen may be due to one that has let go since. */
		permission_explain(refused, code, err);
		if (!retries-- || (err && err->code != EPERM))
			return false;
		found = true;
	}
	return process->threads.count || permission_explain(process->pid, ESRCH, err);
}
