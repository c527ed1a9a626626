/* Threads take their own int3 while others call traced code in the handler, with SIGTRAP blocked.
 * With "sent", the signals come from another thread instead, at any instruction. With "forks",
 * children take them too. */
#include "check.h"

enum {
	THREADS = 3,
	CHILDREN = 20,
	ROUNDS = 200
};

static volatile int handled, stop;

TRACED long work(long value)
{
	FILLER();
	return value + 1;
}

static void handler(int, siginfo_t *, void *)
{
	CHECK(work(1) == 2);
	__atomic_fetch_add(&handled, 1, __ATOMIC_SEQ_CST);
}

static void *trap_often(void *)
{
	for (int round = 0; round < ROUNDS; round++)
		__asm__ volatile("int3");
	return NULL;
}

static long trap_in_children(void)
{
	for (int i = 0; i < CHILDREN; i++) {
		pid_t child = fork();

		if (!child) {
			__asm__ volatile("int3");
			_exit(0);
		}
		reap(child);
	}
	return CHILDREN;
}

static void *run_hot(void *)
{
	long calls = 0;

	while (!stop)
		calls = work(calls);
	return (void *)calls;
}

static long send_traps(void)
{
	pthread_t thread = start_thread(run_hot, 0);

	/* The kernel drops one that is sent while an int3's is pending, so only those handled
	 * count. */
	for (int round = 0; handled < THREADS * ROUNDS; round++) {
		int before = handled;

		CHECK(pthread_kill(thread, SIGTRAP) == 0);
		for (int i = 0; i < 100 && handled == before; i++)
			sleep_us(20);
		spin_us(round % 50);
	}
	stop = 1;
	return join_thread(thread);
}

int main(int, char **argv)
{
	pthread_t threads[THREADS];
	long calls = 0;

	on_signal(SIGTRAP, handler, 0);
	if (has_argument(argv, "sent")) {
		calls += send_traps();
	} else {
		for (int i = 0; i < THREADS; i++)
			threads[i] = start_thread(trap_often, 0);
		if (has_argument(argv, "forks"))
			calls += trap_in_children();
		for (int i = 0; i < THREADS; i++)
			join_thread(threads[i]);
		CHECK(handled == THREADS * ROUNDS);
	}
	expect_calls("work", calls + handled, calls + handled);
}
