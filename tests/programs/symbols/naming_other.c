/* The second twin() of naming.c. */
#include "check.h"

TRACED static long twin(long n)
{
	return n + 3;
}

long other_file(long n)
{
	return twin(n);
}
