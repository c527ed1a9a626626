/* Reporting on locks after the daemon was killed. The accounts are all in the arena, so the
 * guardian only has to name them again, from the processes as they are now. If it cannot, the
 * checkpoint's rows stay. */
#include "analyses/locks/private.h"

#include <string.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "report/kinds/locks.h"
#include "tracer/proc/layout.h"

/* The notes are this, and then the functions, the spaces and the tree of stacks. */
struct saved_locks {
	struct locks_constants constants;
	uint64_t now_ns;
	size_t functions, spaces;
};

uint64_t locks_image_key(struct image *img)
{
	const char *name = basename(image_path(img));

	return map_hash(name, strlen(name), 0);
}

void locks_save(void *self, struct report *report, struct buffer *notes)
{
	struct locks *locks = self;

	locks_report(locks, true, report);
	pthread_mutex_lock(&locks->mutex);
	buffer_add(notes,
	           &(struct saved_locks){locks->constants, locks_now_ns(locks),
	                                 locks->function_list.count, locks->spaces.count},
	           sizeof(struct saved_locks));
	buffer_add(notes, locks->function_list.items,
	           locks->function_list.count * sizeof(struct listed_function));
	buffer_add(notes, locks->spaces.items, locks->spaces.count * sizeof(struct shared_space));
	pthread_mutex_unlock(&locks->mutex);
	stack_tree_save(locks->stacks, notes);
}

static void load_functions(struct locks *locks, const struct layout *layout,
                           const struct listed_function *functions, size_t count)
{
	size_t object_count;
	const struct layout_object *objects = layout_objects(layout, &object_count);

	for (size_t i = 0; i < object_count; i++) {
		struct image *img = objects[i].image;
		uint64_t key = img ? locks_image_key(img) : 0;

		for (const struct listed_function *each = functions;
		     img && each < functions + count; each++)
			if (each->image == key)
				map_put(&locks->functions, stack_function_key(img, each->addr),
				        (void *)(uintptr_t)each->id);
	}
}

static uint64_t lost_for(const struct report *report, const char *reason)
{
	vec_foreach (loss, &report->losses)
		if (strcmp(loss->reason, reason) == 0)
			return loss->count;
	return 0;
}

static void replace_accounts(struct lock_names *names, struct report *report)
{
	struct report now = {.notes = report->notes};

	locks_report_accounts(names, false, &now);
	vec_foreach (loss, &now.losses)
		report_add_loss(report, loss->reason,
		                count_subtract(loss->count, lost_for(report, loss->reason)));

	struct report_locks *kept = report_locks(report), *fresh = report_locks(&now), old = *kept;

	/* The accounts say nothing of episodes or deadlocks, so those of the checkpoint stay. */
	*kept = *fresh;
	kept->episodes = old.episodes;
	kept->deadlocks = old.deadlocks;
	*fresh = (struct report_locks){.locks = old.locks,
	                               .conditions = old.conditions,
	                               .order_warnings = old.order_warnings};
	report->notes = now.notes;
	now.notes = (report_strings){0};
	report_free(&now);
}

bool locks_salvage(const struct salvage *from, struct report *report)
{
	const struct saved_locks *saved = (const void *)from->notes->data;
	const struct listed_function *functions = (const void *)(saved + 1);
	const struct shared_space *spaces = (const void *)(functions + saved->functions);
	struct locks locks = {.constants = saved->constants,
	                      .tables = arena_at(from->arena, saved->constants.tables),
	                      .stop_ns = saved->now_ns + from->age_ns,
	                      .mutex = PTHREAD_MUTEX_INITIALIZER};
	struct lock_names names = {.locks = &locks};

	locks.stacks = stack_tree_create(&locks.tables->stacks, locks_edit_stack, &locks);
	bool can_name = report->run.pids.count &&
	                stack_tree_restore(
	                        locks.stacks, spaces + saved->spaces, report->run.pids.items[0],
	                        !saved->constants.shares_memory, loaded_find_layout, &names.loaded);

	for (size_t i = 0; i < saved->spaces; i++)
		vec_push(&locks.spaces, spaces[i]);
	vec_foreach (process, &names.loaded.processes)
		load_functions(&locks, process->layout, functions, saved->functions);
	if (can_name)
		replace_accounts(&names, report);
	lock_names_end(&names);
	locks_free_stacks(&locks);
	map_free(&locks.functions);
	vec_free(&locks.spaces);
	return can_name;
}
