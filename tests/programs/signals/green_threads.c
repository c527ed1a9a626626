/* Many coroutines that a timer preempts at any instruction, for as long as there is input. */
#include "storm.h"
#include <poll.h>
#include <ucontext.h>

enum {
	COROUTINES = 50,
	STACK_BYTES = 1 << 16,
};

static ucontext_t scheduler, contexts[COROUTINES];
static volatile int current = -1;

int load_early(int *), load_late(int *); /* in parked_contexts.S */

static void preempt(int, siginfo_t *, void *)
{
	int id = current;

	current = -1;
	CHECK(swapcontext(&contexts[id], &scheduler) == 0);
	current = id;
	storm_rearm();
}

static void body(int id)
{
	current = id;
	storm_rearm();
	for (int n = 0;; n = (n + 1) % 1000)
		CHECK(load_early(&n) == n + 1 && load_late(&n) == n + 1);
}

static void create(int id)
{
	CHECK(getcontext(&contexts[id]) == 0);
	contexts[id].uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
	makecontext(&contexts[id], (void (*)(void))body, 1, id);
}

static void run_each(void)
{
	for (int id = 0; id < COROUTINES; id++)
		CHECK(swapcontext(&scheduler, &contexts[id]) == 0);
}

int main(void)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGALRM};

	on_signal(SIGALRM, preempt, SA_RESTART);
	CHECK(timer_create(CLOCK_MONOTONIC, &event, &storm_timer) == 0);
	for (int id = 0; id < COROUTINES; id++)
		create(id);
	run_each();
	announce_ready();
	for (;; run_each()) {
		if (!poll(&(struct pollfd){.events = POLLIN}, 1, 0))
			continue;
		if (!await_line())
			return 0;
		run_each();
		announce_done();
	}
}
