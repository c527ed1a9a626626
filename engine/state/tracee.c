/* One traced thread, as the analyses and the agent see it. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/consumer.h"
#include "engine/private.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"
#include "tracer/restart/partial_call.h"

struct cpu *tracee_cpu(struct tracee *tracee)
{
	if (!tracee->has_cpu && !cpu_read(tracee->tid, &tracee->cpu))
		tracee->cpu = (struct cpu){0}; /* it was killed, which its next stop will say */
	tracee->has_cpu = true;
	return &tracee->cpu;
}

void tracee_flush(struct tracee *tracee)
{
	if (tracee->cpu_changed)
		cpu_write(tracee->tid, &tracee->cpu);
	tracee->cpu_changed = false;
}

void tracee_life(struct tracee *tracee, enum life_event event, long detail)
{
	if (tracee->process->muted)
		return;
	if (event == LIFE_THREAD_STARTED)
		detail = (long)cpu_syscall(tracee_cpu(tracee));
	vec_foreach (analysis, &engine_of(tracee)->analyses)
		if (analysis->life)
			analysis->life(analysis->context, tracee, event, detail);
}

void tracee_give_slot(struct tracee *tracee)
{
	struct patch_set *patch_set = patch_set_of(tracee);
	struct status status = {.own_tid = tracee->tid};

	if (tracee->slot || !patch_set->agent_mapping.agent)
		return;
	clocks_align(tracee);
	if (tracee->process->in_namespace)
		status_read(tracee->tid, &status);
	struct arena_thread *block = tracee_block(tracee);
	uint64_t offset = (uintptr_t)block - (uintptr_t)engine_arena(engine_of(tracee))->header;
	struct cpu *cpu = tracee_cpu(tracee);

	tracee->slot = agent_mapping_take_slot(
	        &patch_set->agent_mapping, &patch_set->memory,
	        (struct slot){
	                .block = block ? arena_at(&patch_set->agent_mapping.config.arena, offset)
	                               : NULL,
	                .own_tid = status.own_tid,
	                .mode = tracee->process->muted ? SLOT_MUTED : SLOT_ACTIVE,
	                .pid = tracee->process->pid,
	                .tid = tracee->tid});
	if (agent_mapping_holds(&patch_set->agent_mapping, cpu_slot(cpu)) ||
	    (!cpu_slot(cpu) && patch_set->agent_mapping.config.use_slot_register)) {
		cpu_slot(cpu) = tracee->slot;
		tracee->cpu_changed = true;
	}
}

void tracee_answer(struct tracee *tracee)
{
	struct arena_ask *shared = tracee->block ? &tracee->block->block->ask : NULL;
	uint32_t state = shared ? __atomic_load_n(&shared->state, __ATOMIC_ACQUIRE) : ASK_NONE;

	if (state == ASK_PARKED) {
		shared->state = ASK_NONE;
		tracee->is_parking = !tracee->stopped && !tracee->exiting;
		if (tracee->is_parking)
			stop_interrupt(tracee->tid); /* hold_on_quiet then finds the question */
	}
	if (state != ASK_POSED)
		return;
	struct arena_ask ask = *shared;
	uint64_t answer = 0;
	bool is_lookout = ask.instance == INSTANCE_ENGINE && ask.question == ASK_WATCH_CALLS;

	if (is_lookout && !lookouts_hear(tracee, ask.args[0]))
		return;
	if (ask.instance == INSTANCE_ENGINE && !is_lookout &&
	    space_can_follow(space_of(tracee), ask.args[0]))
		answer = TARGET_FOLLOWED;
	tracee->asked_from = ask.registers;
	vec_foreach (analysis, &engine_of(tracee)->analyses)
		if (analysis->answer && analysis->id == ask.instance)
			answer =
			        analysis->answer(analysis->context, tracee, ask.question, ask.args);
	tracee->asked_from = 0;
	shared->answer = answer;
	__atomic_store_n(&shared->state, ASK_ANSWERED, __ATOMIC_RELEASE);
	syscall(SYS_futex, &shared->state, FUTEX_WAKE, 1);
}

pid_t tracee_pid(const struct tracee *tracee)
{
	return tracee->process->pid;
}

pid_t tracee_tid(const struct tracee *tracee)
{
	return tracee->tid;
}

struct arena_thread *tracee_block(struct tracee *tracee)
{
	if (!tracee->block) {
		tracee->block = blocks_take(engine_of(tracee), tracee->process->pid, tracee->tid);
		if (tracee->block)
			costs_on_block(tracee);
	}
	return tracee->block ? tracee->block->block : NULL;
}

bool tracee_registers(struct tracee *tracee, struct registers *out)
{
	if (tracee->asked_from)
		return tracee_read(tracee, tracee->asked_from, out, sizeof(*out)) == sizeof(*out);
	if (!tracee->stopped || !cpu_pc(tracee_cpu(tracee)))
		return false;
	struct cpu own = tracee->cpu;

	partial_call_leave(tracee->restart.transfer_stub, &own, &patch_set_of(tracee)->memory);
	uint64_t pc = cpu_pc(&own), sp = cpu_sp(&own);

	leave_probe_translate(patch_set_of(tracee), &pc, &sp, NULL);
	cpu_pc(&own) = pc;
	cpu_sp(&own) = sp;
	cpu_general_registers(&own, out->value);
	return true;
}

size_t tracee_read(struct tracee *tracee, uint64_t addr, void *out, size_t size)
{
	return memory_read_as(&patch_set_of(tracee)->memory, tracee->tid, addr, out, size);
}

struct layout *tracee_layout(struct tracee *tracee)
{
	struct space *space = space_of(tracee);

	if (!space->layout) /* just after an exec */
		space->layout = layout_read(tracee->tid, NULL);
	return space->layout;
}
