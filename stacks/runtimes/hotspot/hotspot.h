/* Java on HotSpot 17 and 21. */
#pragma once
#include "stacks/runtime.h"

extern const struct runtime hotspot_runtime;
