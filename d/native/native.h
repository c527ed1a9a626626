/* Turns a program's bytecode into machine code, for the clauses that run inside a target. */
#pragma once
#include "vm/native.h"
#include "vm/program.h"

/* A target with little address space has only 2 MB for all its tables. */
#define NATIVE_CODE_LIMIT (256 << 10)

/* The caller frees the result. It leaves to the interpreter the clauses that would pass the limit,
 * and any that has an instruction which is not known here. */
struct vm_native *native_translate(const struct vm_program *program);
