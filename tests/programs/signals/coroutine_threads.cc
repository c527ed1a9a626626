// Coroutines that are suspended inside traced calls and always resumed on another thread, which
// then exits. Every fifth step ends in an exception; with "storm", signals arrive throughout.
#include "storm.h"
#include <ucontext.h>

enum {
	COROUTINES = 6,
	ROUNDS = 40
};
static ucontext_t contexts[COROUTINES], schedulers[COROUTINES];
static char stacks[COROUTINES][1 << 17];
static long caught[COROUTINES];
static bool stormy;

extern "C" {
TRACED void suspend(int id)
{
	long before = syscall(SYS_gettid);
	CHECK(swapcontext(&contexts[id], &schedulers[id]) == 0);
	CHECK(syscall(SYS_gettid) != before);
}

TRACED int step(int id, int round)
{
	suspend(id);
	if (round % 5 == 0)
		throw round;
	return round;
}

TRACED void resume(int id)
{
	CHECK(swapcontext(&schedulers[id], &contexts[id]) == 0);
}
}

static void body(int id)
{
	for (int round = 0;; round++) {
		try {
			CHECK(step(id, round) == round);
		} catch (int thrown) {
			caught[id] += thrown == round;
		}
	}
}

static void create(int id)
{
	CHECK(getcontext(&contexts[id]) == 0);
	contexts[id].uc_stack.ss_sp = stacks[id];
	contexts[id].uc_stack.ss_size = sizeof stacks[id];
	makecontext(&contexts[id], (void (*)())body, 1, id);
}

static void tick(int, siginfo_t *, void *)
{
	storm_rearm();
}

static void *carrier(void *half)
{
	if (stormy)
		storm_start();
	for (int id = (long)half; id < COROUTINES; id += 2)
		resume(id);
	if (stormy)
		storm_stop();
	return nullptr;
}

int main(int, char **argv)
{
	stormy = has_argument(argv, "storm");
	on_signal(SIGALRM, tick, SA_RESTART);
	for (int id = 0; id < COROUTINES; id++)
		create(id);
	for (int round = 0; round <= ROUNDS; round++) {
		pthread_t even = start_thread(carrier, 0), odd = start_thread(carrier, 1);
		join_thread(even);
		join_thread(odd);
		sleep_us(2000); // Every step spans one of these.
	}
	for (long count : caught)
		CHECK(count == ROUNDS / 5);
	puts("migrated");
}
