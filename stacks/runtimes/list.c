/* Every language whose frames sonde can show. */
#include "base/macros.h"
#include "stacks/runtimes/go/go.h"
#include "stacks/runtimes/hotspot/hotspot.h"
#include "stacks/runtimes/python/python.h"
#include "stacks/runtimes/v8/v8.h"
#include "stacks/runtimes_private.h"

const struct runtime *const runtime_list[] = {
        &python_runtime, &hotspot_runtime, &v8_runtime, &go_runtime, NULL,
};

_Static_assert(ARRAY_SIZE(runtime_list) <= RUNTIMES_MAX + 1, "raise RUNTIMES_MAX");
