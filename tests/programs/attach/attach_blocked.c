/* Threads blocked in read, nanosleep, epoll_wait and futex see no EINTR at attach or detach. */
#include "check.h"
#include <linux/futex.h>
#include <sys/epoll.h>

enum {
	READ,
	NANOSLEEP,
	EPOLL_WAIT,
	FUTEX,
	WAITERS
};
static const char *const names[] = {"read", "nanosleep", "epoll_wait", "futex"};
static int channel[2], poller, word;
static _Atomic int tids[WAITERS], wakeups[WAITERS];

TRACED long work(long n)
{
	FILLER();
	return n * 5 + 1;
}

/* Nothing ever ends these waits, so any return at all is the tracer's doing. */
static void *waiter(void *argument)
{
	long kind = (long)argument;
	struct epoll_event event;
	tids[kind] = gettid();
	for (;; wakeups[kind]++) {
		if (kind == READ)
			syscall(SYS_read, channel[0], &event, 1);
		else if (kind == NANOSLEEP)
			nanosleep(&(struct timespec){.tv_sec = 1000}, NULL);
		else if (kind == EPOLL_WAIT)
			epoll_wait(poller, &event, 1, -1);
		else
			syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL);
		fprintf(stderr, "%s returned: %s\n", names[kind], strerror(errno));
	}
	return NULL;
}

static void check_still_blocked(void)
{
	for (int kind = 0; kind < WAITERS; kind++) {
		while (!tids[kind])
			sleep_us(500);
		await_state(tids[kind], 'S');
		CHECK(wakeups[kind] == 0);
	}
}

int main(void)
{
	CHECK(pipe(channel) == 0 && (poller = epoll_create1(0)) >= 0);
	for (int kind = 0; kind < WAITERS; kind++)
		start_thread(waiter, kind);
	check_still_blocked();
	await_attach();
	for (int i = 0; i < 500; i++)
		CHECK(work(i) == i * 5 + 1);
	await_detach();
	check_still_blocked();
	puts("undisturbed");
}
