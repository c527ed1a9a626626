/* PLT entries that the loader has yet to bind. Addresses in objects are link-time values. */
#pragma once
#include <stdint.h>

struct object;
struct patch_set;

/* Where the unbound entry at addr leads in the process: the loader's resolver. Else 0. */
uint64_t lazy_resolver(const struct patch_set *patch_set, const struct object *object,
                       uint64_t addr);

/* The name that it will be bound to (borrowed), or NULL. */
const char *lazy_symbol(const struct object *object, uint64_t addr);
