/* Deletes its own binary before the attach, and exits while still traced. */
#include "check.h"

TRACED static long work(long n)
{
	FILLER();
	return n * 5 + 1;
}

int main(int, char **argv)
{
	CHECK(unlink(argv[0]) == 0);
	await_attach();
	for (int i = 0; i < 500; i++)
		CHECK(work(i) == i * 5 + 1);
	await_detach();
}
