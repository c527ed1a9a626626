/* A call is made on one thread, and returns on another that makes none. */
#include "check.h"
#include <ucontext.h>

static ucontext_t coroutine, caller;
static char stack[1 << 16];

TRACED void travel(void)
{
	CHECK(swapcontext(&coroutine, &caller) == 0);
}

static void *resume(void *)
{
	CHECK(swapcontext(&caller, &coroutine) == 0);
	return NULL;
}

int main(void)
{
	for (int round = 0; round < 10; round++) {
		CHECK(getcontext(&coroutine) == 0);
		coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
		coroutine.uc_link = &caller;
		makecontext(&coroutine, travel, 0);
		resume(NULL);
		join_thread(start_thread(resume, 0));
	}
	puts("handed over");
}
