/* The main thread waits in epoll_wait for its input, while another keeps changing its signal mask,
 * and so takes the signals that have woken the first. At each line, it prints how often the wait
 * has failed with EINTR, and "done". */
#include "check.h"
#include <sys/epoll.h>

static void *change_mask(void *)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	for (;;) {
		pthread_sigmask(SIG_BLOCK, &set, NULL);
		pthread_sigmask(SIG_UNBLOCK, &set, NULL);
	}
}

int main(void)
{
	struct epoll_event event = {.events = EPOLLIN};
	int set = epoll_create1(0);

	CHECK(epoll_ctl(set, EPOLL_CTL_ADD, 0, &event) == 0);
	start_thread(change_mask, 0);
	announce_ready();
	for (;;) {
		int failures = 0;

		while (epoll_wait(set, &event, 1, -1) != 1)
			failures++;
		if (!await_line())
			return 0;
		printf("%d ", failures);
		announce_done();
	}
}
