/* Children made in awkward ways, while another thread calls traced code: fork in a signal handler,
 * a raw clone that shares memory and TLS, and a vfork whose exec fails. */
#include "check.h"
#include <sched.h>

enum {
	ROUNDS = 20
};
static _Atomic int stopping;
static volatile pid_t forked;

TRACED long background(long n)
{
	FILLER();
	return n + 1;
}

TRACED long in_child(long n)
{
	FILLER();
	return n + 1;
}

static void *neighbour(void *)
{
	long n = 0;

	while (!stopping)
		n = background(n);
	return (void *)n;
}

static void fork_now(int, siginfo_t *, void *)
{
	forked = syscall(SYS_fork);
}

static int cloned(void *)
{
	return in_child(0) - 1;
}

TRACED void make_children(void)
{
	static _Alignas(16) char stack[1 << 16];

	raise(SIGUSR1);
	if (forked == 0)
		_exit(in_child(0) - 1);
	reap(forked);
	reap(clone(cloned, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL));
	pid_t child = vfork();
	if (child == 0)
		_exit(in_child(execl("./missing", "missing", NULL)));
	reap(child);
}

int main(void)
{
	pthread_t thread = start_thread(neighbour, 0);

	on_signal(SIGUSR1, fork_now, 0);
	for (int round = 0; round < ROUNDS; round++)
		make_children();
	stopping = 1;
	long calls = join_thread(thread);
	expect_calls("background", calls, calls);
	puts("children reaped");
}
