/* Handlers call traced functions on an alternate stack, first below the thread's, then above it. */
#include "check.h"

enum {
	SIZE = 1 << 18
};
static _Alignas(4096) char stacks[3][SIZE]; /* The thread runs on the middle one. */
static volatile long handled;

TRACED long leaf(long n)
{
	FILLER();
	return n + 1;
}

static void handler(int, siginfo_t *, void *)
{
	stack_t current;
	CHECK(sigaltstack(NULL, &current) == 0 && current.ss_flags == SS_ONSTACK);
	handled = leaf(handled);
}

TRACED long interrupted(long n)
{
	CHECK(raise(SIGUSR1) == 0);
	return leaf(n) + 1;
}

static void *worker(void *)
{
	long n = 0;
	for (int side = 0; side <= 2; side += 2) {
		CHECK(sigaltstack(&(stack_t){.ss_sp = stacks[side], .ss_size = SIZE}, NULL) == 0);
		for (int i = 0; i < 200; i++)
			n = interrupted(n);
	}
	return (void *)n;
}

int main(void)
{
	pthread_t thread;
	pthread_attr_t attributes;
	on_signal(SIGUSR1, handler, SA_ONSTACK);
	pthread_attr_init(&attributes);
	CHECK(pthread_attr_setstack(&attributes, stacks[1], SIZE) == 0);
	CHECK(pthread_create(&thread, &attributes, worker, NULL) == 0);
	CHECK(join_thread(thread) == 800 && handled == 400);
	printf("%ld\n", handled);
}
