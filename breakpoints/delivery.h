/* Making the arena, and getting it into a target, whatever its namespaces, user and filters. */
#pragma once
#include <stdbool.h>

#include "agent/arena.h"

struct error;
struct injection;
struct mapping;

struct shared_arena {
	struct arena arena;
	size_t mapped;
	int fd;
};

bool shared_arena_create(struct shared_arena *shared, struct error *err);
void shared_arena_destroy(struct shared_arena *shared);
bool mapping_is_arena(const struct mapping *mapping);

/* Maps it over what is at addr. */
bool delivery_map_arena(struct injection *injection, const struct shared_arena *shared,
                        uint64_t addr, struct error *err);
