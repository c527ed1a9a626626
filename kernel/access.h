/* Whether this process can use the kernel engine on this kernel. */
#pragma once
#include <stdbool.h>

struct error;

/* The error names the cause and the remedy, and says what works without the kernel engine. */
bool kernel_check_access(struct error *err);
