/* Known durations: a spin, a sleep, a caller with next to no self time, and a bimodal function. */
#include "check.h"

TRACED void spin_2ms(void)
{
	spin_us(2000);
}

TRACED void sleep_10ms(void)
{
	FILLER();
	sleep_us(10000);
}

TRACED int wrapper(int n)
{
	sleep_10ms();
	return n + 1;
}

TRACED void bimodal(int i)
{
	if (i % 5 == 0)
		sleep_us(8000);
	else
		spin_us(100);
}

int main(void)
{
	long start = now_ns();
	int rounds = 0;
	for (int i = 0; i < 10; i++)
		spin_2ms();
	while (rounds < 8)
		rounds = wrapper(rounds);
	for (int i = 0; i < 50; i++)
		bimodal(i);
	CHECK(now_ns() - start >= 184000000);
	printf("%d rounds\n", rounds);
}
