#include "stacks/runtimes/go/go.h"

#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "stacks/runtimes/go/goroutines.h"
#include "stacks/runtimes/go/record.h"
#include "symbols/go_table.h"

enum {
	WORD = sizeof(uint64_t),
	STACK_BYTES_MAX = 32 << 10,
	GUESSES_MAX = 64,
	SWITCH_FRAME_MAX = 64, /* bytes in the frame of a function that changes stacks */
	DEPTH_MAX = 1 << 30,

	/* Go's record of a thread starts with that of its own stack. It has its goroutine's in one
	 * of two words, by the version. */
	THREAD_WORDS = 25,
	FIRST_GOROUTINE_WORD = 23,
};

struct go_state {
	bool calls_c, calls_own_c;
};

/* What a copy starts with. The goroutine's stack from `sp` on follows it. */
struct left_goroutine {
	uint64_t sp, pc;
	uint64_t found_at; /* where the thread's stack has the goroutine; 0 if a register led to it
	                    */
};

static bool is_in(const struct layout_object *object)
{
	return image_is_go(object->image);
}

static void *open_go(pid_t pid, const struct layout_object *object, struct error *err)
{
	struct go_state *state = mem_zalloc(sizeof(*state));

	(void)pid, (void)err;
	state->calls_c = image_export(object->image, "_cgo_topofstack");
	state->calls_own_c = state->calls_c && go_table_has_own_c_calls(object->image);
	return state;
}

/* Most programs call C only to look up hosts and users, if at all. They spend little time on their
 * threads' own stacks, which is not worth a stop for each sample. */
static bool needs_copy(void *state)
{
	return ((const struct go_state *)state)->calls_own_c;
}

static bool read_record(const struct stack_copy *copy, uint64_t addr, struct go_record *out)
{
	return addr && runtime_read(copy, addr, out, sizeof(*out)) && out->thread;
}

/* In Go code, a register points to the record of the present stack, which may be the thread's own.
 * Returns whether that is so. `out` is zeroed unless the thread has left a goroutine. */
static bool find_by_register(const struct stack_copy *copy, struct go_record *out)
{
	uint64_t own = copy->registers.value[go_goroutine_register], thread[THREAD_WORDS];
	uint64_t sp = copy->registers.value[REGISTER_SP];
	struct go_record present, other;

	if (!(copy->registers.known >> go_goroutine_register & 1) ||
	    !read_record(copy, own, &present) || sp < present.stack_low || sp >= present.stack_high)
		return false;
	if (!runtime_read(copy, present.thread, thread, sizeof(thread)) || thread[0] != own)
		return true;
	for (size_t i = FIRST_GOROUTINE_WORD; i < THREAD_WORDS; i++)
		if (thread[i] != own && read_record(copy, thread[i], &other) &&
		    other.self == thread[i] && other.thread == present.thread)
			*out = other;
	return true;
}

/* Before it calls C, the runtime pushes the goroutine and the depth of its stack. That frame is
 * among the outermost. Returns where the two are, or 0. */
static uint64_t find_in_stack(const struct stack_copy *copy, struct go_record *out)
{
	size_t guesses = 0;

	for (size_t end = ALIGN_DOWN(copy->size, WORD); end >= 2UL * WORD && guesses < GUESSES_MAX;
	     end -= WORD) {
		uint64_t pair[2];

		memcpy(pair, copy->bytes + end - sizeof(pair), sizeof(pair));
		uint64_t depth = pair[0], record = pair[1];

		if (!depth || depth >= DEPTH_MAX || (depth | record) % WORD ||
		    record <= UINT32_MAX || record - copy->start < copy->size)
			continue;
		guesses++;
		if (read_record(copy, record, out) && out->self == record &&
		    out->sp - (out->stack_high - depth - SWITCH_FRAME_MAX) <=
		            2UL * SWITCH_FRAME_MAX)
			return copy->start + end - sizeof(pair);
	}
	*out = (struct go_record){0};
	return 0;
}

static void copy_goroutine(void *state, const struct stack_copy *copy, struct buffer *out)
{
	struct go_record record = {0};
	struct left_goroutine left = {0};

	if (!find_by_register(copy, &record) && ((const struct go_state *)state)->calls_c)
		left.found_at = find_in_stack(copy, &record);
	if (record.sp < record.stack_low || record.sp >= record.stack_high)
		return;
	size_t size = MIN_OF(record.stack_high - record.sp, (uint64_t)STACK_BYTES_MAX);
	void *bytes = mem_resize(NULL, size, 1);

	left.sp = record.sp;
	left.pc = record.pc;
	if (runtime_read(copy, record.sp, bytes, size)) {
		buffer_add(out, &left, sizeof(left));
		buffer_add(out, bytes, size);
	}
	free(bytes);
}

/* The symbol of a function in assembly has a suffix, unless the program is stripped. */
static bool is_one_of(const char *symbol, const char *const *names)
{
	size_t length = strlen(symbol);

	if (length > strlen(".abi0") && !strcmp(symbol + length - strlen(".abi0"), ".abi0"))
		length -= strlen(".abi0");
	for (; *names; names++)
		if (strlen(*names) == length && !strncmp(symbol, *names, length))
			return true;
	return false;
}

static enum runtime_step go_to(struct runtime_walk *walk, uint64_t pc, uint64_t sp)
{
	walk->registers.known = 1 << REGISTER_PC | 1 << REGISTER_SP;
	walk->registers.value[REGISTER_PC] = pc;
	walk->registers.value[REGISTER_SP] = sp;
	return RUNTIME_STEPPED;
}

/* The native unwinder has only the bytes of the thread's own stack. */
static enum runtime_step step_in_copy(struct runtime_walk *walk, uint64_t site, uint64_t offset)
{
	uint64_t frame_size, pc;

	if (!image_go_frame_size(walk->object->image, site, &frame_size) ||
	    frame_size > STACK_BYTES_MAX || offset + frame_size + WORD > walk->copied->size)
		return RUNTIME_CUT;
	memcpy(&pc, walk->copied->data + offset + frame_size, WORD);
	if (!image_is_code(walk->object->image, pc - walk->object->bias))
		return RUNTIME_CUT;
	walk->is_return = true;
	return go_to(walk, pc, walk->registers.value[REGISTER_SP] + frame_size + WORD);
}

/* What follows a frame that changes stacks depends on the goroutine that the thread has left. */
static enum runtime_step foresee(const struct stack *stack, size_t frame)
{
	/* Nothing called these, or what called them has been put aside. */
	static const char *const firsts[] = {"runtime.goexit", "runtime.mcall", "runtime.rt0_go",
	                                     NULL};
	static const char *const switches[] = {"runtime.systemstack", "runtime.morestack",
	                                       "runtime.asmcgocall", NULL};

	if (!stack->frames[frame].is_return)
		return RUNTIME_NOT_MINE;
	const char *symbol = go_function_of(stack, frame);

	if (is_one_of(symbol, firsts))
		return RUNTIME_OUTERMOST;
	return is_one_of(symbol, switches) ? RUNTIME_CUT : RUNTIME_NOT_MINE;
}

static enum runtime_step step(void *state, struct runtime_walk *walk)
{
	const struct unwind_frame *frame = &walk->stack->frames[walk->stack->depth - 1];
	uint64_t site = unwind_frame_site(frame);
	struct left_goroutine left = {0};

	(void)state;
	if (site < walk->object->start || site >= walk->object->end)
		return RUNTIME_NOT_MINE;
	enum runtime_step foreseen = foresee(walk->stack, walk->stack->depth - 1);

	if (walk->copied && walk->copied->size)
		memcpy(&left, walk->copied->data, sizeof(left));
	if (foreseen == RUNTIME_OUTERMOST)
		return RUNTIME_OUTERMOST;
	if (left.sp && walk->notes[0])
		return step_in_copy(walk, site - walk->object->bias,
		                    sizeof(left) + frame->sp - left.sp);
	if (foreseen == RUNTIME_NOT_MINE)
		return RUNTIME_NOT_MINE;
	if (!left.sp || (left.found_at && left.found_at - frame->sp >= SWITCH_FRAME_MAX))
		return RUNTIME_OUTERMOST;
	walk->notes[0] = true;
	walk->is_return = false;
	return go_to(walk, left.pc, left.sp);
}

const struct runtime go_runtime = {.is_in = is_in,
                                   .open = open_go,
                                   .close = free,
                                   .copy = copy_goroutine,
                                   .needs_copy = needs_copy,
                                   .step = step,
                                   .foresee = foresee};
