/* Waiting for stops, and handing each to the file that deals with it. */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/private.h"
#include "tracer/proc/status.h"

enum {
	SPIN_NS = 50000,
	LONG_YIELD_NS = 500000,
	SPIN_BAN_NS = 500000000,
};

void pump_stop(struct engine *engine, struct stop stop)
{
	if (stop.kind == STOP_EXEC) {
		family_on_exec(engine, stop.tid);
		return;
	}
	struct tracee *tracee = map_get(&engine->tracees, (uint64_t)stop.tid);

	if (!tracee) {
		family_on_orphan(engine, stop);
		return;
	}
	tracee->stopped = true;
	tracee->passed_over_sp = 0;
	tracee->held = tracee->has_cpu = tracee->cpu_changed = tracee->in_vfork = false;
	costs_on_stop(tracee, stop.kind);
	switch (stop.kind) {
	case STOP_ENDED:
		ticks_on_end(tracee);
		stop_collect(stop.tid);
		tracee->process->status = stop.value;
		tracee_destroy(tracee, true);
		break;
	case STOP_SIGNAL:
		signals_on_stop(tracee, stop.value);
		break;
	case STOP_SYSCALL:
		syscalls_on_stop(tracee);
		break;
	case STOP_QUIET:
		hold_on_quiet(tracee, stop.value);
		break;
	case STOP_VFORK_DONE:
		hold_resume(tracee, 0);
		break;
	case STOP_EXIT:
		family_on_exit(tracee);
		break;
	default:
		family_on_birth(tracee, stop.kind);
	}
}

static void sweep(struct engine *engine)
{
	pid_vec tids = {0};

	map_foreach (entry, &engine->tracees)
		vec_push(&tids, (pid_t)entry->key);
	map_foreach (entry, &engine->orphans)
		vec_push(&tids, (pid_t)entry->key);
	vec_foreach (tid, &tids) {
		struct stop stop = stop_peek(*tid);

		if (stop.kind != STOP_NONE)
			pump_stop(engine, stop);
	}
	vec_free(&tids);
}

static void answer_questions(struct engine *engine)
{
	map_foreach (entry, &engine->tracees)
		tracee_answer(entry->value);
}

/* Of two deadlines, where 0 is none. */
static uint64_t earlier(uint64_t a_ns, uint64_t b_ns)
{
	return a_ns && b_ns ? MIN_OF(a_ns, b_ns) : a_ns | b_ns;
}

void pump_wake_by(struct engine *engine, uint64_t deadline_ns)
{
	engine->next_deadline_ns = earlier(engine->next_deadline_ns, deadline_ns);
}

/* Interrupts the calls whose timeouts have run out: see tracer/restart/restart.h. Likewise the
 * threads that were to park, in case one ran on instead. */
static void meet_deadlines(struct engine *engine, uint64_t now)
{
	engine->next_deadline_ns = 0;
	map_foreach (entry, &engine->tracees) {
		struct tracee *tracee = entry->value;
		uint64_t deadline = tracee->restart.deadline_ns;

		if (tracee->is_parking && !tracee->stopped)
			stop_interrupt(tracee->tid);
		if (!deadline || tracee->held || tracee->group_stopped)
			continue;
		if (deadline <= now)
			stop_interrupt(tracee->tid);
		else
			pump_wake_by(engine, deadline);
	}
}

static void sleep_until(struct engine *engine, uint64_t deadline_ns, uint64_t now)
{
	struct pollfd fds[] = {{engine->signal_fd, POLLIN, 0}, {engine->wake_fd, POLLIN, 0}};
	struct signalfd_siginfo info;
	eventfd_t count;

	deadline_ns = earlier(deadline_ns, engine->next_deadline_ns);
	deadline_ns = earlier(deadline_ns, engine->next_tick_ns);
	if (engine->finder.owes_walk)
		deadline_ns = earlier(deadline_ns, engine->finder.next_walk_ns);
	if (deadline_ns && deadline_ns <= now)
		return;
	struct timespec timeout = clock_timespec(deadline_ns - now);

	ppoll(fds, ARRAY_SIZE(fds), deadline_ns ? &timeout : NULL, NULL);
	if (fds[0].revents && read(engine->signal_fd, &info, sizeof(info)) > 0)
		stop_finder_expect(&engine->finder, (pid_t)info.ssi_pid);
	if (fds[1].revents)
		eventfd_read(engine->wake_fd, &count);
}

/* In a burst of stops, waking up costs more than polling for the next. On a busy machine, though,
 * each yield gives a whole time slice away. */
static bool spin(struct engine *engine, uint64_t now)
{
	if (!engine->in_burst || now - engine->last_stop_ns > SPIN_NS || now < engine->spin_from_ns)
		return false;
	sched_yield();
	if (clock_now_ns() - now > LONG_YIELD_NS)
		engine->spin_from_ns = now + SPIN_BAN_NS;
	return true;
}

void pump(struct engine *engine, uint64_t deadline_ns)
{
	uint64_t now = clock_now_ns();

	/* After a stray write there, no thread would park. */
	if (engine->shared.arena.header->owner != engine->owner)
		engine->shared.arena.header->owner = engine->owner;
	if (engine->next_tick_ns && engine->next_tick_ns <= now)
		ticks_run(engine, now);
	if (engine->next_deadline_ns && engine->next_deadline_ns <= now) {
		meet_deadlines(engine, now);
		deadline_ns = now; /* no sleep, since the caller may be waiting for that one */
	}
	if (atomic_exchange(&engine->bell_rang, false))
		answer_questions(engine);
	struct stop stop = stop_finder_peek(&engine->finder, engine->tracees.count, now);

	if (stop.kind != STOP_NONE) {
		engine->in_burst = now - engine->last_stop_ns < 2 * SPIN_NS;
		pump_stop(engine, stop);
		if (stop_finder_wants_sweep(&engine->finder, engine->tracees.count))
			sweep(engine);
		engine->last_stop_ns = clock_now_ns();
	} else if (!spin(engine, now)) {
		sleep_until(engine, deadline_ns, now);
	}
}
