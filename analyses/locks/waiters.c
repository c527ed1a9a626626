/* The threads that are inside a lock call. */
#include "analyses/locks/private.h"

#include <sys/syscall.h>

#include "agent/consumers/libc_lock_layout.h"
#include "agent/consumers/locks_futex.h"
#include "analyses/locks/conditions.h"
#include "analyses/locks/go.h"
#include "analyses/locks/java.h"
#include "engine/tracee_stack.h"
#include "stacks/runtimes/hotspot/hotspot.h"
#include "tracer/memory.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

enum {
	LIBRARY_FRAMES_MAX = 6, /* from a futex call out to the lock function that made it */
};

struct lock_thread *locks_thread_of(struct locks *locks, struct tracee *tracee)
{
	struct arena_thread *block = tracee_block(tracee);

	return block ? locks_thread_in(locks->tables, block, locks->instance, tracee_pid(tracee),
	                               tracee_tid(tracee))
	             : NULL;
}

/* After a stop, a timed wait goes on as restart_syscall, with the same arguments. */
static bool is_futex_call(long number)
{
	return number == SYS_futex || number == SYS_restart_syscall;
}

uint64_t locks_futex_of(pid_t pid, pid_t tid, uint32_t *expected)
{
	struct activity_wait wait;

	if (activity_read(pid, tid, &wait) != THREAD_WAITING || !is_futex_call(wait.system_call))
		return 0;
	*expected = (uint32_t)wait.args[2];
	return wait.args[0];
}

pid_t locks_inner_tid(pid_t pid, pid_t tid)
{
	struct status status;

	return status_read(tid, &status) && status.pid == pid ? status.own_tid : 0;
}

/* The ids come from the shared memory, and must not lead the daemon into another process. */
static bool is_traced(const struct loaded *loaded, const struct lock_waiter *waiter)
{
	bool found = false;

	vec_foreach (process, &loaded->processes)
		found |= process->pid == waiter->pid;
	return found && locks_inner_tid(waiter->pid, waiter->tid);
}

pid_t locks_recorded_owner(const struct loaded *loaded, const struct lock_waiter *waiter)
{
	uint32_t words[LOCK_WORDS_MAX];

	if (!is_traced(loaded, waiter))
		return 0;
	if (waiter->call.kind == LOCK_JAVA)
		return hotspot_find_holder(waiter->pid, locks_inner_tid(waiter->pid, waiter->tid));
	if (memory_peek(waiter->tid, waiter->call.address, words, sizeof(words)) != sizeof(words))
		return 0;
	return (pid_t)lock_snapshot_owner(waiter->call.library, waiter->call.kind, words);
}

/* ---- Waits that began before the tracing ---- */

struct adoption {
	struct lock_actor actor; /* first, for adopted_stack */
	struct locks *locks;
	uint32_t stack;
};

static uint32_t adopted_stack(const struct lock_actor *actor, uint64_t acquirer)
{
	(void)acquirer;
	return ((const struct adoption *)actor)->stack;
}

/* The index of the frame that called a lock function, or 0 if no frame did. */
static size_t find_lock_call(struct locks *locks, const struct stack *stack,
                             union lock_probe *probe)
{
	size_t caller = 0;

	for (size_t i = 0; i + 1 < stack->depth && i < LIBRARY_FRAMES_MAX; i++) {
		union lock_probe here =
		        locks_probe_at(locks, stack->layout, unwind_frame_site(&stack->frames[i]));

		if (here.id && here.kind != LOCK_CUSTOM) {
			*probe = here;
			caller = i + 1;
		}
	}
	return caller;
}

static uint32_t find_lock(struct adoption *adoption, struct tracee *tracee, uint64_t address,
                          enum lock_kind kind)
{
	struct lock_region region = {0};

	if (adoption->locks->constants.shares_memory)
		region = locks_find_region(adoption->locks, tracee, address);
	uint64_t wide = lock_key_for(address + region.shift, kind);
	uint32_t space = region.space ?: (uint32_t)tracee_pid(tracee);

	return lock_find(adoption->actor.tables, wide, space)
	               ?: lock_create(&adoption->actor, wide, space);
}

static void adopt_lock_call(struct adoption *adoption, struct tracee *tracee,
                            const struct futex_call *futex, union lock_probe probe,
                            const struct unwind_frame *caller)
{
	struct lock_call *call = &adoption->actor.thread->calls[0];

	/* Only the futex call tells whether the wait is timed, because an untimed function may jump
	 * to its timed twin. */
	*call = (struct lock_call){.sp = unwind_frame_return_slot(caller),
	                           .return_address = caller->pc,
	                           .address = lock_around_futex(probe.library, probe.kind,
	                                                        futex->address, futex->expected),
	                           .stack = adoption->stack,
	                           .kind = probe.kind,
	                           .flags = (probe.flags & CALL_SHARED) |
	                                    (futex->is_timed ? CALL_TIMED : 0) | CALL_EARLY,
	                           .library = probe.library,
	                           .results = probe.results};
	call->lock = find_lock(adoption, tracee, call->address, call->kind);
	if (lock_kind_only_waits(call->kind))
		lock_begin_wait(&adoption->actor, call);
	else
		lock_ask(&adoption->actor, call,
		         (struct lock_snapshot){.known = true, .taken = true, .taken_alone = true});
	STORE(adoption->actor.thread->call_count, 1);
}

/* A wait for CPython's GIL is left out, since it times out and begins anew every few milliseconds.
 */
static void adopt_condition_wait(struct adoption *adoption, struct tracee *tracee,
                                 const struct futex_call *futex, union lock_probe probe,
                                 const struct stack_copy *copy, const struct stack *callers)
{
	struct lock_call *call = &adoption->actor.thread->calls[0];
	struct condition_wait wait = condition_wait_find(tracee, probe.library, futex,
	                                                 &copy->registers, callers->frames->sp);
	enum lock_stack_role role = locks_role_of_call(adoption->locks, callers, wait.condition);

	if (!wait.condition || (role == STACK_IN_CPYTHON && probe.flags & CALL_TIMED))
		return;
	adoption->stack =
	        stack_tree_add(adoption->locks->stacks, copy, callers,
	                       (struct stack_question){.program = (uint64_t)callers->pid}, role);
	*call = (struct lock_call){.sp = unwind_frame_return_slot(callers->frames),
	                           .return_address = callers->frames->pc,
	                           .address = wait.mutex,
	                           .start_ns = adoption->actor.now_ns,
	                           .stack = adoption->stack,
	                           .kind = LOCK_MUTEX,
	                           .flags = CALL_ON_CONDITION | CALL_EARLY |
	                                    (futex->is_timed ? CALL_TIMED : 0),
	                           .library = probe.library,
	                           .results = probe.results};
	call->condition = find_lock(adoption, tracee, wait.condition, LOCK_CONDITION);
	call->lock = wait.mutex ? find_lock(adoption, tracee, wait.mutex, LOCK_MUTEX) : 0;
	STORE(adoption->actor.thread->call_count, 1);
}

static uint64_t read_word(const void *tracee, uint64_t address)
{
	uint64_t word = 0;

	tracee_read((struct tracee *)tracee, address, &word, sizeof(word));
	return word;
}

static void adopt_futex_call(struct adoption *adoption, struct tracee *tracee,
                             const struct futex_call *futex)
{
	struct lock_call *call = &adoption->actor.thread->calls[0];
	struct lock_futex_wait wait;

	if (!futex_judge_wait(futex, lock_stack_role(adoption->locks->tables, adoption->stack),
	                      (struct futex_reader){read_word, tracee}, &wait))
		return;
	*call = (struct lock_call){.sp = futex->sp,
	                           .return_address = read_word(tracee, futex->sp),
	                           .address = wait.address,
	                           .stack = adoption->stack,
	                           .kind = LOCK_FUTEX,
	                           .flags = CALL_EARLY};
	call->lock = find_lock(adoption, tracee, call->address, call->kind);
	lock_futex_sleep(&adoption->actor, call, &wait);
	STORE(adoption->actor.thread->call_count, 1);
}

static struct stack unwind_waiter(const struct stack_copy *copy)
{
	return stack_unwind(copy, LIBRARY_FRAMES_MAX + STACK_TREE_DEPTH);
}

/* The copy's registers are those at the futex call. `end` is the address after that call, or 0 to
 * adopt only the call of a lock function. */
static void adopt_call(struct locks *locks, struct tracee *tracee, const struct stack_copy *copy,
                       const struct futex_call *futex, uint64_t end)
{
	struct adoption adoption = {{.tables = locks->tables,
	                             .thread = locks_thread_of(locks, tracee),
	                             .now_ns = locks_now_ns(locks),
	                             .stack = adopted_stack},
	                            locks,
	                            0};

	if (!adoption.actor.thread)
		return;
	struct stack stack = unwind_waiter(copy);
	struct stack_question question = {.program = (uint64_t)stack.pid};
	union lock_probe probe = {0};
	size_t caller = find_lock_call(locks, &stack, &probe);

	struct stack callers = stack;

	callers.frames += caller;
	callers.depth -= caller;
	vec_foreach (frame, &callers.runtime_frames)
		frame->at -= MIN_OF(frame->at, caller);
	if (caller && probe.action == ACTION_WAIT_FOR_CONDITION) {
		adopt_condition_wait(&adoption, tracee, futex, probe, copy, &callers);
	} else if (caller && probe.action == ACTION_ACQUIRE) {
		if (probe.kind == LOCK_JAVA)
			question.origin = unwind_frame_site(callers.frames - 1);
		adoption.stack =
		        stack_tree_add(locks->stacks, copy, &callers, question,
		                       locks_role_of_call(locks, &callers, futex->address));
		if (probe.kind == LOCK_JAVA)
			locks_java_adopt(locks, &adoption.actor, probe, &callers, futex->address,
			                 futex->is_timed);
		else
			adopt_lock_call(&adoption, tracee, futex, probe, callers.frames);
	} else if (!caller && end && locks_sees_futex_end(locks, tracee, end)) {
		question.origin = (end - 1) | STACK_AT_SITE;
		adoption.stack = stack_tree_add(locks->stacks, copy, &stack, question,
		                                locks_role_of_futex(locks, &stack));
		adopt_futex_call(&adoption, tracee, futex);
	}
	stack_free(&stack);
}

/* False if a probe has seen the thread begin its call. */
static bool copy_if_unseen(struct locks *locks, struct tracee *tracee, struct stack_copy *copy)
{
	const struct lock_thread *thread = locks_thread_of(locks, tracee);

	return thread && !thread->call_count && tracee_copy_stack(tracee, copy);
}

/* A thread that is not asleep may be in a lock function all the same, and its next sleep may have
 * no probe. If a signal has interrupted its sleep, the call is adopted. Returns true if the thread
 * is running inside such a function, and must be looked at again. */
static bool adopt_awake(struct locks *locks, struct tracee *tracee, struct stack_copy copy)
{
	struct stack stack = unwind_waiter(&copy);
	union lock_probe probe = {0};
	struct futex_call futex;
	uint64_t end;
	bool is_inside =
	        find_lock_call(locks, &stack, &probe) && probe.kind != LOCK_SPINLOCK &&
	        (probe.action == ACTION_ACQUIRE || probe.action == ACTION_WAIT_FOR_CONDITION);

	for (size_t i = 1; i < stack.depth; i++) {
		if (stack.frames[i].is_return ||
		    !locks_futex_at_signal(tracee, stack.frames[i - 1].sp, &futex, &copy.registers,
		                           &end))
			continue;
		adopt_call(locks, tracee, &copy, &futex, end);
		break;
	}
	stack_free(&stack);
	return is_inside;
}

static void adopt_thread(void *context, struct tracee *tracee)
{
	struct locks *locks = context;
	struct stack_copy copy;
	struct futex_call futex;

	if (!copy_if_unseen(locks, tracee, &copy))
		return;
	uint64_t end = locks_futex_at_stop(tracee, &futex);

	if (end)
		adopt_call(locks, tracee, &copy, &futex, end);
	else if (adopt_awake(locks, tracee, copy))
		vec_push(&locks->awake_waiters, tracee_tid(tracee));
	stack_copy_free(&copy);
}

void locks_learn_call(struct locks *locks, struct tracee *tracee, const uint64_t args[4])
{
	struct futex_call futex = {
	        .address = args[0], .expected = (uint32_t)args[1], .is_timed = args[2]};
	struct stack_copy copy = {0};

	pthread_mutex_lock(&locks->mutex);
	bool sees_returns = !locks->refusal;

	pthread_mutex_unlock(&locks->mutex);
	if (sees_returns && copy_if_unseen(locks, tracee, &copy))
		adopt_call(locks, tracee, &copy, &futex, 0);
	stack_copy_free(&copy);
}

static void list_thread(void *threads, struct tracee *tracee)
{
	vec_push((lock_waiter_vec *)threads,
	         (struct lock_waiter){.pid = tracee_pid(tracee), .tid = tracee_tid(tracee)});
}

/* A thread that was just stopped for probes seems to run until it is back in its system call. One
 * that is in a signal's handler usually has that signal blocked. */
static bool may_wait_for_lock(const struct lock_waiter *thread)
{
	struct activity_wait wait;
	struct status status;
	enum activity activity = activity_read(thread->pid, thread->tid, &wait);

	return activity == THREAD_RUNNING ||
	       (activity == THREAD_WAITING &&
	        (wait.system_call < 0 || is_futex_call(wait.system_call) ||
	         (status_read(thread->tid, &status) && status.blocked & status.caught)));
}

void locks_adopt_waiters(struct locks *locks)
{
	lock_waiter_vec threads = {0};

	engine_visit(locks->engine, 0, false, list_thread, &threads);
	vec_foreach (thread, &threads)
		if (may_wait_for_lock(thread))
			engine_visit(locks->engine, thread->tid, true, adopt_thread, locks);
	vec_free(&threads);
	locks_go_adopt_waiters(locks);
	locks_adopt_awake_waiters(locks);
}

void locks_adopt_awake_waiters(struct locks *locks)
{
	pid_vec tids = locks->awake_waiters;

	locks->awake_waiters = (pid_vec){0};
	vec_foreach (tid, &tids)
		engine_visit(locks->engine, *tid, true, adopt_thread, locks);
	vec_free(&tids);
}

/* ---- The threads' records ---- */

static void end_record(struct locks *locks, uint32_t index)
{
	if (!index || index >= LOCK_THREAD_LIMIT)
		return;
	struct lock_thread *thread = &locks->tables->threads[index];
	struct lock_actor actor = {
	        .tables = locks->tables, .thread = thread, .now_ns = locks_now_ns(locks)};
	uint32_t count = LOAD(thread->call_count);

	for (uint32_t i = 0; i < count && i < LOCK_CALLS_NESTED; i++)
		lock_abandon(&actor, &thread->calls[i]);
	STORE(thread->tid, 0); /* first, or a deadlock that it died in would seem to have ended */
	lock_thread_reset(thread, 0, 0);
}

void locks_end_thread(struct locks *locks, struct tracee *tracee)
{
	struct arena_thread *block = tracee_block(tracee);

	if (block)
		end_record(locks, thread_root(block, locks->instance));
}

void locks_end_goroutines(struct locks *locks, struct tracee *tracee)
{
	for (uint32_t i = 1; i < shared_table_end(locks->tables->goroutines); i++) {
		const struct lock_goroutine *goroutine = &locks->tables->goroutines.entries[i];

		if (goroutine->key.narrow == (uint32_t)tracee_pid(tracee))
			end_record(locks, LOAD(goroutine->thread));
	}
}

void locks_list_waiters(const struct locks *locks, lock_waiter_vec *out)
{
	uint32_t last = LOAD(locks->tables->thread_count);

	for (uint32_t index = 1; index <= last && index < LOCK_THREAD_LIMIT; index++) {
		const struct lock_thread *thread = &locks->tables->threads[index];
		uint32_t count = LOAD(thread->call_count);

		for (uint32_t i = 0; i < count && i < LOCK_CALLS_NESTED; i++) {
			struct lock_waiter waiter = {index, thread->pid, thread->tid,
			                             lock_thread_tid(thread), thread->calls[i]};

			waiter.call.lock %= LOCK_LIMIT;
			if (waiter.tid > 0 &&
			    (waiter.call.lock || waiter.call.flags & CALL_ON_CONDITION) &&
			    !(waiter.call.flags & CALL_TRY) && locks_still_waits(locks, &waiter))
				vec_push(out, waiter);
		}
	}
}

bool locks_still_waits(const struct locks *locks, const struct lock_waiter *waiter)
{
	const struct lock_thread *thread = &locks->tables->threads[waiter->thread];
	uint32_t count = LOAD(thread->call_count);

	for (uint32_t i = 0; i < count && i < LOCK_CALLS_NESTED; i++)
		if (LOAD(thread->calls[i].start_ns) == waiter->call.start_ns &&
		    LOAD(thread->calls[i].lock) == waiter->call.lock)
			return LOAD(thread->tid) == waiter->tid;
	return false;
}

size_t locks_holds_of(const struct locks *locks, uint32_t thread,
                      struct lock_hold holds[LOCK_HOLDS_KEPT])
{
	const struct lock_thread *record = &locks->tables->threads[thread];
	uint32_t count = LOAD(record->hold_count);
	size_t kept = 0;

	for (uint32_t i = 0; i < count && i < LOCK_HOLDS_KEPT; i++) {
		holds[kept] = record->holds[i];
		holds[kept].lock %= LOCK_LIMIT;
		kept += lock_hold_is_current(locks->tables, &holds[kept]) &&
		        lock_kind(shared_entry(locks->tables->locks, holds[kept].lock)) !=
		                LOCK_SEMAPHORE;
	}
	return kept;
}
