/* Ends the program if a system call fails. Include it first. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <err.h>

#define MUST(call) must((long)(call), #call)

static inline long must(long result, const char *call)
{
	if (result == -1)
		err(1, "%s", call);
	return result;
}
