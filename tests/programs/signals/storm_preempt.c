/* Green threads: a storm's handler switches coroutines at whatever instruction it interrupts. */
#include "storm.h"
#include "storm_calls.h"
#include <ucontext.h>

enum {
	COROUTINES = 3,
	SWITCHES = 2000
};
static ucontext_t scheduler, contexts[COROUTINES];
static char stacks[COROUTINES][1 << 17];
static volatile int current = -1, switches, finished[COROUTINES];
static long rounds[COROUTINES];

static void preempt(int, siginfo_t *, void *)
{
	int id = current;

	if (id >= 0) {
		current = -1;
		switches++;
		CHECK(swapcontext(&contexts[id], &scheduler) == 0);
		current = id;
		storm_rearm();
	}
}

static void body(int id)
{
	long n = 0;

	current = id;
	storm_rearm();
	while (switches < SWITCHES)
		n = branch(n);
	current = -1;
	rounds[id] = n / 2;
	finished[id] = 1;
}

static void create(int id)
{
	CHECK(getcontext(&contexts[id]) == 0);
	contexts[id].uc_stack = (stack_t){.ss_sp = stacks[id], .ss_size = sizeof stacks[id]};
	contexts[id].uc_link = &scheduler;
	makecontext(&contexts[id], (void (*)(void))body, 1, id);
}

int main(void)
{
	long total = 0;

	on_signal(SIGALRM, preempt, SA_RESTART);
	storm_start();
	for (int id = 0; id < COROUTINES; id++)
		create(id);
	for (int left = COROUTINES, id = 0; left; id = (id + 1) % COROUTINES) {
		if (finished[id])
			continue;
		CHECK(swapcontext(&scheduler, &contexts[id]) == 0);
		left -= finished[id];
		total += rounds[id];
	}
	storm_stop();
	expect_calls("leaf", total, total);
	expect_calls("branch", total, total);
	puts("preempted");
}
