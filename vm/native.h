/* A program's clauses as machine code, which d/native/ makes. Like the program, it is one read-only
 * block that works at any address. */
#pragma once
#include <stdint.h>

struct vm_machine;

struct vm_native {
	uint32_t size;
	uint32_t entries[]; /* for each clause, an offset in this block; 0 if it is interpreted */
};

/* Returns the index of the instruction that it stopped at: a VM_END, or one that faulted. */
typedef uint32_t vm_native_clause(struct vm_machine *vm);
