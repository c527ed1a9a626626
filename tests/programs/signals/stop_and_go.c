/* A parent stops and continues its busy child, in quick succession and in either order. */
#include "check.h"
#include <sys/mman.h>

enum {
	ROUNDS = 150
};

static volatile struct {
	long calls, done;
} * shared;

TRACED long work(long value)
{
	FILLER();
	return value + 1;
}

static void await_standstill(void)
{
	long deadline = now_ns() + 10000000000L;

	for (long seen = -1; seen != shared->calls; sleep_us(2000)) {
		seen = shared->calls;
		CHECK(now_ns() < deadline);
	}
}

static void await_progress(void)
{
	long deadline = now_ns() + 10000000000L;

	for (long seen = shared->calls; seen == shared->calls; sleep_us(100))
		CHECK(now_ns() < deadline);
}

/* The later of the two signals decides whether it runs. */
static void control(pid_t target)
{
	for (int round = 0; round < ROUNDS; round++) {
		CHECK(kill(target, SIGCONT) == 0);
		spin_us(round % 30 * 3);
		CHECK(kill(target, SIGSTOP) == 0);
		await_standstill();
		CHECK(kill(target, SIGCONT) == 0);
		await_progress();
		CHECK(kill(target, SIGTSTP) == 0);
		spin_us(round % 30 * 3);
		CHECK(kill(target, SIGCONT) == 0);
		sleep_us(1000);
		await_progress();
	}
}

int main(void)
{
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	              0);
	pid_t worker = fork();

	if (!worker) {
		CHECK(setpgid(0, 0) == 0); /* an orphaned group would ignore SIGTSTP */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		while (!shared->done)
			shared->calls = work(shared->calls);
		return 0;
	}
	await_progress();
	control(worker);
	shared->done = 1;
	reap(worker);
	expect_calls("work", shared->calls, shared->calls);
}
