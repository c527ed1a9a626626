/* Recursion 6,000 frames deep, then two functions that call each other 2,000 deep. */
#include "check.h"

TRACED long descend(long n)
{
	long below = n > 1 ? descend(n - 1) : 0;
	KEEP(below);
	return below + n;
}

long zag(long n);

TRACED long zig(long n)
{
	return zag(n - 1) + 1;
}
TRACED long zag(long n)
{
	return n > 1 ? zig(n - 1) + 2 : 2;
}

int main(void)
{
	long deep = descend(6000), mutual = zig(2000);
	CHECK(deep == 6000L * 6001 / 2 && mutual == 3000);
	printf("%ld %ld\n", deep, mutual);
}
