/* The names of locks and stacks in one report. */
#include "analyses/locks/private.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/strings.h"
#include "stacks/table.h"
#include "symbols/dwarf/debug_info.h"
#include "tracer/proc/layout.h"

struct lock_names lock_names_begin(struct locks *locks)
{
	return (struct lock_names){.locks = locks, .loaded = loaded_read(locks->engine)};
}

void lock_names_end(struct lock_names *names)
{
	loaded_free(&names->loaded);
	map_foreach (entry, &names->stacks)
		report_stack_free(entry->value);
	map_free_with_values(&names->stacks);
}

static bool is_library_name(const char *name)
{
	static const char *const prefixes[] = {
	        "std::",       "core::",         "alloc::", "__gthread_", "sync.",     "__glibcxx_",
	        "__gnu_cxx::", "internal/sync.", "futex_",  "lll_",       "__libcpp_", NULL};

	name += *name == '<'; /* as in Rust's "<Type as Trait>::method" */
	return starts_with_any(name, prefixes);
}

/* A language's own library wraps a lock call in layers that are inlined. The stack starts at the
 * code that uses them. */
static report_stack without_inlined_wrappers(report_stack stack)
{
	size_t count = 0;

	while (count < stack.count && stack.items[count].inlined &&
	       is_library_name(stack.items[count].name))
		count++;
	report_stack_drop_inner(&stack, count);
	return stack;
}

const report_stack *lock_names_stack(struct lock_names *names, uint32_t stack)
{
	report_stack *known = map_get(&names->stacks, stack);

	if (!known) {
		known = mem_zalloc(sizeof(*known));
		*known = without_inlined_wrappers(
		        stack_tree_frames(names->locks->stacks, stack, true));
		map_put(&names->stacks, stack, known);
	}
	return known;
}

static bool is_method_of_go_lock(const char *name)
{
	return starts_with(name, "sync.(*Mutex).") || starts_with(name, "sync.(*RWMutex).");
}

const char *lock_names_first_user(struct lock_names *names, uint32_t lock)
{
	const report_stack *stack = lock_names_stack(
	        names, shared_entry(names->locks->tables->locks, lock)->first_stack);

	vec_foreach (frame, stack)
		if (!frame->inlined && !is_method_of_go_lock(frame->name))
			return frame->name;
	return NULL;
}

/* A layout that has an object at addr, or NULL. The one from the lock's first use is preferred to
 * its process's present one. */
static struct layout *layout_with(struct lock_names *names, const struct lock *lock, uint64_t addr)
{
	struct layout *first = stack_tree_layout(names->locks->stacks, lock->first_stack);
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
	const struct lock *lock = shared_entry(names->locks->tables->locks, index);
	const char *kept = map_get(&names->locks->kept_names, index);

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
	const struct lock *lock = shared_entry(names->locks->tables->locks, index);
	struct stack stack = {
	        .pid = locks_pid_of(names->locks, lock),
	        .layout = layout_with(names, lock, return_address),
	        .frames = &(struct unwind_frame){.pc = return_address, .is_return = true},
	        .depth = 1};

	return stack.layout ? without_inlined_wrappers(stack_name(&stack, true))
	                    : (report_stack){0};
}

void locks_release_files(struct locks *locks)
{
	if (!stack_tree_begin_trim(locks->stacks))
		return;
	struct lock_names names = lock_names_begin(locks);

	vec_foreach (process, &names.loaded.processes)
		if (process->traced && process->layout)
			stack_tree_note_live(locks->stacks, process->layout);
	/* A lock that is a variable of one of those files can be named only until they are closed.
	 */
	for (uint32_t i = 1; i < shared_table_end(locks->tables->locks); i++) {
		const struct lock *lock = &locks->tables->locks.entries[i];
		uint32_t stack = LOAD(lock->first_stack);

		if (stack_tree_is_outdated(locks->stacks, stack) &&
		    !map_get(&locks->kept_names, i) &&
		    layout_find(stack_tree_layout(locks->stacks, stack), lock_address(lock)))
			map_put(&locks->kept_names, i, lock_names_lock(&names, i));
	}
	lock_names_end(&names);
	stack_tree_finish_trim(locks->stacks);
}

void locks_free_stacks(struct locks *locks)
{
	stack_tree_free(locks->stacks);
	map_free_with_values(&locks->kept_names);
}
