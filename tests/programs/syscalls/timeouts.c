/* Waits that a tracer's stop would break with EINTR, while ignored signals keep arriving. Each must
 * time out, neither early nor never, and a blocked write to a pipe must go through whole.
 * Each line of input is answered with "done" once every wait has ended anew. */
#include "check.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>

enum {
	EPOLL,
	EPOLL_MASKED,
	SIGNAL,
	RECEIVE,
	POLL,
	SELECT,
	SLEEP,
	WRITE,
	KINDS
};
enum {
	TIMEOUT_MS = 100,
	TICK_MS = 10,
	BIG = 1 << 18
};
static _Atomic long completed[KINDS];
static int poller, sockets[2], channel[2];
static pthread_t threads[KINDS];

TRACED int wait_once(int kind)
{
	static char bytes[BIG];
	struct timespec timeout = {0, TIMEOUT_MS * 1000000};
	struct epoll_event event;
	sigset_t none;

	sigemptyset(&none);
	switch (kind) {
	case EPOLL:
		return epoll_wait(poller, &event, 1, TIMEOUT_MS) == 0;
	case EPOLL_MASKED:
		return epoll_pwait(poller, &event, 1, TIMEOUT_MS, &none) == 0;
	case SIGNAL:
		return sigtimedwait(&none, NULL, &timeout) < 0 && errno == EAGAIN;
	case RECEIVE:
		return recv(sockets[0], &event, 1, 0) < 0 && errno == EAGAIN;
	case POLL:
		return poll(NULL, 0, TIMEOUT_MS) == 0;
	case SELECT:
		return pselect(0, NULL, NULL, NULL, &timeout, &none) == 0;
	case SLEEP:
		return nanosleep(&timeout, NULL) == 0;
	default:
		return write(channel[1], bytes, BIG) == BIG;
	}
}

static void *waiter(void *argument)
{
	for (long kind = (long)argument;; completed[kind]++) {
		long start = now_ns();
		int right = wait_once(kind);
		long took_ms = (now_ns() - start) / 1000000;

		/* A socket's timeout is counted in the kernel's ticks. */
		if (!right || (kind != WRITE && took_ms < TIMEOUT_MS - TICK_MS)) {
			fprintf(stderr, "wait %ld went wrong after %ld ms: %m\n", kind, took_ms);
			_exit(1);
		}
	}
	return NULL;
}

static void *disturber(void *)
{
	static char bytes[BIG / 8];

	for (int round = 0;; round++) {
		sleep_us(TICK_MS * 1000);
		for (int kind = 0; kind < KINDS; kind++)
			pthread_kill(threads[kind], round % 2 ? SIGWINCH : SIGUSR1);
		CHECK(read(channel[0], bytes, sizeof bytes) > 0);
	}
	return NULL;
}

int main(void)
{
	struct timeval timeout = {0, TIMEOUT_MS * 1000};

	signal(SIGUSR1, SIG_IGN);
	CHECK((poller = epoll_create1(0)) >= 0 && pipe(channel) == 0);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
	CHECK(setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
	for (int kind = 0; kind < KINDS; kind++)
		threads[kind] = start_thread(waiter, kind);
	start_thread(disturber, 0);
	announce_ready();
	while (await_line()) {
		long before[KINDS];

		for (int kind = 0; kind < KINDS; kind++)
			before[kind] = completed[kind];
		for (int kind = 0; kind < KINDS; kind++)
			while (completed[kind] < before[kind] + 2)
				sleep_us(1000);
		announce_done();
	}
	_exit(0);
}
