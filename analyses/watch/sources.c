#include "analyses/watch/sources.h"

#include <pthread.h>

#include "base/map.h"
#include "base/mem.h"
#include "base/vec.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/image.h"

struct watch_sources {
	pthread_t thread;
	bool has_thread;
	struct map places; /* one more than an image's index in the queue, by its serial */

	pthread_mutex_t lock; /* guards the rest */
	VEC(struct image *) queue;
	size_t done;
	bool is_reading, is_closing;
};

static void *read_queue(void *context)
{
	struct watch_sources *sources = context;

	pthread_mutex_lock(&sources->lock);
	for (; sources->done < sources->queue.count && !sources->is_closing; sources->done++) {
		struct image *image = sources->queue.items[sources->done];
		size_t count;

		pthread_mutex_unlock(&sources->lock);
		debug_inlined_functions(image, &count);
		pthread_mutex_lock(&sources->lock);
	}
	sources->is_reading = false;
	pthread_mutex_unlock(&sources->lock);
	return NULL;
}

struct watch_sources *watch_sources_create(void)
{
	struct watch_sources *sources = mem_zalloc(sizeof(*sources));

	pthread_mutex_init(&sources->lock, NULL);
	return sources;
}

void watch_sources_destroy(struct watch_sources *sources)
{
	if (!sources)
		return;
	pthread_mutex_lock(&sources->lock);
	sources->is_closing = true;
	pthread_mutex_unlock(&sources->lock);
	if (sources->has_thread)
		pthread_join(sources->thread, NULL);
	vec_foreach (image, &sources->queue)
		image_close(*image);
	vec_free(&sources->queue);
	map_free(&sources->places);
	pthread_mutex_destroy(&sources->lock);
	free(sources);
}

/* The caller holds the lock. If is_reading is false, the last thread will not take the lock again,
 * so it can be joined here. */
static void start_reading(struct watch_sources *sources)
{
	if (sources->is_reading)
		return;
	if (sources->has_thread)
		pthread_join(sources->thread, NULL);
	sources->has_thread = pthread_create(&sources->thread, NULL, read_queue, sources) == 0;
	sources->is_reading = sources->has_thread;
}

bool watch_sources_ready(struct watch_sources *sources, struct image *image)
{
	if (!debug_info_exists(image))
		return true;
	pthread_mutex_lock(&sources->lock);
	if (!map_get(&sources->places, image_serial(image))) {
		vec_push(&sources->queue, image_retain(image));
		map_put(&sources->places, image_serial(image),
		        (void *)(uintptr_t)sources->queue.count);
	}

	bool ready = (uintptr_t)map_get(&sources->places, image_serial(image)) <= sources->done;

	if (!ready)
		start_reading(sources);
	pthread_mutex_unlock(&sources->lock);
	return ready;
}
