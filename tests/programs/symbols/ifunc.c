/* Naming an ifunc counts calls to the implementation it resolves to, not calls to its resolver. */
#include "check.h"

static volatile int wide = 1;

TRACED static long scale_narrow(long n)
{
	return n * 10;
}
TRACED static long scale_wide(long n)
{
	return n * 1000;
}

static long (*pick(void))(long)
{
	return wide ? scale_wide : scale_narrow;
}

long scale(long n) __attribute__((ifunc("pick")));

int main(void)
{
	long (*volatile pointer)(long) = scale;
	long sum = 0;
	for (int i = 0; i < 100; i++)
		sum += scale(i) + pointer(i);
	CHECK(sum == 9900000);
	printf("%ld\n", sum);
}
