/* The names of locks and stacks in one report. */
#include "analyses/locks/private.h"

#include <inttypes.h>

#include "base/mem.h"
#include "stacks/stacks.h"
#include "symbols/dwarf/debug_info.h"
#include "tracer/proc/layout.h"

struct lock_names lock_names_begin(struct locks *locks, bool lines)
{
	return (struct lock_names){
	        .locks = locks, .lines = lines, .loaded = loaded_read(locks->engine)};
}

void lock_names_end(struct lock_names *names)
{
	loaded_free(&names->loaded);
	map_foreach (entry, &names->stacks) {
		report_stack_free(entry->value);
		free(entry->value);
	}
	map_free(&names->stacks);
}

const report_stack *lock_names_stack(struct lock_names *names, uint32_t stack)
{
	report_stack *known = map_get(&names->stacks, stack);

	if (!known) {
		known = mem_zalloc(sizeof(*known));
		*known = locks_name_stack(names->locks, stack, names->lines);
		map_put(&names->stacks, stack, known);
	}
	return known;
}

const char *lock_names_first_user(struct lock_names *names, uint32_t lock)
{
	const report_stack *stack =
	        lock_names_stack(names, lock_entry(names->locks->tables->locks, lock)->first_stack);

	return stack->count ? stack->items[0].name : NULL;
}

/* A layout that has an object at addr: as it was when the lock was first used, or else as it is. */
static const struct layout *layout_with(struct lock_names *names, const struct lock *lock,
                                        uint64_t addr)
{
	const struct layout *first = locks_frame(names->locks, lock->first_stack).layout;
	pid_t pid = locks_pid_of(names->locks, lock);

	if (first && layout_find(first, addr))
		return first;
	vec_foreach (process, &names->loaded.processes)
		if (process->pid == pid && process->layout && layout_find(process->layout, addr))
			return process->layout;
	return NULL;
}

char *lock_names_lock(struct lock_names *names, uint32_t index)
{
	const struct lock *lock = lock_entry(names->locks->tables->locks, index);
	const char *kept = map_get(&names->locks->kept_locks, index);

	if (kept || lock_kind(lock) == LOCK_GIL)
		return mem_strdup(kept ?: "GIL");
	uint64_t address = lock_address(lock);
	const struct layout *layout = layout_with(names, lock, address);
	const struct layout_object *object = layout ? layout_find(layout, address) : NULL;
	char *name = object && object->image
	                     ? debug_name_data(object->image, address - object->bias)
	                     : NULL;

	if (name)
		return name;
	const char *user = lock_names_first_user(names, index);

	return user ? mem_printf("0x%" PRIx64 " (%s)", address, user)
	            : mem_printf("0x%" PRIx64, address);
}

report_stack lock_names_caller(struct lock_names *names, uint32_t index, uint64_t return_address)
{
	const struct lock *lock = lock_entry(names->locks->tables->locks, index);
	const struct layout *layout = layout_with(names, lock, return_address);
	struct unwind_frame frame = {.pc = return_address, .is_return = true};
	report_stack stack = {0};

	if (layout)
		stack_name_frames(layout, locks_pid_of(names->locks, lock), &frame, 1, names->lines,
		                  &stack);
	return stack;
}
