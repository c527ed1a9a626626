/* A target thread's stack is copied, unwound and named, in that order.
 *
 * Copying takes microseconds, and is the only step that needs the thread to hold still. Unwinding
 * needs no frame pointers and never stops the process, so any thread may do it, even after the
 * target has gone. The first stack through an object reads that object's unwind tables. Naming
 * reads symbols, so it must never happen while a target is stopped: see stacks/table.h. */
#pragma once
#include <sys/types.h>

#include "base/abi.h"
#include "report/stack.h"
#include "symbols/image.h"
#include "symbols/registers.h"

struct layout;
struct registers;
struct runtime_copies;

enum {
	UNWIND_DEPTH_MAX = 256,
	UNWIND_ALL_REGISTERS = (1 << REGISTER_GENERAL_COUNT) - 1,
};

/* ---- Copying ---- */

struct unwind_registers {
	uint64_t value[REGISTER_GENERAL_COUNT]; /* by enum dwarf_register */
	uint32_t known; /* a bit for each; REGISTER_PC and REGISTER_SP must be among them */
};

struct unwind_registers stack_registers(const struct registers *registers); /* the port's */

/* Reads the target's memory, and returns how many bytes it could read. */
typedef size_t stack_reader(void *context, uint64_t addr, void *out, size_t size);

struct stack_copy {
	pid_t pid, tid;
	struct layout *layout;
	struct unwind_registers registers;
	uint64_t start; /* the address that the bytes were copied from */
	const uint8_t *bytes;
	size_t size;
	stack_reader *read; /* for what the copy lacks, if the stack is still there; may be NULL */
	void *context;
	struct runtime_copies *runtimes; /* see stacks/runtimes.h; may be NULL */

	/* When it was taken, in one of two ways: see stacks/perf_map.h. Both may be 0, for now. */
	uint64_t perf_map_mark, time_ns;
};

/* Copies the innermost 128 KiB at most, and retains the layout. Engine callbacks use
 * tracee_copy_stack instead. */
struct stack_copy stack_copy_take(pid_t pid, pid_t tid, struct layout *layout,
                                  const struct registers *registers, stack_reader *read,
                                  void *context);
void stack_copy_free(struct stack_copy *copy); /* for one that was taken so, or is zeroed */

/* False if the copy lacks the word at that address. */
bool stack_copy_word(const struct stack_copy *copy, uint64_t addr, uint64_t *word);

/* ---- Unwinding ---- */

struct unwind_frame {
	uint64_t pc, sp;
	bool is_return; /* pc is a return address, so the call itself is just before it */
	bool is_hidden; /* a runtime's frames stand in its place, so only JSON's "stack" has it */

	/* A runtime sets is_settled if words on the stack decide the frames that it shows here: the
	 * pc, and perhaps a key. It also says where the frame's own return address is, if that is
	 * not just below its caller's sp. Each offset is from sp, plus one; 0 stands for none. */
	bool is_settled;
	uint32_t key_offset, return_offset;
};

/* The address that tells a frame's function and line. */
static inline uint64_t unwind_frame_site(const struct unwind_frame *frame)
{
	return frame->pc - frame->is_return;
}

/* Where the call that this frame is making has put its return address. */
static inline uint64_t unwind_frame_return_slot(const struct unwind_frame *frame)
{
	return frame->sp - CALL_PUSH_SIZE;
}

enum unwind_end {
	UNWIND_COMPLETE,       /* at the thread's first function, or at code with no known caller */
	UNWIND_CUT_SHORT,      /* the copy or the room for frames ran out */
	UNWIND_NEEDS_REGISTERS /* finding the next frame takes a register that is not known */
};

/* A frame of a language, which is shown just inside the machine's frame `at`. */
struct runtime_frame {
	size_t at; /* the stack's depth, for one that is outside them all */
	struct report_frame frame;
};

/* A chain of calls, innermost first. A zeroed stack is empty. */
struct stack {
	pid_t pid;
	struct layout *layout;
	struct unwind_frame *frames;
	size_t depth;
	enum unwind_end end;
	VEC(struct runtime_frame) runtime_frames; /* innermost first */
	bool lacks_runtime_copy; /* it has no frames of some runtime, which were not copied */
	uint64_t perf_map_mark;  /* see stacks/perf_map.h */

	/* The kernel's frames, if the thread was running there. The stack does not own them. */
	const uint64_t *kernel;
	size_t kernel_depth;
};

/* Finds between 1 and depth_max frames, and retains the layout. A zeroed copy gives an empty
 * stack. */
struct stack stack_unwind(const struct stack_copy *copy, size_t depth_max);
void stack_free(struct stack *stack);

/* Adds a runtime's frame outside the others that have the same `at`. Copies its strings. */
void stack_add_runtime_frame(struct stack *stack, size_t at, struct report_frame plain);

/* The name of a frame's code in the perf map, which the caller frees. NULL if the code is in an
 * object, or if the name cannot be had while a thread waits. */
char *stack_generated_name(const struct stack *stack, const struct unwind_frame *frame);

/* Returns the image that holds addr, borrowed from the layout, and sets *function to the address
 * of the function there. A cold part counts as its function. NULL if no function is known. */
struct image *stack_function_at(const struct layout *layout, uint64_t addr, uint64_t *function);

/* A map's key for an address in an image's code, the same in every process. No two addresses share
 * a key, because an image's code spans less than 4 GB. */
static inline uint64_t stack_function_key(const struct image *image, uint64_t addr)
{
	return (uint64_t)image_serial(image) << 32 | (uint32_t)addr;
}
