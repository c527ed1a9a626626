#include "engine/concerns/blocks.h"

#include "engine/state/space.h"

struct engine_block *blocks_take(struct engine *engine, pid_t pid, pid_t tid)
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
		block = mem_zalloc(sizeof(*block));
		*block = (struct engine_block){shared, pid, tid, false};
		vec_push(&engine->blocks.in_use, block);
	}
	pthread_mutex_unlock(&engine->lock);
	return block;
}

void blocks_end(struct engine *engine, struct engine_block *block)
{
	pthread_mutex_lock(&engine->lock);
	block->ended = true;
	pthread_mutex_unlock(&engine->lock);
}

void engine_each_block(struct engine *engine, void (*visit)(void *, const struct engine_block *),
                       void *context)
{
	VEC(struct engine_block) shown = {0};
	size_t kept = 0;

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
