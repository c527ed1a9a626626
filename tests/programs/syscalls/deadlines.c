/* Each thread makes one wait of three seconds, of a kind that the kernel does not resume after a
 * stop. It is ready after the first second. Then it prints how long each wait took. */
#include "check.h"
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>

enum {
	EPOLL,
	INLINE_EPOLL,
	SIGNAL,
	SEMAPHORE,
	RECEIVE,
	FED_RECEIVE, /* which gets a byte at the end of the input */
	KINDS
};
enum {
	TIMEOUT_S = 3
};
static int poller, semaphore, quiet[2], fed[2];

/* The timeout must still be in its register afterwards. */
static int inline_epoll_wait(void)
{
	struct epoll_event event;
	register long timeout_ms __asm__("r10") = TIMEOUT_S * 1000L;
	long result = SYS_epoll_wait;

	__asm__ volatile("syscall"
	                 : "+a"(result), "+r"(timeout_ms)
	                 : "D"(poller), "S"(&event), "d"(1)
	                 : "rcx", "r11", "memory");
	return result == 0 && timeout_ms == TIMEOUT_S * 1000L;
}

TRACED int wait_once(long kind)
{
	struct timespec timeout = {TIMEOUT_S, 0};
	struct epoll_event event;
	sigset_t none;
	char byte;

	sigemptyset(&none);
	switch (kind) {
	case EPOLL:
		return epoll_wait(poller, &event, 1, TIMEOUT_S * 1000) == 0;
	case INLINE_EPOLL:
		return inline_epoll_wait();
	case SIGNAL:
		return sigtimedwait(&none, NULL, &timeout) < 0 && errno == EAGAIN &&
		       timeout.tv_sec == TIMEOUT_S;
	case SEMAPHORE:
		return semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &timeout) < 0 &&
		       errno == EAGAIN;
	case RECEIVE:
		return recv(quiet[0], &byte, 1, 0) < 0 && errno == EAGAIN;
	default:
		return read(fed[0], &byte, 1) == 1 && byte == 'x';
	}
}

static void *waiter(void *kind)
{
	long start = now_ns();

	return (void *)(wait_once((long)kind) ? (now_ns() - start) / 1000000 : -1);
}

static void open_sockets(int pair[2], long timeout_s)
{
	struct timeval timeout = {timeout_s, 0};

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	CHECK(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
}

int main(void)
{
	pthread_t threads[KINDS];

	CHECK((poller = epoll_create1(0)) >= 0 && (semaphore = semget(IPC_PRIVATE, 1, 0600)) >= 0);
	open_sockets(quiet, TIMEOUT_S);
	open_sockets(fed, 100);
	for (int kind = 0; kind < KINDS; kind++)
		threads[kind] = start_thread(waiter, kind);
	sleep_us(1000000);
	announce_ready();
	CHECK(!await_line() && write(fed[1], "x", 1) == 1);
	for (int kind = 0; kind < FED_RECEIVE; kind++)
		printf("%ld\n", join_thread(threads[kind]));
	semctl(semaphore, 0, IPC_RMID);
	return join_thread(threads[FED_RECEIVE]) < 0;
}
