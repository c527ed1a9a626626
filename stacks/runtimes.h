/* The runtimes that each process has. Copying and unwinding consult them by themselves; these calls
 * are for the rest of the daemon. Thread-safe. */
#pragma once
#include "stacks/stacks.h"

struct frame_chain;
struct layout_object;
struct runtime;

#define RUNTIME_CUT_NAME "[stack cut]" /* the frame that stands where others are missing */

/* Says who is told of a runtime whose version is unknown; NULL for nobody. */
void runtimes_set_listener(void (*listener)(void *context, const char *sentence), void *context);

/* Forgets a process that has run another program, or whose pid has passed to a new one. */
void runtimes_forget(pid_t pid);

/* Whether a process has a runtime whose frames must be copied at the event. Accepts no layout. */
bool runtimes_need_copy(pid_t pid, const struct layout *layout);

/* Adds to a copy what its process's runtimes need, while the thread holds still. stack_copy_take
 * does this itself. Without a layout, only the runtimes that earlier stacks have shown are known.
 */
void runtimes_copy(struct stack_copy *copy);
void runtimes_free_copy(struct stack_copy *copy);

/* The list of frames that was copied, for a thread that still waits; zeroed if there is none. */
void runtimes_describe_chain(const struct stack_copy *copy, struct frame_chain *out);

/* Calls visit with the runtime's state for that process, if it has one, while no hook runs. */
void runtimes_visit(pid_t pid, const struct runtime *runtime,
                    void (*visit)(void *state, void *context), void *context);

bool runtimes_are_in(const struct layout *layout);
bool runtimes_have_language(const struct layout *layout); /* whose frames are not the machine's */

/* The runtime that has an `owns_code`, and the object that it is in; or NULL for both. */
struct jit {
	const struct runtime *runtime;
	const struct layout_object *object;
};
struct jit runtimes_find_jit(const struct layout *layout);

/* Does the slow reading that the first stack would cause, for the runtimes whose frames are read
 * after the event. A brief program could end meanwhile, and its frames would go with it. */
void runtimes_prepare(pid_t pid, const struct layout *layout);

/* For --native: also shows the runtimes' own C frames, between their languages'. */
void runtimes_show_native(struct stack *stack);

/* The row for that in an analysis's table of options, given the offset of its flag. */
#define RUNTIMES_NATIVE_OPTION(flag_offset)                                                        \
	{                                                                                          \
		"native", .type = OPTION_FLAG, .offset = (flag_offset),                            \
		          .help = "show a runtime's own C frames too",                             \
		          .manual = "In stacks, also show a [runtime's](runtimes.md) own C "       \
		                    "frames between those of its language."                        \
	}
