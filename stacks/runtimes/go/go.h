/* Go's frames are machine frames, which the native unwinder knows. This joins the two stacks of a
 * thread that has left its goroutine's for its own, to run the runtime's code or C. */
#pragma once
#include "stacks/runtime.h"

extern const struct runtime go_runtime;
