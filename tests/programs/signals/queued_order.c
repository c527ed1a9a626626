/* Real-time signals reach a busy thread in the order in which another thread queued them. */
#include "check.h"

enum {
	BURSTS = 100,
	BURST = 8
};

static volatile int next, stop;

TRACED long work(long value)
{
	FILLER();
	return value + 1;
}

static void handler(int, siginfo_t *info, void *)
{
	CHECK(info->si_value.sival_int == next);
	next++;
}

static void *run_hot(void *)
{
	long calls = 0;

	while (!stop)
		calls = work(calls);
	return (void *)calls;
}

int main(void)
{
	sigset_t queued;

	on_signal(SIGRTMIN, handler, 0);
	pthread_t thread = start_thread(run_hot, 0);

	sigemptyset(&queued);
	sigaddset(&queued, SIGRTMIN);
	CHECK(pthread_sigmask(SIG_BLOCK, &queued, NULL) == 0);
	for (int burst = 0, sent = 0; burst < BURSTS; burst++) {
		for (int i = 0; i < BURST; i++) {
			union sigval value = {.sival_int = sent++};

			CHECK(!(burst % 2 ? sigqueue(getpid(), SIGRTMIN, value)
			                  : pthread_sigqueue(thread, SIGRTMIN, value)));
		}
		do
			sleep_us(200);
		while (next < sent);
	}
	stop = 1;
	long calls = join_thread(thread);

	expect_calls("work", calls, calls);
}
