/* A small real program for a fuzzer to start from. */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/mem.h"

struct sample {
	uint8_t bytes[1 << 16];
	size_t size;
};

/* Builds tests/programs/symbols/symbols.c, with more arguments for the compiler. */
static inline void sample_build(struct sample *sample, const char *more)
{
	char *command = mem_printf(
	        "f=$(mktemp) && cc -O2 -fexceptions -Wl,-z,noseparate-code,-z,norelro -o $f "
	        "tests/programs/symbols/symbols.c %s && cat $f; rm $f",
	        more);
	FILE *built = popen(command, "r");

	sample->size = fread(sample->bytes, 1, sizeof(sample->bytes), built);
	pclose(built);
	free(command);
	if (!sample->size || sample->size == sizeof(sample->bytes))
		abort();
}
