/* Across the attach, and again across the detach, threads spin in a function's first bytes, sleep
 * in a system call there, or have a return address there, also on a suspended coroutine's stack. */
#include "check.h"
#include <ucontext.h>

void spin_until(volatile int *flag);
long raw_read(int fd, char *buffer, long size), call_early(long (*callee)(void));

static volatile int released;
static _Atomic int tids[3];
static int channel[2];
static pthread_t threads[3];
static ucontext_t scheduler, coroutine;

static long read_byte(void)
{
	char byte;
	return read(channel[0], &byte, 1);
}

static long yield(void)
{
	return swapcontext(&coroutine, &scheduler) + 1;
}

static void coroutine_body(void)
{
	CHECK(call_early(yield) == 1);
}

static void *worker(void *argument)
{
	long kind = (long)argument;
	char byte;

	tids[kind] = gettid();
	if (kind == 0)
		spin_until(&released);
	else
		CHECK((kind == 1 ? raw_read(channel[0], &byte, 1) : call_early(read_byte)) == 1);
	return NULL;
}

static void park(void)
{
	static char stack[1 << 16];

	released = 0;
	for (int kind = 0; kind < 3; kind++) {
		tids[kind] = 0;
		threads[kind] = start_thread(worker, kind);
		while (!tids[kind])
			sleep_us(500);
		await_state(tids[kind], kind ? 'S' : 'R');
	}
	CHECK(getcontext(&coroutine) == 0);
	coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
	coroutine.uc_link = &scheduler;
	makecontext(&coroutine, coroutine_body, 0);
	CHECK(swapcontext(&scheduler, &coroutine) == 0);
}

static void release(void)
{
	released = 1;
	CHECK(write(channel[1], "ab", 2) == 2);
	for (int kind = 0; kind < 3; kind++)
		join_thread(threads[kind]);
	CHECK(swapcontext(&scheduler, &coroutine) == 0);
}

int main(void)
{
	CHECK(pipe(channel) == 0);
	park();
	await_attach();
	for (int round = 0; round < 5; round++) {
		release();
		park();
	}
	await_detach();
	release();
	puts("resumed");
}
