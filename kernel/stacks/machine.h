/* What a port supplies for the kernel engine's stacks, besides kernel/programs/arch_stacks.h. */
#pragma once
#include "stacks/stacks.h"

/* From the words that the kernel saves when a task enters it. */
struct unwind_registers kernel_saved_registers(const uint64_t *words);

bool kernel_function_enters_interrupt(const char *name);
