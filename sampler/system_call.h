/* Tells a system call from the code that makes it. A port supplies this. */
#pragma once
#include <stdint.h>

struct layout;

/* The system call that the code before pc asks for; negative if that is not known. */
long system_call_before(const struct layout *layout, uint64_t pc);
