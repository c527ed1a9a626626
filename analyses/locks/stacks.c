/* The stacks of lock calls: how they enter the tree, and which of their frames are shown. */
#include "analyses/locks/private.h"

#include <string.h>

#include "analyses/locks/functions.h"
#include "analyses/locks/java.h"
#include "base/strings.h"
#include "engine/tracee_stack.h"
#include "stacks/frame_names.h"
#include "stacks/runtimes.h"
#include "stacks/runtimes/hotspot/hotspot.h"
#include "tracer/proc/layout.h"

/* The stack of a wait for a Java lock has the function that waits as its origin. */
static uint8_t role_of(struct locks *locks, const struct stack *stack, uint64_t origin,
                       uint64_t argument)
{
	if (origin & STACK_AT_SITE)
		return locks_role_of_futex(locks, stack);
	union lock_probe probe = locks_probe_at(locks, stack->layout, origin);

	if (probe.kind == LOCK_JAVA)
		return locks_java_role(probe, stack);
	return locks_role_of_call(locks, stack, argument) |
	       (locks_java_is_waiting(locks, stack) ? LOCK_JAVA << LOCK_ROLE_BITS : 0);
}

uint32_t locks_learn_stack(struct locks *locks, struct tracee *tracee, const uint64_t args[4])
{
	struct lock_thread *thread = locks_thread_of(locks, tracee);
	struct stack_question question = {args[0], args[1], args[2],
	                                  thread ? &thread->stack_bounds : NULL};
	struct stack_copy copy;

	if (!tracee_copy_stack(tracee, &copy))
		return 0;
	struct stack stack = stack_tree_unwind(&copy, question);
	uint64_t argument = copy.registers.value[argument_registers[0]];
	union lock_probe probe = locks_probe_at(locks, copy.layout, question.origin);
	uint32_t id = 0;

	if (probe.kind == LOCK_JAVA && probe.action == ACTION_RELEASE && probe.java == JAVA_MONITOR)
		hotspot_place_release(&stack);
	if (stack.depth)
		id = stack_tree_add(locks->stacks, &copy, &stack, question,
		                    role_of(locks, &stack, question.origin, argument));
	stack_free(&stack);
	stack_copy_free(&copy);
	return id;
}

/* The functions that C++, C11 and Node.js put around a lock call, if the compiler has not inlined
 * them. */
static bool is_wrapper_name(const char *name)
{
	static const char *const prefixes[] = {"__gthread_",
	                                       "mtx_",
	                                       "cnd_",
	                                       "__glibcxx_rwlock",
	                                       "uv_mutex_",
	                                       "uv_rwlock_",
	                                       "uv_cond_",
	                                       "uv_sem_",
	                                       "v8::base::Mutex::",
	                                       "v8::base::RecursiveMutex::",
	                                       "v8::base::SharedMutex::",
	                                       "v8::base::ConditionVariable::",
	                                       NULL};
	static const char *const words[] = {"mutex", "lock", "condition_variable", "condvar"};
	size_t length = strcspn(name, "<(");

	if (starts_with_any(name, prefixes))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(words) && starts_with(name, "std::"); i++)
		if (memmem(name, length, words[i], strlen(words[i])))
			return true;
	return false;
}

static bool begins_in_wrapper(const struct stack *stack)
{
	char *name = frame_name(stack->layout, stack->pid, unwind_frame_site(stack->frames));
	bool found = is_wrapper_name(name);

	free(name);
	return found;
}

/* Whether the innermost frame lies between a futex call and the code that wants the lock. */
static bool is_futex_plumbing(const struct stack *stack)
{
	static const char *const parts[] = {
	        "futex",      "lll_",         "_L_lock_",       "_L_unlock_",      "std::sys::",
	        "__lockfile", "__unlockfile", "std::__atomic_", "std::__detail::", "std::atomic"};
	uint64_t addr = unwind_frame_site(stack->frames);
	const struct layout_object *object = layout_find(stack->layout, addr);
	const struct code_range *range =
	        object && object->image ? image_range_at(object->image, addr - object->bias) : NULL;

	if (!range || !range->symbol)
		return object && lock_functions_may_be_in(object->path);
	char *name = frame_name(stack->layout, stack->pid, addr);
	bool is_own =
	        !lock_functions_may_be_in(object->path) && name[0] != '_' && !strstr(name, "std::");
	bool found = strcmp(name, "syscall") == 0;

	name[strcspn(name, "(")] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(parts) && !is_own; i++)
		found |= strstr(name, parts[i]) != NULL;
	free(name);
	return found;
}

static void drop_innermost(struct stack *stack)
{
	stack->frames++;
	stack->depth--;
}

void locks_edit_stack(void *locks, struct stack *stack, uint64_t origin)
{
	bool is_futex = origin & STACK_AT_SITE;
	uint64_t missing[STACK_TREE_SPARE_FRAMES];
	bool shows_native = ((struct locks *)locks)->shows_native;

	if (shows_native)
		runtimes_show_native(stack);
	if (locks_probe_at(locks, stack->layout, origin).kind == LOCK_JAVA) {
		if (!shows_native)
			locks_java_edit_stack(stack);
		return;
	}
	while (stack->depth > 1 &&
	       (begins_in_wrapper(stack) || (is_futex && is_futex_plumbing(stack))))
		drop_innermost(stack);
	size_t count = is_futex ? 0
	                        : locks_missing_frames(locks, stack->layout, stack->frames->pc,
	                                               origin, missing);

	for (stack->depth += count; count;)
		*--stack->frames = (struct unwind_frame){.pc = missing[--count]};
	while (stack->depth && begins_in_wrapper(stack))
		drop_innermost(stack);
}
