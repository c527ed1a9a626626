/* A frame keeps its process's layout, so that it can be named late, and a layout keeps its files
 * open. Once no traced process has one of those files, the names are worked out and kept instead.
 */
#include "analyses/locks/private.h"

#include "base/mem.h"
#include "tracer/proc/layout.h"

enum {
	LAYOUTS_PER_PASS = 16, /* a pass goes over every frame and lock */
};

/* What has been found out about a layout. */
enum {
	IN_USE = 1,
	OUTDATED
};

struct pass {
	struct lock_names names;
	struct map images;  /* those that traced processes have */
	struct map layouts; /* IN_USE or OUTDATED */
};

static void note_images(struct pass *pass, const struct layout *layout)
{
	size_t count;

	for (const struct layout_object *object = layout_objects(layout, &count); count--; object++)
		map_put(&pass->images, (uintptr_t)object->image, pass);
}

static bool is_outdated(struct pass *pass, const struct layout *layout)
{
	uintptr_t state = (uintptr_t)map_get(&pass->layouts, (uintptr_t)layout);
	size_t count;

	if (state || !layout)
		return state == OUTDATED;
	state = IN_USE;
	for (const struct layout_object *object = layout_objects(layout, &count); count--; object++)
		if (object->image && !map_get(&pass->images, (uintptr_t)object->image))
			state = OUTDATED;
	map_put(&pass->layouts, (uintptr_t)layout, (void *)state);
	return state == OUTDATED;
}

/* The others are named by their address and their first stack. */
static void keep_names_of_variables(struct pass *pass, size_t frame_count)
{
	struct locks *locks = pass->names.locks;

	for (uint32_t i = 1; i < lock_table_end(locks->tables->locks); i++) {
		const struct lock *lock = &locks->tables->locks.entries[i];
		uint32_t stack = LOAD(lock->first_stack);
		const struct layout *layout =
		        stack < frame_count ? locks_frame(locks, stack).layout : NULL;

		if (is_outdated(pass, layout) && layout_find(layout, lock_address(lock)) &&
		    !map_get(&locks->kept_locks, i))
			map_put(&locks->kept_locks, i, lock_names_lock(&pass->names, i));
	}
}

/* The agent also ends a stack at a frame whose size varies too much. */
static void keep_stack(struct locks *locks, uint32_t index, const struct known_frame *frame)
{
	if ((!frame->ends_stack && !frame->slots[LOCK_FRAME_SLOTS - 1]) ||
	    map_get(&locks->kept_stacks, index))
		return;
	report_stack *stack = mem_zalloc(sizeof(*stack));

	*stack = locks_name_stack(locks, index, true);
	map_put(&locks->kept_stacks, index, stack);
}

void locks_release_layouts(struct locks *locks)
{
	pthread_mutex_lock(&locks->mutex);
	bool is_due = locks->new_layouts >= LAYOUTS_PER_PASS;
	size_t count =
	        locks->frames.count; /* later ones may be of files that are newer than the pass */

	if (is_due)
		locks->new_layouts = 0;
	pthread_mutex_unlock(&locks->mutex);
	if (!is_due)
		return;
	struct pass pass = {.names = lock_names_begin(locks, true)};

	vec_foreach (process, &pass.names.loaded.processes)
		if (process->traced && process->layout)
			note_images(&pass, process->layout);
	keep_names_of_variables(&pass, count);
	for (uint32_t i = 1; i < count; i++) {
		struct known_frame frame = locks_frame(locks, i);

		if (!is_outdated(&pass, frame.layout))
			continue;
		keep_stack(locks, i, &frame);
		pthread_mutex_lock(&locks->mutex);
		locks->frames.items[i].layout = NULL;
		pthread_mutex_unlock(&locks->mutex);
		layout_release(frame.layout);
	}
	map_free(&pass.images);
	map_free(&pass.layouts);
	lock_names_end(&pass.names);
}

void locks_free_kept_names(struct locks *locks)
{
	map_foreach (entry, &locks->kept_stacks) {
		report_stack_free(entry->value);
		free(entry->value);
	}
	map_foreach (entry, &locks->kept_locks)
		free(entry->value);
	map_free(&locks->kept_stacks);
	map_free(&locks->kept_locks);
}
