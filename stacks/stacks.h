/* A target thread's stack: copied in a moment while the thread waits, and unwound and named later,
 * on any thread. */
#pragma once
#include <sys/types.h>

#include "report/report.h"
#include "stacks/unwind.h"

struct registers;
struct tracee;

struct captured_stack {
	pid_t pid, tid;
	struct layout *layout;
	struct stack_copy copy;
};

/* For an engine callback. Copies the innermost 128 KiB at most. False, with nothing to free, if
 * the thread has no registers to give. */
bool stack_capture(struct tracee *tracee, struct captured_stack *out);
void stack_capture_free(struct captured_stack *stack); /* accepts a zeroed one */

struct unwind_registers stack_registers(const struct registers *registers);

/* The image (borrowed from the layout) and the address there of the function that holds addr, cold
 * parts included; or NULL. */
struct image *stack_function_at(const struct layout *layout, uint64_t addr, uint64_t *function);

/* A map's key for that function, the same in every process. */
uint64_t stack_function_key(const struct image *image, uint64_t function);

/* Appends frames to out by name and, with `lines`, with their files and lines, which is slow at
 * first: see symbols/dwarf/debug_info.h. */
void stack_name_frames(const struct layout *layout, pid_t pid, const struct unwind_frame *frames,
                       size_t count, bool lines, report_stack *out);
