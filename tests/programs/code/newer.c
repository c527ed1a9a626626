/* Where the processor lacks an instruction of newer.S too, a handler reads it and steps over it. */
#include "check.h"
#include <ucontext.h>

long uses_vex(long), uses_rex2(long), uses_tail(long);

static void step_over(int, siginfo_t *, void *context)
{
	greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	unsigned char prefix = *(const unsigned char *)*pc;

	CHECK(prefix == 0xc4 || prefix == 0xd5);
	*pc += prefix == 0xc4 ? 5 : 4;
}

int main(void)
{
	on_signal(SIGILL, step_over, 0);
	for (long i = 0; i < 20; i++)
		CHECK(uses_vex(i) + uses_rex2(i) + uses_tail(i) == 3 * (i + 1000));
}
