/* Finds the code that may hold an instruction, without decoding all of an image. */
#pragma once
#include <stdint.h>

#include "base/vec.h"

struct image;

enum {
	OPCODE_SIZE = 2
};

/* A code range or, where nothing describes the code, a run of it. That may really be data. */
struct code_run {
	uint64_t start, end;
};

typedef VEC(struct code_run) code_run_vec;

/* Appends, by address, each run that has those bytes anywhere. */
void code_runs_with(struct image *img, const char opcode[OPCODE_SIZE], code_run_vec *out);
