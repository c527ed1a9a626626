/* The library that reload.c loads; its constructor already calls the traced function. */
#include "check.h"

#ifndef STRIDE
#define STRIDE 1
#endif

static long position;

TRACED long plugin_step(void)
{
	FILLER();
	return position += STRIDE;
}

__attribute__((constructor)) static void on_load(void)
{
	plugin_step();
}
