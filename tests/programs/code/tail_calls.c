/* Direct, indirect, PLT and GOT tail calls to slow callees, and a chain of 1,000 tail calls. */
#include "check.h"

/* Each callee is given its tail-caller's return address, and checks that it is its own too. */
#define RETURN_ADDRESS __builtin_return_address(0)

long library_slow(long n, void *caller);
__attribute__((noplt)) long library_slow_too(long n, void *caller);

TRACED long slow(long n, void *caller)
{
	CHECK(caller == RETURN_ADDRESS);
	sleep_us(2000);
	return n + 1;
}

static long (*volatile pointer)(long, void *) = slow;

TRACED long tail_direct(long n)
{
	return slow(n, RETURN_ADDRESS);
}
TRACED long tail_indirect(long n)
{
	return pointer(n, RETURN_ADDRESS);
}
TRACED long tail_plt(long n)
{
	return library_slow(n, RETURN_ADDRESS);
}
TRACED long tail_got(long n)
{
	return library_slow_too(n, RETURN_ADDRESS);
}

long pong(long left);

TRACED long ping(long left)
{
	return pong(left - 1);
}
TRACED long pong(long left)
{
	return left > 1 ? ping(left - 1) : tail_direct(0);
}

int main(void)
{
	long n = 0;
	for (int i = 0; i < 10; i++)
		n = tail_got(tail_plt(tail_indirect(tail_direct(n))));
	CHECK(n == 40 && ping(1000) == 1);
	printf("%ld\n", n);
}
