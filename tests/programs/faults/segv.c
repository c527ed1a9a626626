/* Dies of SIGSEGV two traced calls deep; the status and the report must both come through. */
#include "check.h"

TRACED long load(const long *address)
{
	FILLER();
	return *address;
}

TRACED long load_next(const long *address)
{
	return load(address) + 1;
}

int main(void)
{
	for (long i = 0; i < 100; i++)
		CHECK(load_next(&i) == i + 1);
	puts("about to crash");
	fflush(stdout);
	load_next(NULL);
	return 1;
}
