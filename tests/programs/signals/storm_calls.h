/* Two nested functions for a storm to interrupt. */
#pragma once
#include "check.h"

TRACED long leaf(long n)
{
	FILLER();
	return n + 1;
}

TRACED long branch(long n)
{
	n = leaf(n);
	KEEP(n);
	return n + 1;
}
