/* The daemon's side of kernel/programs/stacks.h, for one library. It follows what code each process
 * has, gives BPF the rules to unwind it by, and turns what BPF has taken into stacks. These stay
 * good after their process has ended.
 *
 * One thread makes these calls, in this order:
 *
 *     kernel_library_open, create, kernel_library_load, start, (attach the probes),
 *     { name, resolve, space }, (detach them), stop, { the same }, free, kernel_library_free
 *
 * For the kernel's own addresses and variables, see stacks/kernel_names.h. */
#pragma once
#include "report/report.h"
#include "stacks/stacks.h"

struct error;
struct kernel_library;
struct kernel_stacks;
struct spaces;

/* Which of the routines the library calls. What it does not ask for costs nothing. */
struct kernel_stacks_options {
	bool ids;    /* stacks_id */
	bool kernel; /* stacks_kernel */
	bool user;   /* stacks_user, stacks_user_in_language or stacks_space */

	/* For `resolve`. It names user addresses through this from then on, so ask it for no name
	 * once this has been freed. Borrowed; may be NULL. */
	struct spaces *spaces;
	pid_t target; /* for kernel_stacks_target_space, or 0; it needs `user` */
};

struct kernel_stacks *kernel_stacks_create(struct kernel_library *library,
                                           const struct kernel_stacks_options *options);
bool kernel_stacks_start(struct kernel_stacks *stacks, struct error *err);
void kernel_stacks_stop(struct kernel_stacks *stacks); /* ends its threads and its own probes */
void kernel_stacks_free(struct kernel_stacks *stacks); /* stops it too; accepts NULL */

/* The stack of an id, as stack_frames names it: the kernel's frames first. It is empty for 0. The
 * caller frees it. */
report_stack kernel_stacks_name(struct kernel_stacks *stacks, uint32_t id, bool lines);

/* Makes what stacks_kernel or stacks_user has taken ready for stacks/spaces.h, in place, and
 * returns the new count. A stack that the daemon had to unwind grows then, up to `capacity`, and
 * stacks that differed may become equal. */
size_t kernel_stacks_resolve(struct kernel_stacks *stacks, uint64_t *space, uint64_t *frames,
                             size_t count, size_t capacity);

/* Likewise for a number from stacks_space. Several may stand for one space. */
uint64_t kernel_stacks_space(struct kernel_stacks *stacks, uint64_t space);

/* A number for the latest space of the options' target, which lasts after its end; or 0. */
uint64_t kernel_stacks_target_space(const struct kernel_stacks *stacks);

/* Names the threads that the report mentions and does not name yet, those that have ended too.
 * A process has the name of the thread whose id is its own. */
void kernel_stacks_name_threads(struct kernel_stacks *stacks, struct report *report);

/* The same for one thread. The caller frees the name, which is NULL if it is not known. */
struct report_thread kernel_stacks_thread(struct kernel_stacks *stacks, pid_t tid);

/* How many user stacks have lost their outer frames, for want of room or of time. */
uint64_t kernel_stacks_cut(const struct kernel_stacks *stacks);

/* How many stacks from stacks_user_in_language have only the machine's frames. */
uint64_t kernel_stacks_without_language(const struct kernel_stacks *stacks);
