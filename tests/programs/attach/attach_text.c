/* After the detach its text equals a copy made before the attach, and still runs. */
#include "check.h"

extern const char __executable_start[], etext[];

TRACED long tiny(long n)
{
	KEEP(n); /* or clang uses the argument, and drops the call */
	return n;
}
TRACED long roomy(long n)
{
	return tiny(n) * 1000 + tiny(n + 1);
}
TRACED long forward(long n)
{
	return roomy(n + 1);
}

static void do_work(void)
{
	for (int i = 0; i < 200; i++)
		CHECK(forward(i) == (i + 1) * 1000 + i + 2);
}

int main(void)
{
	size_t size = etext - __executable_start;
	char *copy = malloc(size);
	CHECK(copy);
	memcpy(copy, __executable_start, size);
	do_work();
	await_attach();
	do_work();
	await_detach();
	CHECK(!memcmp(copy, __executable_start, size));
	do_work();
	free(copy);
	puts("text restored");
}
