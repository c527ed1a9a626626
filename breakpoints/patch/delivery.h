/* Getting the arena into a target, whatever its namespaces, user, filters and limits. */
#pragma once
#include "breakpoints/patch/shared_arena.h"

struct injection;

/* Returns a descriptor of the arena in the target, for the caller to close; or -1. With
 * `may_move`, the arena may become a smaller one, at the same address. */
int delivery_open(struct injection *injection, struct shared_arena *shared, bool may_move,
                  struct error *err);
