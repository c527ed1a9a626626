/* The inside of the lock analysis. The targets keep the accounts, in the shared tables. This side
 * chooses the probes, names stacks, looks for deadlocks and writes the report.
 *
 * In struct locks, `mutex` guards the block of fields that follows it, which the engine's callbacks
 * touch. Only the daemon's event loop touches the last block. */
#pragma once
#include <pthread.h>

#include "agent/consumers/locks.h"
#include "analyses/locks/service.h"
#include "base/dict.h"
#include "base/map.h"
#include "base/vec.h"
#include "daemon/service.h"
#include "engine/loaded.h"
#include "stacks/tree.h"
#include "stats/lock_accounts.h"
#include "tracer/proc/process.h"

struct futex_call;
struct pattern;

/* An --acquire or a --release. */
struct custom_function {
	struct pattern *pattern;
	enum lock_action action;
	bool matched;
};

/* Memory that processes share. */
struct shared_space {
	uint64_t device, inode;
	uint64_t base; /* the address of its offset 0 in `pid` */
	pid_t pid;     /* the first process to use a lock in it */
};

/* A thread inside a call that asks for a lock. */
struct lock_waiter {
	uint32_t thread; /* an index of tables->threads */
	pid_t pid, tid;
	pid_t shown_tid; /* tid or, for a goroutine, the thread that it ran on last */
	struct lock_call call;
};

typedef VEC(struct lock_waiter) lock_waiter_vec;
typedef VEC(uint32_t) lock_index_vec;

struct deadlock_member {
	struct lock_waiter waiter;
	lock_index_vec holds;
};

struct deadlock {
	VEC(struct deadlock_member) members;
	uint64_t found_ns, seen_ns;
};

/* An entry of locks.functions, in a form that means the same in another process. */
struct listed_function {
	uint64_t image; /* see locks_image_key */
	uint64_t addr, id;
};

struct locks {
	struct host *host;
	struct engine *engine;
	uint32_t instance; /* its id in the engine */
	struct locks_constants constants;
	struct lock_tables *tables;
	struct stack_tree *stacks;
	bool follows, shows_native;
	bool joins_trace; /* a client opened it on a trace that was running */
	uint64_t start_unix_ns;
	uint64_t stop_ns; /* when sonde detached; 0 until then */

	pthread_mutex_t mutex;
	VEC(struct custom_function) custom;
	struct map functions; /* the id of each probed function, and of what it tail-calls */
	VEC(struct listed_function) function_list;
	size_t probed;
	const char *refusal; /* why some probe could not be placed */
	bool has_traps;
	struct map futex_ends;     /* the instructions after the futex calls that may wait */
	struct map indexed_images; /* by serial: those whose symbols have been read */
	bool misses_futexes;       /* some futex call has no probe */
	bool has_go, has_unknown_go, has_stripped_java;
	char *unplaced_lock; /* a custom function whose first argument may be elsewhere */
	VEC(struct shared_space) spaces;
	struct map given_names; /* by index, until the next report keeps them */
	struct dict java_rows;  /* only java.c uses it, on the ptrace thread, with no need of the
	                           mutex */

	VEC(struct lock_episode) episodes;
	uint32_t episodes_read[LOCK_LANES];
	uint64_t shortest_episode_ns, unfinished_episodes;
	VEC(struct deadlock) deadlocks;
	VEC(struct early_goroutine *) early_goroutines; /* see go.c */
	pid_vec awake_waiters; /* in a lock call from before the probes, but not asleep in it yet */
	struct map kept_names; /* by index, those that were given, or are from closed files */
};

/* ---- service.c ---- */

extern const char locks_none_found[];

uint64_t locks_now_ns(const struct locks *locks);

/* ---- salvage.c: calls of the service ---- */

void locks_save(void *self, struct report *report, struct buffer *notes);
bool locks_salvage(const struct salvage *from, struct report *report);
uint64_t locks_image_key(struct image *img);

/* ---- probes.c: finding the lock functions ---- */

void locks_choose(void *context, struct choice *choice);

/* What the function around addr does with a lock. The id is 0 if it is no lock function. Any thread
 * may call this, and must not hold the mutex. */
union lock_probe locks_probe_at(struct locks *locks, const struct layout *layout, uint64_t addr);

/* ---- futexes.c ---- */

/* Asks for probes around the object's futex calls, except those inside lock_functions, whose keys
 * are addresses. Returns how many of the probed calls may wait. */
size_t locks_choose_futexes(struct locks *locks, struct choice *choice,
                            const struct map *lock_functions);

/* Whether a probe will tell when the system call before addr returns. */
bool locks_sees_futex_end(struct locks *locks, struct tracee *tracee, uint64_t addr);

/* ---- roles.c ---- */

/* Reads an image's symbols, so that they can be used while a thread waits. */
void locks_index_names(struct locks *locks, struct image *img);

/* For a stack that begins at a futex call. The result includes lock_stack_call_kind. */
uint8_t locks_role_of_futex(struct locks *locks, const struct stack *stack);

/* For a stack that begins with the caller of a lock function, and that call's first argument. */
enum lock_stack_role locks_role_of_call(struct locks *locks, const struct stack *stack,
                                        uint64_t argument);

/* ---- conventions.c, in the port ---- */

/* Finds where a custom function gets its lock. If the compiler has rearranged the arguments and
 * does not say how, it gives the usual convention and returns false. */
bool locks_find_convention(struct image *img, uint64_t addr, struct lock_convention *out);

/* Whether the function at addr only converts a call for the function at `other`, as Go's wrappers
 * between its two conventions do. The same call would be seen in both. */
bool locks_is_abi_wrapper(struct image *img, uint64_t addr, uint64_t other);

/* ---- stacks.c ---- */

/* Answers ASK_STACK. A stack's origin is its acquirer: see struct lock_actor. */
uint32_t locks_learn_stack(struct locks *locks, struct tracee *tracee, const uint64_t args[4]);

/* Makes a stack begin in the program's own code, without the layers that only lead to the lock. */
stack_tree_editor locks_edit_stack;

/* ---- calls.c, in the port ---- */

/* Functions that left by tail calls are missing between a lock function and the innermost return
 * address. Gives an address in each, innermost first, and returns how many there are. */
size_t locks_missing_frames(struct locks *locks, const struct layout *layout,
                            uint64_t return_address, uint64_t acquirer, uint64_t missing[2]);

/* If a stopped thread is in the system call to wait for a futex, describes it and returns the
 * address at which the thread will go on; else 0. */
uint64_t locks_futex_at_stop(struct tracee *tracee, struct futex_call *out);

/* Whether the signal whose frame is at that address has interrupted a wait for a futex. If so,
 * describes the wait and gives the thread's registers there. *end is the address after the system
 * call if that will be made again, and else 0. */
bool locks_futex_at_signal(struct tracee *tracee, uint64_t frame, struct futex_call *out,
                           struct unwind_registers *registers, uint64_t *end);

/* Calls visit for each jump out of a function. The target of a computed jump is given as 0. */
void locks_each_tail_call(struct image *img, uint64_t function,
                          void (*visit)(void *context, uint64_t target), void *context);

/* ---- regions.c: locks in memory that processes share ---- */

/* For an engine callback: the mapping at an address. Its `end` is 0 if there is none. */
struct lock_region locks_find_region(struct locks *locks, struct tracee *tracee, uint64_t address);

/* Answers ASK_LOCK_REGION. */
void locks_learn_region(struct locks *locks, struct tracee *tracee, uint64_t address);

/* The process in which the lock has the address that it is listed under. */
pid_t locks_pid_of(struct locks *locks, const struct lock *lock);

/* ---- waiters.c: the threads that are waiting now ---- */

/* For an engine callback: the thread's record, or NULL. */
struct lock_thread *locks_thread_of(struct locks *locks, struct tracee *tracee);

/* Finds the threads that began to wait before the probes went in, and puts them in the queues. */
void locks_adopt_waiters(struct locks *locks);
void locks_adopt_awake_waiters(struct locks *locks); /* looks at awake_waiters again */

/* Answers ASK_LOCK_CALL, for such a thread that was awake when they were looked for. */
void locks_learn_call(struct locks *locks, struct tracee *tracee, const uint64_t args[4]);

/* Closes the accounts of a thread that ends, or runs another program. */
void locks_end_thread(struct locks *locks, struct tracee *tracee);

/* The same for all the goroutines of its process. */
void locks_end_goroutines(struct locks *locks, struct tracee *tracee);

/* Appends every call in progress, a thread's outermost first. */
void locks_list_waiters(const struct locks *locks, lock_waiter_vec *out);
bool locks_still_waits(const struct locks *locks, const struct lock_waiter *waiter);

/* The futex that a thread sleeps on, or 0. */
uint64_t locks_futex_of(pid_t pid, pid_t tid, uint32_t *expected);

/* The holder of the lock that a thread waits for, as the lock's own memory records it; or 0. Both
 * of these return a tid of that process's pid namespace. */
pid_t locks_recorded_owner(const struct loaded *loaded, const struct lock_waiter *waiter);
pid_t locks_inner_tid(pid_t pid, pid_t tid);

/* Copies the holds of the locks that a thread still has, and returns their number. */
size_t locks_holds_of(const struct locks *locks, uint32_t thread,
                      struct lock_hold holds[LOCK_HOLDS_KEPT]);

/* ---- deadlocks.c ---- */

void locks_find_deadlocks(struct locks *locks);
void locks_free_deadlocks(struct locks *locks);

/* ---- timeline.c ---- */

/* Empties the rings into locks->episodes. With `trim`, leaves the longest REPORT_EPISODES_KEPT. */
void locks_drain_episodes(struct locks *locks, bool trim);

/* How many episodes found no room in the rings, and may have been among the longest. */
uint64_t locks_lost_episodes(const struct locks *locks);

/* ---- names.c: what one report calls things ---- */

struct lock_names {
	struct locks *locks;
	struct loaded loaded;
	struct map stacks;
};

struct lock_names lock_names_begin(struct locks *locks);
void lock_names_end(struct lock_names *names);

const report_stack *lock_names_stack(struct lock_names *names, uint32_t stack); /* borrowed */
const char *lock_names_first_user(struct lock_names *names, uint32_t lock); /* borrowed, or NULL */
char *lock_names_lock(struct lock_names *names, uint32_t index);

/* A stack of one frame: the function that a call returns to, in the lock's process. */
report_stack lock_names_caller(struct lock_names *names, uint32_t index, uint64_t return_address);

/* Now and then, lets go of the files that no traced process has loaded any more. */
void locks_release_files(struct locks *locks);
void locks_free_stacks(struct locks *locks); /* and the names that were kept */

/* ---- report.c ---- */

void locks_report(struct locks *locks, bool brief, struct report *report);

/* Gives a lock the name that its runtime knows it by, and copies that. Any thread may call this. */
void locks_give_name(struct locks *locks, uint32_t index, const char *name);

/* The part of a report that comes from the shared tables alone. */
void locks_report_accounts(struct lock_names *names, bool brief, struct report *report);

/* ---- rows.c ---- */

/* The lock whose row shows this one. A thread that was inside a lock function before the probes
 * went in may be seen only by its futex calls, and that futex is part of the function's lock. */
uint32_t locks_shown_lock(const struct locks *locks, uint32_t index);

/* The kind to show. A futex or semaphore on which threads are idle is shown as a condition. */
enum lock_kind locks_shown_kind(const struct locks *locks, uint32_t index);

/* Adds the report's locks and conditions. */
void locks_report_rows(struct lock_names *names, bool brief, struct report *report);
