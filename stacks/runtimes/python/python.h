/* CPython's frames. They are on the heap and change at once, so all of them are named at the event.
 * Unwinding only puts them in their places among the machine's. */
#pragma once
#include "stacks/runtime.h"

extern const struct runtime python_runtime;
