/* A library with a function that it exports and one that only its debug file names. */
#include "check.h"

static TRACED long work_hidden(long n)
{
	FILLER();
	return n + 1;
}

long work_exported(long n)
{
	long result = work_hidden(n);

	KEEP(result);
	return result;
}
