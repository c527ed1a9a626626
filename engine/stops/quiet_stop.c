/* Stopping threads at places of their own, and letting them go on.
 *
 * A thread that is wanted is interrupted again at every stop until it comes to a quiet one. If that
 * is inside our code, it is told to park at the end of the hook, and runs on to the system call
 * that parking makes. */
#include <unistd.h>

#include "base/clock.h"
#include "engine/tasks/shadow_stack.h"
#include "engine/tasks/space_task.h"

enum {
	STEP_LIMIT = 32, /* past it, the thread is in a loop that never leaves its trampoline */
	PARKING_PATIENCE_MS = 50,
	UNPARKABLE_PAUSE_US = 50,
};

static bool is_wanted(const struct tracee *tracee)
{
	const struct space *space = space_of(tracee);

	if (tracee->exiting ||
	    (space->sparing_vforks && (tracee->process->borrower || order_is_owed(tracee))))
		return false;
	return space->holding || tracee->visited || tracee->is_awaited_by_tick || tracee->leaving ||
	       tracee->awaited_release ||
	       (space->stall.awaits_thread && space->stall.tid == tracee->tid) ||
	       (tracee->awaited_errand > space->errands_done && !space->stall.is_overdue);
}

static void resume(struct tracee *tracee, int signal, bool until_syscall)
{
	pump_wake_by(engine_of(tracee), tracee->restart.deadline_ns);
	tracee_flush(tracee);
	costs_on_resume(tracee);
	tracee->stopped = tracee->held = tracee->has_cpu = false;
	tracee->watched = until_syscall;
	wary_before_resume(tracee);
	stop_resume(tracee->tid, signal, until_syscall);
}

void hold_resume(struct tracee *tracee, int signal)
{
	/* A thread that could not be stopped when the agent came gets its slot at a quiet stop. */
	bool needs_slot =
	        !tracee->slot && patch_set_of(tracee)->agent_mapping.agent && !tracee->exiting;

	if (is_wanted(tracee) || needs_slot || tracee->entering_handler ||
	    tracee->owes_group_stop || tracee->is_parking || tracee->process->delivers_trap)
		stop_interrupt(tracee->tid);
	resume(tracee, signal, syscalls_are_watched(tracee));
}

static void go_on(struct tracee *tracee)
{
	tracee->held = false;
	if (tracee->process->doubts_trap && !sigtrap_after_fork(tracee))
		return;
	if (!tracee->group_stopped) {
		resume(tracee, 0, syscalls_are_watched(tracee));
		return;
	}
	tracee_flush(tracee);
	costs_on_resume(tracee);
	tracee->stopped = tracee->held = tracee->has_cpu = false;
	stop_listen(tracee->tid);
}

void hold_await_errand(struct tracee *tracee, enum errand errand)
{
	struct space *space = space_of(tracee);

	space->errands |= errand;
	tracee->awaited_errand = space->errands_begun + 1;
	if (space->planning)
		planning_hasten(space->planning);
}

void hold_take_question(struct tracee *tracee, const struct parked_question *question)
{
	struct space *space = space_of(tracee);
	const struct object *object = patch_set_object_at(&space->patch_set, question->site);

	if (!tracee->parked_at_ticks)
		tracee->parked_at_ticks = question->ticks;
	if (question->reasons & PARKED_FOR_TAIL)
		vec_push(&space->new_tails,
		         (struct tail){question->site, question->tail_target, false});
	if ((question->reasons & PARKED_FOR_RESOLVER) && question->resolver == SHADOW_STACK_PROBE) {
		engine_warn(space->engine, tracee->process->pid,
		            "process %d asks for a shadow stack, which probes would trip, so it "
		            "runs on untraced; to trace it, set "
		            "GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK",
		            tracee->process->pid);
		hold_await_errand(tracee, ERRAND_RELEASE);
		return;
	}
	if ((question->reasons & PARKED_FOR_RESOLVER) && object)
		vec_push(
		        &space->new_resolutions,
		        (struct resolution){question->resolver + object->bias, question->resolved});

	/* At start-up the loader calls into libraries before it has announced them. */
	bool unannounced = space->is_fresh && (question->reasons & PARKED_FOR_TAIL) &&
	                   !patch_set_object_at(&space->patch_set, question->tail_target);

	hold_await_errand(tracee, unannounced || (question->reasons & PARKED_FOR_LIBRARIES)
	                                  ? ERRAND_LAYOUT
	                                  : ERRAND_ANSWER);
}

static bool can_park(const struct tracee *tracee)
{
	return tracee->slot && tracee->slot != patch_set_of(tracee)->agent_mapping.config.slots;
}

/* Does what the end of the hook would have done. The thread's new registers are written only after
 * this, so that it still unblocks its signals if we die. */
static void clear_slot(struct tracee *tracee)
{
	const struct memory *memory = &patch_set_of(tracee)->memory;
	struct slot slot;

	if (!can_park(tracee) || !memory_read(memory, tracee->slot, &slot, sizeof(slot)))
		return;
	tracee->has_deferred = tracee->is_parking = false;
	if (!slot.deferred && !slot.parked)
		return;
	if (slot.deferred)
		stop_set_mask(tracee->tid, stop_get_mask(tracee->tid) & ~slot.deferred);
	if (slot.question.reasons)
		hold_take_question(tracee, &slot.question);
	slot.deferred = slot.parked = slot.question.reasons = 0;
	memory_write(memory, tracee->slot, &slot, sizeof(slot));
}

enum leaving hold_leave_probe(struct tracee *tracee)
{
	struct cpu *cpu = tracee_cpu(tracee);
	enum leaving settling = LEAVE_DONE;
	bool left_hook = false;

	if (leave_probe_is_needed(patch_set_of(tracee), cpu_pc(cpu))) {
		settling = leave_probe_advance(patch_set_of(tracee), tracee->tid, cpu,
		                               tracee->steps < STEP_LIMIT && can_park(tracee),
		                               &left_hook);
		tracee->cpu_changed = true;
	}
	if (left_hook || ((tracee->has_deferred || tracee->is_parking) &&
	                  (settling == LEAVE_DONE || settling == LEAVE_STUCK)))
		clear_slot(tracee);
	if (settling != LEAVE_RUN)
		tracee->steps = settling == LEAVE_STEP ? tracee->steps + 1 : 0;
	return settling;
}

static void chase(struct tracee *tracee)
{
	confinement_refresh(tracee);
	if (can_park(tracee)) {
		pump_wake_by(engine_of(tracee), clock_now_ns() + PARKING_PATIENCE_MS * NS_PER_MS);
		tracee->is_parking = true;
		memory_write(&patch_set_of(tracee)->memory, tracee->slot + SLOT_PARKED,
		             &(uint64_t){1}, sizeof(uint64_t));
		resume(tracee, 0, true);
		return;
	}
	resume(tracee, 0, syscalls_are_watched(tracee));
	usleep(UNPARKABLE_PAUSE_US);
	stop_interrupt(tracee->tid);
}

static bool has_unreported_trap(struct tracee *tracee)
{
	return patch_set_trap_at(patch_set_of(tracee), cpu_pc(tracee_cpu(tracee)) - TRAP_SIZE) &&
	       stop_has_queued_trap(tracee->tid);
}

void hold_on_quiet(struct tracee *tracee, bool group_stopped)
{
	struct patch_set *patch_set = patch_set_of(tracee);
	struct cpu *cpu = tracee_cpu(tracee);

	tracee->group_stopped = group_stopped;
	if (has_unreported_trap(tracee)) {
		tracee->owes_group_stop = group_stopped;
		resume(tracee, 0, syscalls_are_watched(tracee));
		return;
	}
	tracee->owes_group_stop = false;
	if (tracee->process->is_confined && !tracee->has_shown_filters)
		confinement_refresh(tracee);
	if (tracee->calls_to_watch)
		tracee_answer(tracee);
	tracee_give_slot(tracee);
	if (tracee->is_new)
		tracee_life(tracee, LIFE_THREAD_STARTED, 0);
	tracee->is_new = false;
	if (tracee->entering_handler) {
		faults_on_handler(tracee);
		sigtrap_on_handler(tracee);
	}
	if (!agent_mapping_holds(&patch_set->agent_mapping, cpu_pc(cpu)) && !waits_on_quiet(tracee))
		return;
	group_stopped = tracee->group_stopped;

	/* A thread that stays in a group stop is as good as held, and sonde may leave meanwhile. */
	enum leaving settling = hold_leave_probe(tracee);

	if (settling != LEAVE_RUN && settling != LEAVE_STEP)
		ticks_on_quiet(tracee);
	if (!is_wanted(tracee) && !group_stopped) {
		go_on(tracee);
	} else if (settling == LEAVE_RUN || settling == LEAVE_STEP) {
		tracee->owes_group_stop = group_stopped;
		tracee_answer(tracee);
		chase(tracee);
	} else if (tracee->leaving) {
		detach_tracee(tracee);
	} else if (is_wanted(tracee)) {
		tracee_flush(tracee);
		tracee->held = tracee->stopped = stop_keep(tracee->tid);
		tracee->exiting |= !tracee->held;
	} else {
		go_on(tracee);
	}
}

void hold_tracee(struct tracee *tracee)
{
	if (!tracee->held && is_wanted(tracee))
		stop_interrupt(tracee->tid);
}

void hold_release(struct tracee *tracee)
{
	if (tracee->held && !is_wanted(tracee))
		go_on(tracee);
}
