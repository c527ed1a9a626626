/* Threads wait in epoll_wait while another's children end. SIGCHLD is ignored, so it must not
 * disturb them. */
#include "check.h"
#include <sys/epoll.h>

enum {
	WAITERS = 3,
	ROUNDS = 60,
	CHILDREN = 5
};

TRACED long work(long value)
{
	FILLER();
	return value + 1;
}

static void *wait_for_end(void *fd)
{
	struct epoll_event event = {.events = EPOLLIN};
	int set = epoll_create1(0);

	CHECK(epoll_ctl(set, EPOLL_CTL_ADD, (int)(long)fd, &event) == 0);
	CHECK(epoll_wait(set, &event, 1, -1) == 1);
	return NULL;
}

int main(void)
{
	pthread_t waiters[WAITERS];
	int ends[2];

	CHECK(pipe(ends) == 0);
	for (int i = 0; i < WAITERS; i++)
		waiters[i] = start_thread(wait_for_end, ends[0]);
	for (long round = 0; round < ROUNDS; round = work(round)) {
		for (int i = 0; i < CHILDREN; i++)
			if (!syscall(SYS_fork)) /* libc's may block signals meanwhile */
				_exit(0);
		while (wait(NULL) > 0)
			continue;
	}
	CHECK(write(ends[1], "", 1) == 1);
	for (int i = 0; i < WAITERS; i++)
		join_thread(waiters[i]);
}
