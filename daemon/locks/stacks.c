/* The tree of stacks that the agent walks (agent/locks_stack.h), and their names. */
#include "daemon/locks/private.h"

#include <string.h>

#include "base/mem.h"
#include "daemon/locks/functions.h"
#include "daemon/stacks.h"
#include "symbols/image.h"
#include "tracer/frame_names.h"
#include "tracer/layout.h"

enum {
	/* Past these, questions only slow the target: its tree must have been overwritten. */
	FRUITLESS_QUESTIONS_MAX = 20000,
};

/* A frame of the stack that is being added. */
struct step {
	uint32_t index, slot; /* the slot of its parent's that leads to it */
	bool is_new;
};

static struct step intern_frame(struct locks *locks, const struct captured_stack *stack,
                                uint32_t parent, uint64_t pc)
{
	uint64_t key = map_hash(&pc, sizeof(pc), parent);
	uint32_t index = (uintptr_t)map_get(&locks->frame_indexes, key);

	if (index)
		return (struct step){.index = index};
	if (!locks->frames.count)
		vec_push(&locks->frames, (struct known_frame){0});
	index = (uint32_t)locks->frames.count;
	vec_push(&locks->frames, (struct known_frame){.pc = pc,
	                                              .parent = parent,
	                                              .pid = stack->pid,
	                                              .layout = layout_retain(stack->layout)});
	map_put(&locks->frame_indexes, key, (void *)(uintptr_t)index);
	return (struct step){.index = index, .is_new = true};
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
			                   frame->pc, frame->parent);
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

uint32_t locks_add_stack(struct locks *locks, const struct captured_stack *stack,
                         const struct unwind_frame *frames, size_t count, uint64_t acquirer,
                         enum lock_stack_role role)
{
	struct step steps[LOCK_STACK_DEPTH + 1] = {0};
	struct unwind_frame innermost = frames[0];
	bool is_at_site = acquirer & LOCK_STACK_AT_SITE, is_added = false;
	size_t depth = 0;

	count = steady_depth(stack->layout, frames, count);
	if (is_at_site) { /* the root stands for the first frame */
		innermost.sp += sizeof(uint64_t);
		frames++;
		count--;
	}
	pthread_mutex_lock(&locks->mutex);
	if (locks->frames.count + ARRAY_SIZE(steps) >= LOCK_FRAME_LIMIT ||
	    locks->fruitless_questions > FRUITLESS_QUESTIONS_MAX) {
		STORE(locks->tables->frames_are_full, true);
	} else {
		steps[0] = intern_frame(locks, stack, 0, lock_stack_root(acquirer));
		for (uint32_t slot; depth < MIN_OF(count, (size_t)LOCK_STACK_DEPTH) &&
		                    (slot = slot_of(&stack->copy, &frames[depth], &innermost));
		     depth++) {
			steps[depth + 1] =
			        intern_frame(locks, stack, steps[depth].index, frames[depth].pc);
			steps[depth + 1].slot = slot;
		}
		is_added = depth || is_at_site;
	}
	if (is_added) {
		STORE(locks->tables->frames.entries[steps[depth].index].role, role);
		publish(locks, steps, depth + 1);
	}
	pthread_mutex_unlock(&locks->mutex);
	return is_added ? steps[depth].index : 0;
}

uint32_t locks_add_futex_stack(struct locks *locks, const struct captured_stack *stack,
                               const struct unwind_frame *frames, size_t count, uint64_t site)
{
	return locks_add_stack(locks, stack, frames, count, site | LOCK_STACK_AT_SITE,
	                       locks_role_of_futex(locks, stack->layout, frames, count));
}

/* The probe before a system call has the address of the instruction that it follows, which may
 * have moved the stack pointer. */
static uint32_t learn_futex_stack(struct locks *locks, struct tracee *tracee, uint64_t site)
{
	struct unwind_frame frames[LOCK_STACK_DEPTH];
	struct captured_stack stack;

	if (!stack_capture(tracee, &stack))
		return 0;
	stack.copy.registers.value[REGISTER_PC] = locks_next_instruction(stack.layout, site);
	size_t count = unwind_stack(stack.layout, &stack.copy, frames, ARRAY_SIZE(frames), NULL);
	uint32_t index = locks_add_futex_stack(locks, &stack, frames, count, site);

	stack_capture_free(&stack);
	return index;
}

uint32_t locks_learn_stack(struct locks *locks, struct tracee *tracee, const uint64_t args[4])
{
	struct unwind_frame frames[LOCK_STACK_DEPTH];
	struct captured_stack stack;
	uint64_t return_address;

	if (args[1] & LOCK_STACK_AT_SITE)
		return learn_futex_stack(locks, tracee, args[1] ^ LOCK_STACK_AT_SITE);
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
	uint32_t index =
	        locks_add_stack(locks, &stack, frames, count, args[1],
	                        locks_role_of_call(locks, stack.layout, frames, count, argument));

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

/* The layers that C++ and C11 put around a lock call, where the compiler has left them. */
static bool is_wrapper(const char *name)
{
	static const char *const prefixes[] = {"__gthread_", "mtx_", "cnd_", "__glibcxx_rwlock"};
	static const char *const words[] = {"mutex", "lock", "condition_variable", "condvar"};
	size_t length = strcspn(name, "<(");

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	for (size_t i = 0; i < ARRAY_SIZE(words) && strncmp(name, "std::", 5) == 0; i++)
		if (memmem(name, length, words[i], strlen(words[i])))
			return true;
	return false;
}

static bool returns_to_wrapper(const struct known_frame *seen, uint64_t pc)
{
	char *name = frame_name(seen->layout, seen->pid, pc - 1);
	bool found = is_wrapper(name);

	free(name);
	return found;
}

static void add_frame(report_stack *out, const struct known_frame *seen, uint64_t addr, bool lines)
{
	char *name = frame_name(seen->layout, seen->pid, addr);

	if (!out->count && is_wrapper(name))
		free(name);
	else
		vec_push(out, (struct report_frame){name, lines ? frame_location(seen->layout, addr)
		                                                : NULL});
}

/* The layers between a futex call and the code that wants the lock. */
static bool is_futex_plumbing(const struct known_frame *seen, uint64_t addr)
{
	static const char *const parts[] = {
	        "futex",      "lll_",         "_L_lock_",       "_L_unlock_",      "std::sys::",
	        "__lockfile", "__unlockfile", "std::__atomic_", "std::__detail::", "std::atomic"};
	const struct layout_object *object = layout_find(seen->layout, addr);
	const struct code_range *range =
	        object && object->image ? image_range_at(object->image, addr - object->bias) : NULL;

	if (!range || !range->symbol)
		return object && lock_functions_may_be_in(object->path);
	char *name = frame_name(seen->layout, seen->pid, addr);
	bool is_own =
	        !lock_functions_may_be_in(object->path) && name[0] != '_' && !strstr(name, "std::");
	bool found = strcmp(name, "syscall") == 0;

	name[strcspn(name, "(")] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(parts) && !is_own; i++)
		found |= strstr(name, parts[i]) != NULL;
	free(name);
	return found;
}

/* `pcs` are return addresses, the outermost first. */
static report_stack name_futex_stack(const struct known_frame *seen, uint64_t site,
                                     const uint64_t *pcs, size_t depth, bool lines)
{
	report_stack out = {0};

	for (; depth; site = pcs[--depth] - 1)
		if (out.count || !is_futex_plumbing(seen, site))
			add_frame(&out, seen, site, lines);
	add_frame(&out, seen, site, lines);
	return out;
}

report_stack locks_name_stack(struct locks *locks, uint32_t stack, bool lines)
{
	struct known_frame seen = locks_frame(locks, stack), frame = seen;
	uint64_t pcs[LOCK_STACK_DEPTH], missing[2];
	report_stack out = {0};
	size_t depth = 0;

	for (; frame.parent && depth < LOCK_STACK_DEPTH; frame = locks_frame(locks, frame.parent))
		pcs[depth++] = frame.pc;
	uint64_t acquirer = frame.pc ^ lock_stack_root(0);

	if (frame.layout && acquirer & LOCK_STACK_AT_SITE)
		return name_futex_stack(&seen, acquirer ^ LOCK_STACK_AT_SITE, pcs, depth, lines);
	if (!depth)
		return out;
	while (depth > 1 && returns_to_wrapper(&seen, pcs[depth - 1]))
		depth--;
	size_t count = locks_missing_frames(locks, seen.layout, pcs[depth - 1], acquirer, missing);

	for (size_t i = 0; i < count; i++)
		add_frame(&out, &seen, missing[i], lines);
	while (depth-- > 0)
		add_frame(&out, &seen, pcs[depth] - 1, lines);
	return out;
}

void locks_free_stacks(struct locks *locks)
{
	vec_foreach (frame, &locks->frames)
		layout_release(frame->layout);
	vec_free(&locks->frames);
	map_free(&locks->frame_indexes);
}
