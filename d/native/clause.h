/* One clause, as a port gets it to translate. Private to d/native/. */
#pragma once
#include <stdbool.h>

#include "base/vec.h"
#include "vm/program.h"

struct buffer;

struct native_step {
	struct vm_instruction instruction;
	uint32_t operands; /* how many values it takes off the stack */
	uint32_t height;   /* how many are there before it */
	bool is_jumped_to;
};

/* Its last step is its only VM_END, and no jump leads past that. */
struct native_clause {
	const struct vm_program *program;
	uint32_t first; /* the index of its first instruction in the program */
	uint32_t most_values;
	VEC(struct native_step) steps;
};

/* The port's. Appends a vm_native_clause, and returns the offset at which it is entered. */
size_t native_write_clause(const struct native_clause *clause, struct buffer *out);
