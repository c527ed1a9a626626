#include "engine/control/memory.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stats/histogram.h"

/* Only a piece of the very same size is used again. The same analysis asks for the same sizes. */
uint32_t engine_allocate(struct engine *view, size_t size)
{
	struct engine *engine = view->view.whole;
	piece_vec *spare = &engine->pieces.spare;
	struct piece piece = {.view = view->view.bit, .size = size};

	pthread_mutex_lock(&engine->lock);
	for (size_t i = spare->count; !piece.offset && i--;) {
		if (spare->items[i].size == size) {
			piece.offset = spare->items[i].offset;
			vec_swap_remove(spare, i);
		}
	}
	if (!piece.offset)
		piece.offset = arena_allocate(&engine->shared.arena, size);
	if (piece.offset)
		vec_push(&engine->pieces.taken, piece);
	pthread_mutex_unlock(&engine->lock);
	return piece.offset;
}

uint64_t engine_room(struct engine *engine)
{
	const struct arena *arena = engine_arena(engine);
	uint64_t room = count_subtract(arena->mask,
	                               __atomic_load_n(&arena->header->used, __ATOMIC_RELAXED));

	engine = engine->view.whole;
	pthread_mutex_lock(&engine->lock);
	vec_foreach (piece, &engine->pieces.spare)
		room += piece->size;
	pthread_mutex_unlock(&engine->lock);
	return room;
}

/* The offset 0 stands for all that the view has. */
static void retire(struct engine *view, uint32_t offset)
{
	struct engine *engine = view->view.whole;
	piece_vec *taken = &engine->pieces.taken;

	pthread_mutex_lock(&engine->lock);
	for (size_t i = taken->count; i--;) {
		struct piece piece = taken->items[i];

		if (piece.view != view->view.bit || (offset && piece.offset != offset))
			continue;
		vec_push(&engine->pieces.retired, piece);
		vec_swap_remove(taken, i);
	}
	pthread_mutex_unlock(&engine->lock);
}

void engine_retire_memory(struct engine *view, uint32_t offset)
{
	if (offset)
		retire(view, offset);
}

void memory_retire_all(struct engine *view)
{
	retire(view, 0);
}

/* Whole pages are given back to the kernel, since writing zeros would make them all resident. */
static void wipe(char *start, size_t size)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), head = MIN_OF(-(uintptr_t)start % page, size);
	size_t middle = (size - head) / page * page;

	if (madvise(start + head, middle, MADV_REMOVE) < 0)
		memset(start + head, 0, middle);
	memset(start, 0, head);
	memset(start + head + middle, 0, size - head - middle);
}

void engine_reuse_memory(struct engine *engine)
{
	engine = engine->view.whole;
	pthread_mutex_lock(&engine->lock);
	piece_vec retired = engine->pieces.retired;

	engine->pieces.retired = (piece_vec){0};
	pthread_mutex_unlock(&engine->lock);
	vec_foreach (piece, &retired)
		wipe(arena_at(&engine->shared.arena, piece->offset), piece->size);
	pthread_mutex_lock(&engine->lock);
	vec_foreach (piece, &retired)
		vec_push(&engine->pieces.spare, *piece);
	pthread_mutex_unlock(&engine->lock);
	vec_free(&retired);
}
