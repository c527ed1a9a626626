#include "analyses/locks/java.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/strings.h"
#include "engine/tracee_stack.h"
#include "stacks/runtimes/hotspot/hotspot.h"

enum {
	/* After so many locks of one method that no variable leads to, the search is given up. */
	FRUITLESS_SEARCHES_MAX = 32,
	SLEEPING_FRAMES_MAX = 2, /* out to the function that is probed */
	PARKER_SIZE_MAX = 160,   /* its futex is inside it */
};

/* What the keys of locks->java_rows stand for. */
enum row_key {
	BY_NAME,
	BY_OBJECT,
	FRUITLESS_SEARCHES, /* its value is a count, and not a row */
};

#define LOCKS_PACKAGE "java.util.concurrent.locks."

union lock_probe locks_java_probe(const char *symbol)
{
	/* When HotSpot stops spinning for a monitor, it calls one of the first two, depending on
	 * its version. */
	static const struct {
		const char *prefix;
		enum lock_action action;
		enum lock_java_wait java;
	} functions[] = {
	        {"_ZN13ObjectMonitor6EnterIEP", ACTION_ACQUIRE, JAVA_MONITOR},
	        {"_ZN13ObjectMonitor14enter_internalEP", ACTION_ACQUIRE, JAVA_MONITOR},
	        {"_ZN13ObjectMonitor4exitEP", ACTION_RELEASE, JAVA_MONITOR},
	        {"_ZN6Parker4parkEb", ACTION_ACQUIRE, JAVA_PARKER},
	        {"_ZN6Parker6unparkEv", ACTION_RELEASE, JAVA_PARKER},
	};

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
		if (starts_with(symbol, functions[i].prefix) && !strchr(symbol, '.'))
			return (union lock_probe){.kind = LOCK_JAVA,
			                          .action = functions[i].action,
			                          .results = RESULTS_NONE,
			                          .java = functions[i].java};
	return (union lock_probe){0};
}

/* ---- Stacks ---- */

static bool is_plumbing(const struct report_frame *frame)
{
	return frame->runtime != RUNTIME_JAVA || starts_with(frame->name, LOCKS_PACKAGE) ||
	       starts_with(frame->name, "jdk.internal.misc.");
}

/* The innermost frame of the code that wants the lock, or NULL. */
static const struct runtime_frame *find_user(const struct stack *stack)
{
	vec_foreach (each, &stack->runtime_frames)
		if (!is_plumbing(&each->frame))
			return each;
	return NULL;
}

/* Queues, pools, latches and futures park their threads just as locks do. And a thread that has
 * awaited a condition retakes its lock with no call of the lock's own. */
enum lock_stack_role locks_java_role(union lock_probe probe, const struct stack *stack)
{
	if (probe.java == JAVA_MONITOR)
		return STACK_LOCK;
	vec_foreach (each, &stack->runtime_frames) {
		if (!is_plumbing(&each->frame))
			break;
		if (starts_with(each->frame.name, LOCKS_PACKAGE "Reentrant") ||
		    starts_with(each->frame.name, LOCKS_PACKAGE "StampedLock"))
			return STACK_LOCK;
	}
	return STACK_IDLE;
}

bool locks_java_is_waiting(struct locks *locks, const struct stack *stack)
{
	for (size_t i = 0; i < stack->depth && i < SLEEPING_FRAMES_MAX; i++) {
		union lock_probe probe =
		        locks_probe_at(locks, stack->layout, unwind_frame_site(&stack->frames[i]));

		if (probe.kind == LOCK_JAVA && probe.action == ACTION_ACQUIRE)
			return locks_java_role(probe, stack) == STACK_LOCK;
	}
	return false;
}

void locks_java_edit_stack(struct stack *stack)
{
	const struct runtime_frame *user = find_user(stack);

	if (!user || user->at >= stack->depth)
		return;
	size_t dropped = (size_t)(user - stack->runtime_frames.items);

	for (size_t i = 0; i < user->at; i++)
		stack->frames[i].is_hidden = true;
	stack->runtime_frames.items += dropped;
	stack->runtime_frames.count -= dropped;
}

/* ---- Rows ---- */

static struct dict_entry *entry_for(struct locks *locks, pid_t pid, enum row_key kind,
                                    const char *text)
{
	return dict_add(&locks->java_rows, dict_text(text, (uint64_t)kind << 32 | (uint32_t)pid));
}

/* "ReentrantLock" for the class that does the work of one. It may shorten the text in place. */
static const char *shown_class(char *class)
{
	if (!class || !starts_with(class, LOCKS_PACKAGE))
		return class ?: "a lock";
	class[strcspn(class, "$")] = '\0';
	return class + strlen(LOCKS_PACKAGE);
}

/* A row is known by its name. A monitor stays where it is while it is in use, so its address tells
 * it from others. Nothing tells one of the other locks from those of the same method. */
static char *name_of(const struct hotspot_lock *lock, const char *class, const char *user)
{
	if (lock->variable)
		return mem_printf("%s (%s)", lock->variable, class);
	if (strlen(class) > strlen(".class") &&
	    strcmp(class + strlen(class) - strlen(".class"), ".class") == 0)
		return mem_strdup(class);
	if (lock->wait.monitor)
		return mem_printf("%s at 0x%" PRIx64 " in %s", class, lock->wait.monitor, user);
	return mem_printf("%s in %s", class, user);
}

static uint32_t row_named(struct locks *locks, const struct lock_actor *actor, uint64_t address,
                          const char *name)
{
	uint32_t pid = (uint32_t)actor->thread->pid;
	struct dict_entry *entry = entry_for(locks, (pid_t)pid, BY_NAME, name);

	if (entry->value)
		return (uint32_t)(uintptr_t)entry->value;
	/* Another lock may have had the address. */
	for (unsigned tries = 0;
	     tries < LOCK_LIMIT && lock_find(locks->tables, lock_key_for(address, LOCK_JAVA), pid);
	     tries++)
		address++;
	uint32_t index = lock_create(actor, lock_key_for(address, LOCK_JAVA), pid);

	entry->value = (void *)(uintptr_t)index;
	if (index)
		locks_give_name(locks, index, name);
	return index;
}

/* An object that has not moved keeps its row, whichever method waits for it. */
static uint32_t row_of(struct locks *locks, const struct lock_actor *actor,
                       struct hotspot_lock *lock, const char *user)
{
	const char *class = shown_class(lock->class);
	uint64_t address = lock->wait.monitor ?: lock->wait.object;
	char *object = mem_printf("%" PRIx64 " %s", address, class);
	struct dict_entry *known = entry_for(locks, actor->thread->pid, BY_OBJECT, object);
	char *name = name_of(lock, class, user);
	uint32_t index = (uint32_t)(uintptr_t)known->value;

	if (!index || lock->variable)
		index = row_named(locks, actor, address, name);
	if (lock->class && !lock->variable)
		known->value = (void *)(uintptr_t)index;
	free(object);
	free(name);
	return index;
}

static void teach_thread(struct lock_java_thread *java, const struct hotspot_lock *lock)
{
	java->monitor_object = (uint16_t)lock->monitor_object;
	java->reference_size = (uint8_t)lock->reference_size;
	java->collections = lock->collections;
	if (lock->wait.monitor)
		return;
	java->blocker_offset = lock->wait.blocker_offset;
	java->handle = lock->wait.handle;
}

/* The row for the wait that the actor's thread is in, or 0. Sets *monitor if it is for one. */
static uint32_t find_row(struct locks *locks, const struct lock_actor *actor,
                         const struct stack *stack, uint64_t *monitor)
{
	pid_t pid = actor->thread->pid;
	const struct runtime_frame *user = find_user(stack);
	const char *method = user ? user->frame.name : "the JVM";
	struct dict_entry *searches = entry_for(locks, pid, FRUITLESS_SEARCHES, method);
	uintptr_t fruitless = (uintptr_t)searches->value;
	struct hotspot_lock lock;

	if (!hotspot_find_lock(stack->pid, locks_inner_tid(stack->pid, actor->thread->tid),
	                       fruitless < FRUITLESS_SEARCHES_MAX ? stack : NULL, &lock))
		return 0;
	uint32_t index = row_of(locks, actor, &lock, method);

	searches->value = (void *)(lock.variable ? 0 : fruitless + 1);
	teach_thread(&actor->thread->java, &lock);
	*monitor = lock.wait.monitor;
	hotspot_lock_free(&lock);
	return index;
}

/* ---- Waits ---- */

struct asker {
	struct lock_actor actor; /* first, for asker_stack */
	uint32_t stack;
};

static uint32_t asker_stack(const struct lock_actor *actor, uint64_t acquirer)
{
	(void)acquirer;
	return ((const struct asker *)actor)->stack;
}

uint32_t locks_java_answer(struct locks *locks, struct tracee *tracee, const uint64_t args[4])
{
	struct asker asker = {{.tables = locks->tables,
	                       .thread = locks_thread_of(locks, tracee),
	                       .stack = asker_stack},
	                      (uint32_t)args[0]};
	union lock_probe probe = {.id = (uint32_t)args[1]};
	struct stack_copy copy;
	uint64_t monitor;

	if (!asker.actor.thread || !tracee_copy_stack(tracee, &copy))
		return 0;
	struct stack stack = stack_unwind(&copy, STACK_TREE_DEPTH);
	uint32_t index = locks_java_role(probe, &stack) == STACK_LOCK
	                         ? find_row(locks, &asker.actor, &stack, &monitor)
	                         : 0;

	stack_free(&stack);
	stack_copy_free(&copy);
	return index;
}

void locks_java_adopt(struct locks *locks, const struct lock_actor *actor, union lock_probe probe,
                      const struct stack *stack, uint64_t futex, bool is_timed)
{
	struct lock_memo *sleepers = &locks->tables->java_sleepers;
	struct lock_call *call = &actor->thread->calls[0];
	uint64_t monitor = 0;
	uint32_t index = locks_java_role(probe, stack) == STACK_LOCK
	                         ? find_row(locks, actor, stack, &monitor)
	                         : 0;

	if (!index)
		return;
	/* The thread will be woken through its monitor, or else its Parker. */
	if (monitor)
		lock_memo_put(sleepers, stack->pid, monitor, index);
	for (size_t back = 0; !monitor && back < PARKER_SIZE_MAX; back += sizeof(uint64_t))
		lock_memo_put(sleepers, stack->pid, ALIGN_DOWN(futex, sizeof(uint64_t)) - back,
		              (uint32_t)(actor->thread - locks->tables->threads));
	*call = (struct lock_call){.sp = unwind_frame_return_slot(stack->frames),
	                           .return_address = stack->frames->pc,
	                           .lock = index,
	                           .stack = actor->stack(actor, 0),
	                           .kind = LOCK_JAVA,
	                           .flags = CALL_EARLY | (is_timed && !monitor ? CALL_TIMED : 0),
	                           .results = probe.results};
	lock_begin_wait(actor, call);
	STORE(actor->thread->call_count, 1);
}
