/* Looking at a goroutine. It leaves its thread whenever it waits, so the kernel knows nothing of
 * it. Go's own record of it is sampled instead. */
#include <string.h>

#include "analyses/why/private.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/strings.h"
#include "tracer/proc/status.h"
#include "tracer/wait_target.h"

/* How long a stack serves while the goroutine stands at the same place. */
#define SAME_WAIT_NS (10 * NS_PER_MS)

enum {
	RUNTIME_FRAMES_MOST = 8
};

/* The outermost of the runtime's functions says the most: a mutex waits on a semaphore. */
static const char *target_of(const struct stack *stack)
{
	static const char *const targets[][2] = {
	        {"runtime.chanrecv", "receiving from a channel"},
	        {"runtime.chansend", "sending to a channel"},
	        {"runtime.selectgo", "select"},
	        {"time.Sleep", "sleep"},
	        {"runtime.netpollblock", "waiting for a socket or a pipe"},
	        {"sync.(*Mutex).", "waiting for a sync.Mutex"},
	        {"internal/sync.(*Mutex).", "waiting for a sync.Mutex"},
	        {"sync.(*RWMutex).", "waiting for a sync.RWMutex"},
	        {"sync.(*WaitGroup).Wait", "waiting for a sync.WaitGroup"},
	        {"sync.(*Cond).Wait", "waiting for a sync.Cond"},
	        {"runtime.gcParkAssist", "waiting for the garbage collector"},
	};
	const char *target = NULL;

	for (size_t i = 0; i < MIN_OF(stack->depth, (size_t)RUNTIME_FRAMES_MOST); i++)
		for (size_t j = 0; j < ARRAY_SIZE(targets); j++)
			if (starts_with(go_function_of(stack, i), targets[j][0]))
				target = targets[j][1];
	return target;
}

static bool is_waiting_on(const struct actor *actor, pid_t tid, struct activity_wait *wait)
{
	return tid > 0 && activity_read(actor->pid, tid, wait) == THREAD_WAITING &&
	       wait->sp >= actor->stack_low && wait->sp < actor->stack_high;
}

/* Finds the thread that waits in a system call on the goroutine's stack. */
static bool find_waiting_thread(struct actor *actor, struct activity_wait *wait)
{
	pid_vec tids = {0};
	bool is_found = is_waiting_on(actor, actor->tid, wait);

	if (!is_found)
		status_threads(actor->pid, &tids);
	for (size_t i = 0; i < tids.count && !is_found; i++)
		if ((is_found = is_waiting_on(actor, tids.items[i], wait)))
			actor->tid = tids.items[i];
	vec_free(&tids);
	return is_found;
}

/* After a stop that found another goroutine, the next running thread is tried. */
static void guess_thread(struct actor *actor)
{
	pid_vec tids = {0};
	size_t missed = 0;

	status_threads(actor->pid, &tids);
	while (missed < tids.count && tids.items[missed] != abs(actor->tid))
		missed++;
	for (size_t i = 1; i <= tids.count; i++) {
		pid_t tid = tids.items[(missed + i) % tids.count];

		if (activity_read(actor->pid, tid, &(struct activity_wait){0}) == THREAD_RUNNING) {
			actor->tid = tid;
			break;
		}
	}
	vec_free(&tids);
}

static void ask_for_sample(struct why *why, struct actor *actor)
{
	if (actor->tid < 0 ||
	    activity_read(actor->pid, actor->tid, &(struct activity_wait){0}) != THREAD_RUNNING)
		guess_thread(actor);
	if (actor->tid < 0 || !why_find_actor(why, actor->pid, actor->tid, 0))
		return;
	look_ask_for_sample(why, actor);
}

/* `wait` is NULL unless it is in a system call. */
static uint32_t add_wait(struct why *why, struct actor *actor, const struct go_process *process,
                         const struct goroutine *goroutine, const struct activity_wait *wait)
{
	const struct history *history = &actor->history;
	uint32_t last = history->readings.count ? vec_last(&history->readings)->cause : 0;
	struct stack_copy copy;

	if (last && goroutine->pc == actor->wait.pc && goroutine->sp == actor->wait.sp &&
	    actor->newest_ns < actor->wait_seen_ns &&
	    why->round_ns < actor->wait_seen_ns + SAME_WAIT_NS)
		return last;
	char *target = wait ? wait_target_describe(actor->tid, wait) : NULL;
	uint32_t cause = 0;

	if (goroutine_copy_stack(process, goroutine, &copy)) {
		struct stack stack = look_unwind(why, &copy);

		cause = causes_add_wait(
		        why->causes,
		        &(struct cause_facts){.system_call = wait ? wait->system_call : -1,
		                              .on = wait ? target : target_of(&stack)},
		        &stack);
		actor->wait = (struct activity_wait){.sp = goroutine->sp, .pc = goroutine->pc};
		actor->wait_seen_ns = why->round_ns;
		stack_free(&stack);
		stack_copy_free(&copy);
	}
	free(target);
	return cause;
}

void goroutine_look(struct why *why, struct actor *actor, bool allows_stops)
{
	const struct process *traced = process_of(why, actor);
	struct go_process process;
	struct activity_wait wait;

	if (!traced || !go_process_find(traced->reader, traced->layout, &process))
		return;
	struct goroutine goroutine = goroutine_read(&process, actor->goroutine);
	struct reading reading = {.time_ns = clock_now_ns(), .gap_ns = why->gap_ns};

	actor->stack_low = goroutine.stack_low;
	actor->stack_high = goroutine.stack_high;
	if (goroutine.state == GOROUTINE_RUNNING) {
		reading.state = READING_AWAKE;
		if (allows_stops && look_count_running(why, actor))
			ask_for_sample(why, actor);
	} else if (goroutine.state == GOROUTINE_PARKED) {
		reading.state = goroutine.is_runnable ? READING_QUEUED : READING_ASLEEP;
		reading.cause = goroutine.is_runnable
		                        ? 0
		                        : add_wait(why, actor, &process, &goroutine, NULL);
	} else if (goroutine.state == GOROUTINE_IN_SYSTEM_CALL &&
	           find_waiting_thread(actor, &wait)) {
		reading.state = READING_ASLEEP;
		reading.cause = add_wait(why, actor, &process, &goroutine, &wait);
	} else {
		return; /* in C, or busy in the kernel: which thread it has is not known */
	}
	history_add_reading(&actor->history, reading);
	actor->changed_ns = reading.time_ns;
}
