/* A thread that takes what a library's BPF sends (kernel/programs/stacks_send.h), each record with
 * the layout that its process had then. It unwinds the copies, and gives BPF the rules that it
 * lacked. The order is:
 *
 *     kernel_library_open, size_maps, kernel_library_load, start, (attach the probes),
 *     (detach them), stop, free */
#pragma once
#include "kernel/stacks/census.h"
#include "stacks/stacks.h"

struct kernel_library;
struct stacks_record;
struct unwinder;

/* It is borrowed for one call. */
struct sent_stack {
	const struct stacks_record *record;
	const uint64_t *kernel_frames, *user_frames;
	const void *extra;
	struct census *census;  /* as of the record's time */
	struct stack_copy copy; /* it has no layout if the task has no user stack */
	uint64_t space;         /* set by unwinder_unwind */
};

struct unwinder_options {
	bool keeps_spaces; /* see census_create */
	int patience_ms;   /* how often to look for records that were sent without a wake-up */
	void (*take)(void *context, struct unwinder *unwinder,
	             struct sent_stack *sent); /* runs under the lock */
	void *context;
};

void unwinder_size_maps(struct kernel_library *library, uint32_t ring_bytes);
struct unwinder *unwinder_start(struct kernel_library *library,
                                const struct unwinder_options *options, struct error *err);

/* Takes the last records. These two accept NULL. */
void unwinder_stop(struct unwinder *unwinder);
void unwinder_free(struct unwinder *unwinder);

/* Holds the thread still, so that another can use the processes and make the calls below. */
struct census *unwinder_lock(struct unwinder *unwinder);
void unwinder_unlock(struct unwinder *unwinder);

void unwinder_catch_up(struct unwinder *unwinder); /* takes all that was sent until now */

/* The user stack, from the copy if there is one and else from BPF's frames. The caller frees it. */
struct stack unwinder_unwind(struct unwinder *unwinder, struct sent_stack *sent);

/* The same, where the extra bytes from that offset on are what stacks_copy_chain has added. */
struct stack unwinder_unwind_with_chain(struct unwinder *unwinder, struct sent_stack *sent,
                                        size_t offset);

/* Looks for a list of frames that BPF can copy with the thread's next stacks. */
bool unwinder_find_chain(struct unwinder *unwinder, struct stack_copy copy);

/* A stack from plain frames, of which all but the first are return addresses. Retains the layout.
 */
struct stack stack_from_frames(pid_t pid, struct layout *layout, const uint64_t *frames,
                               size_t count);
