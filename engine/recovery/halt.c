#include "engine/recovery/halt.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "tracer/proc/permission.h"
#include "tracer/proc/status.h"
#include "tracer/proc/stuck.h"
#include "tracer/restart/restart.h"
#include "tracer/stops.h"

enum {
	FIRST_PATIENCE_MS = 20, /* for a thread that cannot stop, while the others are stopped */
	MOST_PATIENCE_MS = 640,
	TRACER_PATIENCE_MS = 3000, /* for the kernel to finish ending the dead tracer */
};

static void await_quiet(struct halt *halt, pid_t tid)
{
	struct halted_thread thread = {.tid = tid};
	struct status status = {0};

	for (;;) {
		struct stop stop = stop_await(tid);

		if (stop.kind == STOP_QUIET && !stop_has_queued_trap(tid))
			break;
		if (stop.kind == STOP_ENDED &&
		    !(tid == halt->pid && status_read(tid, &status) && status.parent == getpid()))
			stop_collect(tid); /* but our own child's exit status is the caller's */
		if (stop.kind == STOP_ENDED || stop.kind == STOP_NONE)
			return;
		if (stop.kind != STOP_QUIET)
			stop_interrupt(tid);
		stop_resume(tid, stop.kind == STOP_SIGNAL ? stop.value : 0, false);
	}
	cpu_read(tid, &thread.cpu);
	struct restart restart = {.avoids_restart_call = halt->avoids_restart_call};

	if (restart_mend(&restart, &thread.cpu, halt->memory, tid, 0))
		cpu_write(tid, &thread.cpu);
	vec_push(&halt->threads, thread);
}

static bool seize(pid_t tid, struct error *err, bool *seized)
{
	for (unsigned waited_ms = 0; !(*seized = stop_seize(tid, false)); waited_ms++) {
		struct status status;
		int code = errno;

		if (code == ESRCH || !status_read_living(tid, &status))
			return true;
		if (waited_ms >= (status.tracer ? TRACER_PATIENCE_MS : 2))
			return permission_explain(tid, code, err);
		usleep(1000);
	}
	stop_interrupt(tid);
	return true;
}

void halt_release(struct halt *halt)
{
	vec_foreach (thread, &halt->threads)
		if (!stop_detach(thread->tid, 0) && thread->tid != halt->pid &&
		    stop_await(thread->tid).kind == STOP_ENDED)
			stop_collect(thread->tid);
	halt->threads.count = 0;
}

static bool is_blocked_until(pid_t tid, uint64_t deadline_ns)
{
	struct status status;

	while (stop_peek(tid).kind == STOP_NONE && status_read_living(tid, &status)) {
		if (clock_now_ns() >= deadline_ns && stuck_in_kernel(tid))
			return true;
		usleep(100);
	}
	return false;
}

/* A thread can be let go only once it has stopped. Each is let go as soon as it does, so that none
 * waits for another. */
static void let_laggards_go(struct halt *halt, pid_vec *laggards)
{
	for (; laggards->count; usleep(10000)) {
		for (size_t i = laggards->count; i--;) {
			if (is_blocked_until(laggards->items[i], 0))
				continue;
			await_quiet(halt, laggards->items[i]);
			halt_release(halt);
			vec_swap_remove(laggards, i);
		}
	}
}

/* Appends the threads that were still in an uninterruptible wait at the deadline. */
static bool try_to_stop_all(struct halt *halt, uint64_t deadline_ns, pid_vec *laggards,
                            struct error *err)
{
	struct map seen = {0};
	bool ok = true;

	for (size_t before = SIZE_MAX; ok && seen.count != before;) {
		pid_vec tids = {0}, fresh = {0};

		before = seen.count;
		status_threads(halt->pid, &tids);
		vec_foreach (tid, &tids) {
			bool seized = false;

			if (!ok || map_get(&seen, (uint64_t)*tid))
				continue;
			map_put(&seen, (uint64_t)*tid, &seen);
			ok = seize(*tid, err, &seized);
			if (seized)
				vec_push(&fresh, *tid);
		}
		vec_foreach (tid, &fresh)
			if (is_blocked_until(*tid, deadline_ns))
				vec_push(laggards, *tid);
			else
				await_quiet(halt, *tid);
		vec_free(&tids);
		vec_free(&fresh);
	}
	map_free(&seen);
	return ok;
}

bool halt_all(struct halt *halt, struct error *err)
{
	for (unsigned patience_ms = FIRST_PATIENCE_MS;;
	     patience_ms = MIN_OF(2 * patience_ms, MOST_PATIENCE_MS)) {
		pid_vec laggards = {0};
		bool ok = try_to_stop_all(halt, clock_now_ns() + patience_ms * NS_PER_MS, &laggards,
		                          err);

		if (!laggards.count)
			return ok;
		halt_release(halt);
		let_laggards_go(halt, &laggards);
		vec_free(&laggards);
		if (!ok)
			return false;
		usleep(4 * patience_ms * 1000);
	}
}
