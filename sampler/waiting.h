/* The stack of a thread that waits. It holds still, so it is copied without a stop. */
#pragma once
#include "base/buffer.h"
#include "base/dict.h"
#include "stacks/stacks.h"

enum {
	WAITING_STACK_SIZE = 16 << 10 /* the rest is read as it is needed */
};

/* The copy borrows the bytes and the layout, which may be NULL for now. Free it with
 * runtimes_free_copy. */
struct stack_copy waiting_copy_stack(pid_t pid, pid_t tid, struct layout *layout, uint64_t pc,
                                     uint64_t sp, uint8_t bytes[WAITING_STACK_SIZE]);

/* Unwinding some frames takes the frame pointer, which only a stop can give. The registers from one
 * stop serve whenever the thread waits under the same inner frames at the same depth. This keeps
 * them for one thread. It starts zeroed. */
struct waiting_places {
	struct dict registers;
};

/* The key for a stack that lacks registers; else it is empty. The caller frees it. */
struct buffer waiting_place_of(const struct stack *stack);

/* Gives the copy the registers from that place, if there are any. */
bool waiting_recall(const struct waiting_places *places, const struct buffer *place,
                    struct stack_copy *copy);
void waiting_remember(struct waiting_places *places, const struct buffer *place,
                      const struct unwind_registers *registers);
void waiting_forget(struct waiting_places *places);
