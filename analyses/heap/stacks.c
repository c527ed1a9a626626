/* The stacks of allocations: how they enter the tree, and which of their frames are shown. A
 * stack's origin is the allocator's function that was called. */
#include "analyses/heap/private.h"
#include "engine/loaded.h"
#include "engine/tracee_stack.h"
#include "stacks/frame_names.h"
#include "stacks/runtimes.h"
#include "stacks/tail_frames.h"
#include "tracer/proc/layout.h"

static uint8_t role_of(const struct stack *stack)
{
	const struct layout_object *caller = layout_find(stack->layout, stack->frames->pc);

	return caller && allocators_is_library(caller->path) ? HEAP_ROLE_ALLOCATOR : 0;
}

uint32_t heap_learn_stack(struct heap *heap, struct tracee *tracee, const uint64_t args[4])
{
	struct arena_thread *block = tracee_block(tracee);
	uint32_t thread = block ? thread_root(block, heap->instance) % HEAP_THREAD_LIMIT : 0;
	struct stack_question question = {args[0], args[1], args[2],
	                                  &heap->accounts.tables->threads[thread].stack_bounds};
	struct stack_copy copy;
	uint32_t id = 0;

	if (!tracee_copy_stack(tracee, &copy))
		return 0;
	struct stack stack = stack_tree_unwind(&copy, question);

	if (stack.depth)
		id = stack_tree_add(heap->stacks, &copy, &stack, question, role_of(&stack));
	stack_free(&stack);
	stack_copy_free(&copy);
	return id;
}

static bool begins_in_wrapper(const struct stack *stack)
{
	char *name = frame_name(stack->layout, stack->pid, unwind_frame_site(stack->frames));
	bool found = allocators_is_wrapper(name);

	free(name);
	return found;
}

static void drop_wrappers(struct stack *stack)
{
	for (; stack->depth > 1 && begins_in_wrapper(stack); stack->depth--)
		stack->frames++;
}

void heap_edit_stack(void *heap, struct stack *stack, uint64_t origin)
{
	if (((struct heap *)heap)->shows_native)
		runtimes_show_native(stack);
	drop_wrappers(stack);
	uint64_t callee = stack_callee_before(stack->layout, stack->frames->pc);

	/* A function that ends in `return malloc(size)` has left the stack. */
	if (callee && callee != origin && !stack->frames->is_hidden) {
		*--stack->frames = (struct unwind_frame){.pc = callee};
		stack->depth++;
		drop_wrappers(stack);
	}
}

void heap_release_files(struct heap *heap)
{
	if (!stack_tree_begin_trim(heap->stacks))
		return;
	struct loaded loaded = loaded_read(heap->engine);

	vec_foreach (process, &loaded.processes)
		if (process->traced && process->layout)
			stack_tree_note_live(heap->stacks, process->layout);
	loaded_free(&loaded);
	stack_tree_finish_trim(heap->stacks);
}
