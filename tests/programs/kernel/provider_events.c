/* Makes a known number of each event of the kernel's providers. `events processes` forks, signals
 * and yields, `events files DIR` writes and reads back DIR/cached.dat, and `events network` uses
 * IPv6 on the loopback and is refused over IPv4. */
#include "must.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	PAGE = 4096,
	FILE_PAGES = 64,
	MESSAGE = 100
};

static char page[PAGE];

static void handle(int signal)
{
	(void)signal;
}

static void *wait_on_futex(void *word)
{
	syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_nsec = 200000000});
	return NULL;
}

static void send_signals(void)
{
	sigset_t awaited;

	signal(SIGUSR1, handle);
	for (int i = 0; i < 3; i++)
		MUST(kill(getpid(), SIGUSR1));
	signal(SIGUSR2, SIG_IGN);
	MUST(kill(getpid(), SIGUSR2));
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGALRM);
	sigprocmask(SIG_BLOCK, &awaited, NULL);
	MUST(kill(getpid(), SIGALRM));
	MUST(sigwaitinfo(&awaited, NULL));
}

static void use_processes(void)
{
	static int word;
	pthread_t thread;

	send_signals();
	MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
	if (!MUST(fork())) {
		execl("/no/such/program", "program", NULL);
		_exit(7);
	}
	MUST(wait(NULL));
	if (!MUST(fork())) {
		int *volatile nowhere = (int *)16;

		*nowhere = 1;
	}
	MUST(wait(NULL));
	if (pthread_create(&thread, NULL, wait_on_futex, &word) || pthread_join(thread, NULL))
		errx(1, "cannot start a thread");
	MUST(setpriority(PRIO_PROCESS, 0, 15));
	for (int i = 0; i < 20; i++)
		sched_yield();
	printf("%d %lu\n", getpid(), (unsigned long)&word);
}

static void use_files(const char *folder)
{
	MUST(chdir(folder));
	int fd = MUST(open("cached.dat", O_RDWR | O_CREAT | O_TRUNC, 0644));

	for (int i = 0; i < FILE_PAGES; i++)
		MUST(write(fd, page, PAGE));
	MUST(fsync(fd));
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	for (int i = 0; i < FILE_PAGES; i++)
		MUST(pread(fd, page, PAGE, (off_t)i * PAGE));
}

static int bind_anywhere(int type, struct sockaddr *address, socklen_t size)
{
	int fd = MUST(socket(address->sa_family, type, 0));

	MUST(bind(fd, address, size));
	MUST(getsockname(fd, address, &size));
	return fd;
}

static void use_network(void)
{
	struct sockaddr_in6 stream = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
	struct sockaddr_in6 datagram = stream;
	struct sockaddr_in closed = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int listener = bind_anywhere(SOCK_STREAM, (struct sockaddr *)&stream, sizeof(stream));
	int receiver = bind_anywhere(SOCK_DGRAM, (struct sockaddr *)&datagram, sizeof(datagram));
	int client = MUST(socket(AF_INET6, SOCK_STREAM, 0));
	cpu_set_t first = {{1}};

	/* Segments that two processors handle at once can overtake each other, or be sent again. */
	MUST(sched_setaffinity(0, sizeof(first), &first));
	MUST(listen(listener, 1));
	MUST(connect(client, (struct sockaddr *)&stream, sizeof(stream)));
	MUST(send(client, page, MESSAGE, 0));
	MUST(recv(MUST(accept(listener, NULL, NULL)), page, MESSAGE, MSG_WAITALL));
	MUST(sendto(MUST(socket(AF_INET6, SOCK_DGRAM, 0)), page, MESSAGE, 0,
	            (struct sockaddr *)&datagram, sizeof(datagram)));
	MUST(recv(receiver, page, MESSAGE, 0));
	bind_anywhere(SOCK_STREAM, (struct sockaddr *)&closed, sizeof(closed));
	if (!connect(MUST(socket(AF_INET, SOCK_STREAM, 0)), (struct sockaddr *)&closed,
	             sizeof(closed)))
		errx(1, "a port with no listener has answered");
	printf("%d %d %d %d\n", getpid(), ntohs(stream.sin6_port), ntohs(datagram.sin6_port),
	       ntohs(closed.sin_port));
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "processes"))
		use_processes();
	else if (argc == 3 && !strcmp(argv[1], "files"))
		use_files(argv[2]);
	else if (argc == 2 && !strcmp(argv[1], "network"))
		use_network();
	else
		errx(2, "usage: events processes | files DIR | network");
	return 0;
}
