/* ucontext coroutines switch inside traced calls, so calls end out of order; four never end. */
#include "check.h"
#include <ucontext.h>

enum {
	COROUTINES = 4,
	ROUNDS = 50
};
static ucontext_t scheduler, contexts[COROUTINES];
static char stacks[COROUTINES][1 << 16];
static long totals[COROUTINES];

TRACED long step(int id, long total)
{
	CHECK(swapcontext(&contexts[id], &scheduler) == 0);
	return total + id + 1;
}

TRACED void resume(int id)
{
	CHECK(swapcontext(&scheduler, &contexts[id]) == 0);
}

static void body(int id)
{
	for (;;)
		totals[id] = step(id, totals[id]);
}

static void create(int id)
{
	CHECK(getcontext(&contexts[id]) == 0);
	contexts[id].uc_stack = (stack_t){.ss_sp = stacks[id], .ss_size = sizeof stacks[id]};
	makecontext(&contexts[id], (void (*)(void))body, 1, id);
}

int main(void)
{
	for (int id = 0; id < COROUTINES; id++)
		create(id);
	for (int round = 0; round <= ROUNDS; round++) {
		for (int i = 0; i < COROUTINES; i++)
			resume((i + round) % COROUTINES);
		sleep_us(2000); /* Every step spans one of these, and no resume does. */
	}
	for (int id = 0; id < COROUTINES; id++) {
		CHECK(totals[id] == ROUNDS * (id + 1));
		printf("%ld\n", totals[id]);
	}
}
