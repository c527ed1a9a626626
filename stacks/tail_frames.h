/* A function that ends in a call is often compiled to jump instead, and is then missing from the
 * stack. The code of its caller can still tell which it was. The port supplies this. */
#pragma once
#include <stdint.h>

struct layout;

/* The function that was called directly, and not through the PLT, to return there; or 0. */
uint64_t stack_callee_before(const struct layout *layout, uint64_t return_address);
