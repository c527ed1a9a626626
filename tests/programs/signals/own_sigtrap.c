/* The program handles SIGTRAP itself: from raise, and from its own int3 in traced functions. */
#include "check.h"

static volatile int breakpoints, raised;
static volatile greg_t stopped_at;

TRACED __attribute__((naked)) void trap_first(void)
{
	__asm__("int3; ret");
}

TRACED greg_t trap_inside(void)
{
	greg_t after;
	__asm__ volatile("lea 1f(%%rip), %0; int3; 1:" : "=r"(after) : : "memory");
	return after;
}

TRACED int trap_by_raise(void)
{
	return raise(SIGTRAP) == 0;
}

static void handler(int, siginfo_t *info, void *context)
{
	stopped_at = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	breakpoints += info->si_code == SI_KERNEL;
	raised += info->si_code == SI_TKILL;
}

int main(void)
{
	on_signal(SIGTRAP, handler, 0);
	for (int i = 0; i < 100; i++) {
		trap_first();
		CHECK(stopped_at == (greg_t)trap_first + 1);
		greg_t expected = trap_inside();
		CHECK(stopped_at == expected);
		CHECK(trap_by_raise());
	}
	CHECK(breakpoints == 200 && raised == 100);
	printf("%d %d\n", breakpoints, raised);
}
