#include "analyses/locks/go.h"

#include <string.h>

#include "agent/consumers/locks_go.h"
#include "base/mem.h"
#include "stacks/runtimes/go/goroutines.h"
#include "tracer/memory.h"
#include "tracer/proc/layout.h"

enum {
	RUNTIME_FRAMES_MAX = 6, /* from where a goroutine is parked out to the lock's function */
	EARLY_WAITERS_MAX = LOCK_THREAD_LIMIT / 2,
};

/* A goroutine that was waiting at the attach. It has a record of its own in the tables, which only
 * the daemon writes, since the goroutine may wake at any moment. */
struct early_goroutine {
	struct go_process process; /* retains its layout */
	struct goroutine goroutine;
	struct lock_thread *thread;
	uint64_t seen_ns;
};

union lock_probe locks_go_probe(const char *symbol)
{
	static const struct {
		const char *name;
		enum lock_action action;
		enum lock_go_argument argument;
	} functions[] = {
	        {"sync.(*Mutex).lockSlow", ACTION_ACQUIRE, GO_LOCK},
	        {"sync.(*Mutex).unlockSlow", ACTION_RELEASE, GO_LOCK},
	        {"internal/sync.(*Mutex).lockSlow", ACTION_ACQUIRE, GO_LOCK},
	        {"internal/sync.(*Mutex).unlockSlow", ACTION_RELEASE, GO_LOCK},
	        {"sync.runtime_SemacquireMutex", ACTION_ACQUIRE, GO_SEMAPHORE},
	        {"sync.runtime_SemacquireRWMutex", ACTION_ACQUIRE, GO_SEMAPHORE},
	        {"sync.runtime_SemacquireRWMutexR", ACTION_ACQUIRE, GO_SEMAPHORE},
	        {"sync.(*RWMutex).Unlock", ACTION_RELEASE, GO_LOCK},
	        {"sync.(*RWMutex).rUnlockSlow", ACTION_RELEASE, GO_LOCK},
	};

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
		if (!strcmp(symbol, functions[i].name))
			return (union lock_probe){.kind = LOCK_GO,
			                          .action = functions[i].action,
			                          .results = RESULTS_NONE,
			                          .go = functions[i].argument};
	return (union lock_probe){0};
}

/* ---- Waits that began before the tracing ---- */

/* Returns the lock that a parked goroutine waits for, or 0. *caller is then the index of the frame
 * that called the lock's function. */
static uint64_t find_awaited(const struct stack_copy *copy, const struct stack *stack,
                             size_t *caller)
{
	uint64_t semaphore = 0;
	bool is_mutex = false;
	int32_t count = 0;

	*caller = 0;
	for (size_t i = 0; i + 1 < stack->depth && i < RUNTIME_FRAMES_MAX; i++) {
		const char *name = go_function_of(stack, i);
		union lock_probe probe = locks_go_probe(name);

		/* It keeps its first argument in the place that its caller has for that. */
		if (!strcmp(name, "runtime.semacquire1"))
			stack_copy_word(copy, stack->frames[i + 1].sp, &semaphore);
		if (probe.id && probe.action == ACTION_ACQUIRE) {
			*caller = i + 1;
			is_mutex = probe.go == GO_LOCK;
		}
	}
	if (!semaphore || !*caller)
		return 0;
	if (is_mutex)
		return semaphore - GO_MUTEX_SEMAPHORE_AT;
	memory_peek(copy->pid, semaphore + GO_TELLING_COUNT_AFTER, &count, sizeof(count));
	return go_rwmutex_around(semaphore, count);
}

/* Whether probes have seen the goroutine begin a wait. */
static bool is_seen_waiting(struct locks *locks, pid_t pid, uint64_t record)
{
	struct lock_tables *tables = locks->tables;
	uint32_t index =
	        shared_table_find(shared_table_of(tables->goroutines), record, (uint32_t)pid);
	uint32_t thread = LOAD(shared_entry(tables->goroutines, index)->thread);

	return index && thread && LOAD(tables->threads[thread % LOCK_THREAD_LIMIT].call_count);
}

struct adoption {
	struct lock_actor actor; /* first, for adopted_stack */
	uint32_t stack;
};

static uint32_t adopted_stack(const struct lock_actor *actor, uint64_t acquirer)
{
	(void)acquirer;
	return ((const struct adoption *)actor)->stack;
}

static void adopt(struct locks *locks, struct early_goroutine early, uint64_t address,
                  uint32_t stack)
{
	pid_t pid = early.process.pid;
	struct adoption adoption = {{.tables = locks->tables,
	                             .thread = &(struct lock_thread){.pid = pid, .tid = pid},
	                             .now_ns = early.seen_ns,
	                             .stack = adopted_stack},
	                            stack};
	struct lock_actor *actor = &adoption.actor;
	uint64_t wide = lock_key_for(address, LOCK_GO);

	/* No goroutine's record is at an odd address. */
	early.thread = actor->thread = lock_goroutine_for(actor, early.goroutine.record | 1, 0);
	if (!early.thread)
		return;
	early.thread->calls[0] =
	        (struct lock_call){.address = address,
	                           .lock = lock_find(locks->tables, wide, (uint32_t)pid)
	                                           ?: lock_create(actor, wide, (uint32_t)pid),
	                           .stack = stack,
	                           .kind = LOCK_GO,
	                           .flags = CALL_EARLY};
	lock_begin_wait(actor, early.thread->calls);
	STORE(early.thread->call_count, 1);
	layout_retain(early.process.layout);
	vec_push(&locks->early_goroutines, mem_dup(&early, sizeof(early)));
}

static void look_at(struct locks *locks, const struct go_process *process, uint64_t record)
{
	struct early_goroutine early = {*process, goroutine_read(process, record), NULL,
	                                locks_now_ns(locks)};
	struct stack_copy copy;
	size_t caller;

	if (early.goroutine.state != GOROUTINE_PARKED ||
	    !goroutine_copy_stack(process, &early.goroutine, &copy))
		return;
	struct stack stack = stack_unwind(&copy, RUNTIME_FRAMES_MAX + STACK_TREE_DEPTH);
	uint64_t address = find_awaited(&copy, &stack, &caller);

	if (address && !is_seen_waiting(locks, process->pid, record)) {
		struct stack callers = stack;

		callers.frames += caller;
		callers.depth -= caller;
		adopt(locks, early, address,
		      stack_tree_add(locks->stacks, &copy, &callers,
		                     (struct stack_question){.program = (uint64_t)process->pid},
		                     STACK_LOCK));
	}
	stack_free(&stack);
	stack_copy_free(&copy);
}

void locks_go_adopt_waiters(struct locks *locks)
{
	engine_process_vec processes = {0};

	engine_processes(locks->engine, &processes);
	vec_foreach (each, &processes) {
		struct go_process process;
		size_t count = 0;
		uint64_t *records = go_process_find(each->pid, each->layout, &process)
		                            ? go_process_records(&process, 0, 1, &count)
		                            : NULL;

		for (size_t i = 0; i < count && locks->early_goroutines.count < EARLY_WAITERS_MAX;
		     i++)
			look_at(locks, &process, records[i]);
		free(records);
		layout_release(each->layout);
	}
	vec_free(&processes);
}

static bool still_waits(struct locks *locks, const struct early_goroutine *early)
{
	const struct goroutine *then = &early->goroutine;
	struct goroutine now = goroutine_read(&early->process, then->record);

	/* The collector may move a stack, but the depth stays. */
	return now.state == GOROUTINE_PARKED && now.id == then->id &&
	       now.stack_high - now.sp == then->stack_high - then->sp &&
	       !is_seen_waiting(locks, early->process.pid, then->record);
}

static void free_waiter(struct early_goroutine *early)
{
	layout_release(early->process.layout);
	free(early);
}

void locks_go_check_waiters(struct locks *locks)
{
	for (size_t i = locks->early_goroutines.count; i--;) {
		struct early_goroutine *early = locks->early_goroutines.items[i];
		uint64_t now_ns = locks_now_ns(locks);

		if (still_waits(locks, early)) {
			early->seen_ns = now_ns;
			continue;
		}
		/* The end of the process may have closed the record already. */
		if (__atomic_exchange_n(&early->thread->call_count, 0, __ATOMIC_ACQ_REL))
			lock_abandon(&(struct lock_actor){.tables = locks->tables,
			                                  .thread = early->thread,
			                                  .now_ns = (early->seen_ns + now_ns) / 2},
			             early->thread->calls);
		free_waiter(early);
		vec_swap_remove(&locks->early_goroutines, i);
	}
}

void locks_go_free_waiters(struct locks *locks)
{
	vec_foreach (early, &locks->early_goroutines)
		free_waiter(*early);
	vec_free(&locks->early_goroutines);
}
