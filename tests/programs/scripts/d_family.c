/* Forks, signals and descriptors of many kinds, for D scripts to watch. It signals only itself
 * and its children, in a process group of their own. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(int holds)
{
	if (!holds)
		abort();
}

static void reap(long child)
{
	if (child == 0)
		_exit(0);
	check(waitpid((pid_t)child, NULL, 0) == child);
}

static void *do_nothing(void *unused)
{
	return unused;
}

static void births(void)
{
	pthread_t thread;

	reap(syscall(SYS_fork));
	reap(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
	pid_t child = vfork(); // NOLINT

	if (child == 0)
		_exit(0);
	reap(child);
	check(pthread_create(&thread, NULL, do_nothing, NULL) == 0);
	pthread_join(thread, NULL);
}

static void take(int number)
{
	(void)number;
}

static pid_t fork_idler(void)
{
	pid_t child = fork();

	check(child >= 0);
	if (child)
		return child;
	for (;;)
		pause();
}

static void failed_signals(void)
{
	siginfo_t forged = {.si_signo = SIGUSR2, .si_code = SI_USER};
	pid_t child = fork_idler();

	check(kill(INT_MAX, SIGUSR2) < 0);
	check(kill(-INT_MAX, SIGUSR2) < 0);
	check(kill(getpid(), 999) < 0);
	check(syscall(SYS_tkill, INT_MAX, SIGUSR2) < 0);
	check(syscall(SYS_tgkill, getpid(), child, SIGUSR2) < 0);
	check(syscall(SYS_rt_sigqueueinfo, child, SIGUSR2, &forged) < 0);
	check(syscall(SYS_rt_sigqueueinfo, child, SIGUSR2, (void *)8) < 0);
	check(syscall(SYS_pidfd_send_signal, STDIN_FILENO, SIGUSR2, NULL, 0) < 0);
	check(kill(child, 0) == 0);
	check(kill(child, SIGKILL) == 0);
	reap(child);
	check(kill(child, SIGUSR2) < 0);
}

static void sent_signals(void)
{
	sigset_t awaited;
	int number;

	check(setpgid(0, 0) == 0);
	signal(SIGUSR1, take);
	signal(SIGHUP, SIG_IGN);
	pid_t child = fork_idler();

	check(kill(0, SIGUSR1) == 0);
	check(sigqueue(child, SIGHUP, (union sigval){0}) == 0);
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGUSR2);
	sigprocmask(SIG_BLOCK, &awaited, NULL);
	raise(SIGUSR2);
	check(sigwait(&awaited, &number) == 0);
	kill(-getpid(), SIGKILL);
}

/* Each call fails. It only shows the descriptor to the script. */
static void descriptors(void)
{
	int ends[2];

	check(pipe(ends) == 0);
	const int shown[] = {socket(AF_UNIX, SOCK_STREAM, 0),
	                     ends[0],
	                     eventfd(0, 0),
	                     memfd_create("memory", 0),
	                     open("/proc/self/stat", O_RDONLY),
	                     999};

	for (size_t i = 0; i < sizeof(shown) / sizeof(*shown); i++)
		check(fchdir(shown[i]) < 0);
}

static void transfers(void)
{
	static const char *const texts[] = {"", "8 bytes!", "GET /index HTTP/1.1\r\n"};

	for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++)
		check(write(999, texts[i], strlen(texts[i])) < 0);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {{"births", births},
	             {"failed", failed_signals},
	             {"sent", sent_signals},
	             {"descriptors", descriptors},
	             {"transfers", transfers}};

	for (size_t i = 0; argc > 1 && i < sizeof(modes) / sizeof(*modes); i++)
		if (strcmp(argv[1], modes[i].name) == 0)
			modes[i].run();
	return 0;
}
