/* The slow callees that tail_calls.c reaches through its PLT and GOT. */
#include "check.h"

long library_slow(long n, void *caller)
{
	CHECK(caller == __builtin_return_address(0));
	sleep_us(2000);
	return n + 1;
}

long library_slow_too(long n, void *caller) __attribute__((alias("library_slow")));
