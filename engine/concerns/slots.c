#include "engine/concerns/slots.h"

#include <unistd.h>

#include "engine/concerns/blocks.h"
#include "engine/costs/costs.h"
#include "tracer/proc/status.h"
#include "tracer/proc/time_namespace.h"

/* The time-stamp counter is the same in every time namespace, and the monotonic clock is not. */
static void align_clock(const struct tracee *tracee)
{
	struct patch_set *patch_set = patch_set_of(tracee);

	if (patch_set->agent_mapping.config.use_counter || tracee->process->borrows_space)
		return;
	uint64_t lead_ns = (uint64_t)(time_namespace_offset_ns(tracee->tid) -
	                              time_namespace_offset_ns(getpid()));

	if (lead_ns == patch_set->agent_mapping.config.clock_lead_ns)
		return;
	patch_set->agent_mapping.config.clock_lead_ns = lead_ns;
	agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, clock_lead_ns);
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

void slots_give(struct tracee *tracee)
{
	struct patch_set *patch_set = patch_set_of(tracee);
	struct status status = {.own_tid = tracee->tid};

	if (tracee->slot || !patch_set->agent_mapping.agent)
		return;
	align_clock(tracee);
	if (tracee->process->in_namespace)
		status_read(tracee->tid, &status);
	struct arena_thread *block = tracee_block(tracee);
	uint64_t offset = (uintptr_t)block - (uintptr_t)engine_arena(engine_of(tracee))->header;
	const struct cpu *cpu = tracee_cpu(tracee);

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
	    (!cpu_slot(cpu) && patch_set->agent_mapping.config.use_slot_register))
		cpu_slot(tracee_change_cpu(tracee)) = tracee->slot;
}

void slots_take_back(struct tracee *tracee)
{
	struct patch_set *patch_set = patch_set_of(tracee);

	costs_on_give_back(tracee);
	if (tracee->slot && patch_set->agent_mapping.agent)
		agent_mapping_return_slot(&patch_set->agent_mapping, &patch_set->memory,
		                          tracee->slot);
	if (tracee->block)
		blocks_end(engine_of(tracee), tracee->block);
	tracee->slot = 0;
	tracee->block = NULL;
}

void slots_clear_register(struct tracee *tracee)
{
	if (space_of(tracee)->is_unrestored || !is_in_agent(tracee, cpu_slot(tracee_cpu(tracee))))
		return;
	cpu_slot(tracee_change_cpu(tracee)) = 0;
	tracee_flush(tracee);
}

void slots_point_at_shared(struct tracee *tracee)
{
	const struct agent_mapping *agent_mapping = &patch_set_of(tracee)->agent_mapping;

	if (agent_mapping->agent && is_in_agent(tracee, cpu_slot(tracee_cpu(tracee))))
		cpu_slot(tracee_change_cpu(tracee)) = agent_mapping->config.slots;
}
