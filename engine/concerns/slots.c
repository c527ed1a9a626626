#include "engine/concerns/slots.h"

#include <unistd.h>

#include "engine/costs/costs.h"
#include "tracer/proc/status.h"
#include "tracer/proc/time_namespace.h"

enum {
	MANY_ENDED = 64
};

/* The block of a thread that has ended is used again once engine_each_block has shown it. */
static struct engine_block *take_block(struct engine *engine, pid_t pid, pid_t tid)
{
	const struct arena *arena = &engine->shared.arena;
	struct arena_thread *shared = NULL;
	struct engine_block *block = NULL;

	pthread_mutex_lock(&engine->lock);
	if (engine->blocks.spare.count) {
		shared = engine->blocks.spare.items[--engine->blocks.spare.count];
	} else {
		uint32_t offset = arena_allocate(arena, sizeof(*shared));

		shared = offset ? arena_at(arena, offset) : NULL;
		if (shared) {
			shared->earlier_block = arena->header->newest_block;
			arena->header->newest_block = offset;
		}
	}
	if (shared) {
		shared->ask.state = ASK_NONE;
		shared->trapped_at_ticks = 0;
		shared->system_call = (struct arena_system_call){0};
		block = mem_zalloc(sizeof(*block));
		*block = (struct engine_block){shared, pid, tid, false};
		vec_push(&engine->blocks.in_use, block);
	}
	pthread_mutex_unlock(&engine->lock);
	return block;
}

void engine_each_block(struct engine *engine, void (*visit)(void *, const struct engine_block *),
                       void *context)
{
	VEC(struct engine_block) shown = {0};
	size_t kept = 0;

	engine = engine->view.whole;
	pthread_mutex_lock(&engine->blocks.visit_lock);
	pthread_mutex_lock(&engine->lock);
	vec_foreach (block, &engine->blocks.in_use) {
		vec_push(&shown, **block);
		if ((*block)->ended)
			free(*block);
		else
			engine->blocks.in_use.items[kept++] = *block;
	}
	engine->blocks.in_use.count = kept;
	engine->blocks.ended = 0;
	pthread_mutex_unlock(&engine->lock);
	vec_foreach (block, &shown)
		visit(context, block);
	pthread_mutex_lock(&engine->lock);
	vec_foreach (block, &shown)
		if (block->ended)
			vec_push(&engine->blocks.spare, block->block);
	pthread_mutex_unlock(&engine->lock);
	pthread_mutex_unlock(&engine->blocks.visit_lock);
	vec_free(&shown);
}

/* Keeps the agent's clock the same as the daemon's. The processor's counter is the same in every
 * time namespace, but the monotonic clock is not. */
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
		tracee->block = take_block(engine_of(tracee), tracee->process->pid, tracee->tid);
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

/* A new block costs its thread several page faults, so those of short threads go round quickly. */
static void end_block(struct engine *engine, struct engine_block *block)
{
	struct blocks *blocks = &engine->blocks;

	pthread_mutex_lock(&engine->lock);
	block->ended = true;
	bool are_many = ++blocks->ended >= MANY_ENDED && blocks->ended > blocks->in_use.count / 2;

	if (are_many)
		blocks->ended = 0;
	pthread_mutex_unlock(&engine->lock);
	if (are_many)
		engine_post_to(engine, UINT64_MAX, ENGINE_THREADS_ENDED, 0);
}

void slots_take_back(struct tracee *tracee)
{
	struct patch_set *patch_set = patch_set_of(tracee);

	costs_on_give_back(tracee);
	if (tracee->slot && patch_set->agent_mapping.agent)
		agent_mapping_return_slot(&patch_set->agent_mapping, &patch_set->memory,
		                          tracee->slot);
	if (tracee->block)
		end_block(engine_of(tracee), tracee->block);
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
