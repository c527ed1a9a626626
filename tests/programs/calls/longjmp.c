/* longjmp, and siglongjmp from a handler, leave traced frames whose stack slots are then reused. */
#include "check.h"
#include <setjmp.h>

enum {
	RETURN,
	LONGJMP,
	SIGLONGJMP
};
static jmp_buf plain;
static sigjmp_buf with_mask;

static void escape(int, siginfo_t *, void *)
{
	siglongjmp(with_mask, 1);
}

TRACED int dive(int depth, int how)
{
	if (depth > 1) {
		int below = dive(depth - 1, how);
		KEEP(below);
		return below;
	}
	if (how == LONGJMP)
		longjmp(plain, 1);
	if (how == SIGLONGJMP)
		raise(SIGUSR1);
	return RETURN;
}

TRACED int attempt(int how)
{
	if (setjmp(plain))
		return LONGJMP;
	if (sigsetjmp(with_mask, 1))
		return SIGLONGJMP;
	return dive(5, how);
}

int main(void)
{
	on_signal(SIGUSR1, escape, 0);
	for (int i = 0; i < 300; i++)
		CHECK(attempt(i % 3) == i % 3);
	puts("300 attempts");
}
