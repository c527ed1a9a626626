/* Threads fight over stdio's lock and a hand-made one, under a rain of signals, until told to end.
 * It checks that the locks have kept them apart. */
#include "check.h"

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/time.h>

enum {
	THREADS = 4
};

static atomic_int word;
static atomic_bool is_over;
static atomic_long turns;
static long guarded_by_word, guarded_by_stream;
static FILE *stream;

static void on_alarm(int signal)
{
	int saved = errno;

	syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, -signal, NULL);
	errno = saved;
}

static void *fight(void *unused)
{
	while (!is_over) {
		while (atomic_exchange(&word, 1))
			CHECK(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, NULL) == 0 ||
			      errno == EAGAIN || errno == EINTR);
		guarded_by_word++;
		sched_yield();
		word = 0;
		CHECK(syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1) >= 0);
		flockfile(stream);
		guarded_by_stream++;
		CHECK(syscall(SYS_sched_yield) == 0);
		funlockfile(stream);
		turns++;
	}
	return unused;
}

int main(void)
{
	pthread_t threads[THREADS];
	sigset_t alarm;

	CHECK((stream = fopen("/dev/null", "w")));
	CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL) == 0);
	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(fight, 0);
	CHECK(!sigemptyset(&alarm) && !sigaddset(&alarm, SIGALRM) &&
	      !pthread_sigmask(SIG_BLOCK, &alarm, NULL));
	CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
	await_attach();
	await_detach();
	is_over = true;
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
	CHECK(guarded_by_word == turns && guarded_by_stream == turns);
	return 0;
}
