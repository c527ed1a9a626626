/* The tree of stacks that the agent walks (agent/consumers/locks_stack.h). */
#include "analyses/locks/private.h"

#include <string.h>

#include "base/mem.h"
#include "stacks/stacks.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

enum {
	/* Past these, questions only slow the target: its tree must have been overwritten. */
	FRUITLESS_QUESTIONS_MAX = 20000,
	STUB_FRAME_SIZE = 128,
};

/* A frame of the stack that is being added. */
struct step {
	uint32_t index, slot; /* the slot of its parent's that leads to it */
	uint32_t narrow;      /* of its key: its parent, or for a root its program */
	bool is_new;
};

static struct step intern_frame(struct locks *locks, const struct captured_stack *stack,
                                uint32_t narrow, uint64_t pc)
{
	uint64_t key = map_hash(&pc, sizeof(pc), narrow);
	struct step step = {.index = (uintptr_t)map_get(&locks->frame_indexes, key),
	                    .narrow = narrow};

	if (!locks->frames.count)
		vec_push(&locks->frames, (struct known_frame){0});
	const struct layout *latest = vec_last(&locks->frames)->layout;

	if (!step.index) {
		step.index = (uint32_t)locks->frames.count;
		step.is_new = true;
		locks->new_layouts += latest != stack->layout;
		vec_push(&locks->frames, (struct known_frame){.pc = pc,
		                                              .parent = lock_stack_parent(narrow),
		                                              .pid = stack->pid});
		map_put(&locks->frame_indexes, key, (void *)(uintptr_t)step.index);
	}
	if (!locks->frames.items[step.index].layout)
		locks->frames.items[step.index].layout = layout_retain(stack->layout);
	return step;
}

static bool add_slot(struct locks *locks, uint32_t index, uint32_t slot)
{
	uint32_t *slots = locks->frames.items[index].slots;

	for (unsigned i = 0; i < LOCK_FRAME_SLOTS && slots[i] != slot; i++) {
		if (slots[i])
			continue;
		slots[i] = slot;
		STORE(locks->tables->frames.entries[index].slots[i], slot);
		return true;
	}
	return false;
}

/* A stack ends at a frame that others go on from: lets the agent stop there too. */
static void fill_slots(struct locks *locks, uint32_t index)
{
	for (unsigned i = 1; locks->frames.items[index].slots[0] && i < LOCK_FRAME_SLOTS; i++)
		add_slot(locks, index, LOCK_STACK_REACH + i);
}

/* From the outermost frame inwards, so that the agent never sees half a stack. */
static void publish(struct locks *locks, const struct step *steps, size_t count)
{
	bool has_learnt = false;

	fill_slots(locks, steps[count - 1].index);
	for (size_t i = count; i-- > 0;) {
		const struct known_frame *frame = &locks->frames.items[steps[i].index];

		if (steps[i].is_new)
			lock_table_publish(lock_table_of(locks->tables->frames), steps[i].index,
			                   frame->pc, steps[i].narrow);
		has_learnt |= steps[i].is_new;
		has_learnt |= i > 0 && add_slot(locks, frame->parent, steps[i].slot);
	}
	locks->fruitless_questions += !has_learnt;
}

/* The slot that holds a frame's return address, or 0 if none does: past a signal frame, say. */
static uint32_t slot_of(const struct stack_copy *copy, const struct unwind_frame *frame,
                        const struct unwind_frame *innermost)
{
	uint64_t offset = frame->sp - innermost->sp, word;
	uint64_t in_copy = frame->sp - sizeof(word) - copy->start;

	if (offset >= LOCK_STACK_REACH || in_copy >= copy->size ||
	    copy->size - in_copy < sizeof(word))
		return 0;
	memcpy(&word, copy->bytes + in_copy, sizeof(word));
	return word == frame->pc ? (uint32_t)offset + 1 : 0;
}

static bool lacks_unwind_table(const struct layout *layout, const struct unwind_frame *frame)
{
	uint64_t site = unwind_frame_site(frame), start;
	const struct layout_object *object = layout_find(layout, site);

	return object && object->image &&
	       !image_frame_entry_at(object->image, site - object->bias, &start);
}

/* How many frames will be the same whenever this call is made. What a signal interrupted is not,
 * and neither is what the unwinder guesses in a library that has no tables, such as musl. */
static size_t steady_depth(const struct layout *layout, const struct unwind_frame *frames,
                           size_t count)
{
	for (size_t i = 1; i < count; i++) {
		if (!frames[i].is_return)
			return MAX_OF(i - 1, 1);
		if (lacks_unwind_table(layout, &frames[i]) &&
		    !lacks_unwind_table(layout, &frames[i - 1]))
			return i + 1;
	}
	return count;
}

/* An old glibc jumps to a stub that steps over the red zone and calls for a contended lock. The
 * stub always goes back to the same place, which is not on the stack. */
static bool is_outside_stub(const struct layout *layout, const struct unwind_frame *frame)
{
	return frame->sp - frame[-1].sp == STUB_FRAME_SIZE &&
	       layout_find(layout, frame->pc) == layout_find(layout, frame[-1].pc);
}

/* Adds the frames that the agent can find, after the root in steps[0]. Returns how many. */
static size_t intern_frames(struct locks *locks, const struct captured_stack *stack,
                            const struct unwind_frame *frames, size_t count, bool is_at_site,
                            struct step steps[LOCK_STACK_DEPTH + 1])
{
	struct unwind_frame innermost = frames[0];
	size_t depth = 0;

	if (is_at_site) /* the root stands for the first frame */
		innermost.sp += sizeof(uint64_t);
	for (size_t i = is_at_site; i < count && depth < LOCK_STACK_DEPTH; i++) {
		uint32_t slot = slot_of(&stack->copy, &frames[i], &innermost);

		if (slot) {
			steps[depth + 1] =
			        intern_frame(locks, stack, steps[depth].index, frames[i].pc);
			steps[++depth].slot = slot;
		} else if (depth && is_outside_stub(stack->layout, &frames[i])) {
			locks->frames.items[steps[depth].index].jumped_from = frames[i].pc;
		} else {
			break;
		}
	}
	return depth;
}

uint32_t locks_add_stack(struct locks *locks, const struct captured_stack *stack,
                         const struct unwind_frame *frames, size_t count,
                         struct stack_origin origin)
{
	struct step steps[LOCK_STACK_DEPTH + 1] = {0};
	bool is_at_site = origin.acquirer & LOCK_STACK_AT_SITE;
	uint32_t index = 0;

	count = steady_depth(stack->layout, frames, count);
	pthread_mutex_lock(&locks->mutex);
	if (locks->frames.count + ARRAY_SIZE(steps) >= LOCK_FRAME_LIMIT ||
	    locks->fruitless_questions > FRUITLESS_QUESTIONS_MAX) {
		STORE(locks->tables->frames_are_full, true);
	} else {
		steps[0] = intern_frame(locks, stack, lock_stack_program(origin.program),
		                        lock_stack_root(origin.acquirer));
		size_t depth = intern_frames(locks, stack, frames, count, is_at_site, steps);

		index = depth || is_at_site ? steps[depth].index : 0;
		if (index) {
			locks->frames.items[index].ends_stack = true;
			STORE(locks->tables->frames.entries[index].role, origin.role);
			publish(locks, steps, depth + 1);
		}
	}
	pthread_mutex_unlock(&locks->mutex);
	return index;
}

uint32_t locks_add_futex_stack(struct locks *locks, const struct captured_stack *stack,
                               const struct unwind_frame *frames, size_t count, uint64_t site,
                               uint64_t program)
{
	struct stack_origin origin = {site | LOCK_STACK_AT_SITE, program,
	                              locks_role_of_futex(locks, stack->layout, frames, count)};

	return locks_add_stack(locks, stack, frames, count, origin);
}

/* The probe before a system call has the address of the instruction that it follows, which may
 * have moved the stack pointer. */
static uint32_t learn_futex_stack(struct locks *locks, struct tracee *tracee, uint64_t site,
                                  uint64_t program)
{
	struct unwind_frame frames[LOCK_STACK_DEPTH];
	struct captured_stack stack;

	if (!stack_capture(tracee, &stack))
		return 0;
	stack.copy.registers.value[REGISTER_PC] = locks_next_instruction(stack.layout, site);
	size_t count = unwind_stack(stack.layout, &stack.copy, frames, ARRAY_SIZE(frames), NULL);
	uint32_t index = locks_add_futex_stack(locks, &stack, frames, count, site, program);

	stack_capture_free(&stack);
	return index;
}

uint32_t locks_learn_stack(struct locks *locks, struct tracee *tracee, const uint64_t args[4])
{
	struct unwind_frame frames[LOCK_STACK_DEPTH];
	struct captured_stack stack;
	uint64_t return_address;

	if (args[1] & LOCK_STACK_AT_SITE)
		return learn_futex_stack(locks, tracee, args[1] ^ LOCK_STACK_AT_SITE, args[2]);
	if (tracee_read(tracee, args[0], &return_address, sizeof(uint64_t)) != sizeof(uint64_t) ||
	    !stack_capture(tracee, &stack))
		return 0;
	/* At a function's entry and at its return, the caller's registers are as at the call. */
	stack.copy.registers.value[REGISTER_PC] = return_address - 1;
	stack.copy.registers.value[REGISTER_SP] = args[0] + sizeof(uint64_t);
	size_t count = unwind_stack(stack.layout, &stack.copy, frames, ARRAY_SIZE(frames), NULL);

	frames[0].pc = return_address;
	frames[0].is_return = true;
	uint64_t argument = stack.copy.registers.value[argument_registers[0]];
	struct stack_origin origin = {
	        args[1], args[2], locks_role_of_call(locks, stack.layout, frames, count, argument)};
	uint32_t index = locks_add_stack(locks, &stack, frames, count, origin);

	stack_capture_free(&stack);
	return index;
}

struct known_frame locks_frame(struct locks *locks, uint32_t stack)
{
	struct known_frame frame = {0};

	pthread_mutex_lock(&locks->mutex);
	if (stack < locks->frames.count)
		frame = locks->frames.items[stack];
	pthread_mutex_unlock(&locks->mutex);
	return frame;
}

void locks_free_stacks(struct locks *locks)
{
	vec_foreach (frame, &locks->frames)
		layout_release(frame->layout);
	vec_free(&locks->frames);
	map_free(&locks->frame_indexes);
	locks_free_kept_names(locks);
}
