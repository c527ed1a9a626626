/* Threads block every signal; with "sigtrap", SIGTRAP's own mask bit and handler must last too. */
#include "check.h"

static int check_sigtrap;

TRACED long work(long n)
{
	FILLER();
	return n * 3 + 1;
}

static void never(int, siginfo_t *, void *)
{
	CHECK(!"a blocked signal was delivered");
}

static void *worker(void *)
{
	sigset_t all, before, after, pending;
	long sum = 0;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, NULL);
	pthread_sigmask(SIG_SETMASK, NULL, &before);
	raise(SIGUSR1);
	for (int i = 0; i < 500; i++)
		sum += work(i);
	pthread_sigmask(SIG_SETMASK, NULL, &after);
	for (int number = 1; number <= SIGRTMAX; number++)
		if (number != SIGTRAP || check_sigtrap)
			CHECK(sigismember(&before, number) == sigismember(&after, number));
	CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1));
	CHECK(!sigismember(&pending, SIGTRAP));
	return (void *)sum;
}

int main(int argc, char **argv)
{
	pthread_t threads[4];
	struct sigaction action;
	check_sigtrap = argc > 1 && !strcmp(argv[1], "sigtrap");
	on_signal(SIGUSR1, never, 0);
	on_signal(SIGTRAP, never, 0);
	for (int i = 0; i < 4; i++)
		threads[i] = start_thread(worker, 0);
	for (int i = 0; i < 4; i++)
		CHECK(join_thread(threads[i]) == 374750);
	/* The kernel unblocks SIGTRAP and resets its handler when an int3 finds it blocked. */
	if (check_sigtrap)
		CHECK(sigaction(SIGTRAP, NULL, &action) == 0 && action.sa_sigaction == never);
	puts("masks kept");
}
