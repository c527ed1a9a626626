/* The agent's memory in one address space: see agent/local.h. */
#pragma once
#include <stdbool.h>

#include "agent/local.h"
#include "agent/site.h"
#include "base/buffer.h"
#include "base/map.h"
#include "base/vec.h"

struct error;
struct injection;
struct memory;
struct shared_arena;

struct agent_mapping_size {
	size_t threads, frames, tables;
};

/* A zeroed one has no agent yet, but already takes sites and instances. */
struct agent_mapping {
	uint64_t agent;             /* its address, or 0 */
	struct agent_config config; /* the daemon's copy */
	struct agent_mapping_size size;

	/* Sizes and offsets count from the agent's first byte. A forked child keeps no copy of the
	 * tables that it inherits, so `tables` starts at `tables_inherited`. */
	struct buffer tables;
	size_t tables_inherited, tables_written;
	struct map sites; /* a hash of the bytes -> their offset */

	/* For each slot, the offset of a struct instance in the high half and its id in the low
	 * half. They are one word because a fork may read them while the worker writes. */
	uint64_t instances[INSTANCE_SLOTS];

	uint32_t slots_used;
	VEC(uint64_t) vacant_slots;
	bool last_vacant_has_tid; /* which does no harm, as the next new thread overwrites it */
};

/* Fills in the addresses in a config, for a reservation at `start`. Returns the agent's. */
uint64_t agent_mapping_lay_out(struct agent_config *config, const struct agent_mapping_size *size,
                               uint64_t start, uint64_t arena_mask);

/* Whether the arena counts against a limit of that thread's, however little of it is used. */
bool agent_mapping_is_limited(pid_t tid);

/* Maps the agent and the arena. The config's clock and costs are already set. With `may_shrink`,
 * the arena is made smaller if the target's limits ask for that. */
bool agent_mapping_install(struct agent_mapping *agent_mapping, struct injection *injection,
                           struct shared_arena *shared, bool may_shrink, struct error *err);

/* Returns an offset from the agent. The bytes reach the target at agent_mapping_write. */
uint32_t agent_mapping_add(struct agent_mapping *agent_mapping, const void *bytes, size_t size);

/* Adds a struct instance with these constants, unless the tables have it already. */
void agent_mapping_add_instance(struct agent_mapping *agent_mapping,
                                const struct instance *instance, const void *constants,
                                size_t size);

/* The offset of that instance if the target's tables have it, and otherwise 0. */
uint32_t agent_mapping_written_instance(const struct agent_mapping *agent_mapping, uint32_t id);

/* As agent_mapping_add. The site's consumers name their instances by id, which this changes to the
 * offset. It drops a consumer whose instance has been closed and is not in the tables. */
uint32_t agent_mapping_add_site(struct agent_mapping *agent_mapping, struct site *site);

/* Writes the new tables. Fails if they, or that many journal records, do not fit. The target may
 * run and fork meanwhile, so they count as written only from agent_mapping_confirm, which needs
 * every thread stopped. */
bool agent_mapping_write(const struct agent_mapping *agent_mapping, const struct memory *memory,
                         size_t records, struct error *err);
void agent_mapping_confirm(struct agent_mapping *agent_mapping);

bool agent_mapping_write_config(const struct agent_mapping *agent_mapping,
                                const struct memory *memory, size_t offset, size_t size);
#define agent_mapping_update(agent_mapping, memory, field)                                         \
	agent_mapping_write_config(agent_mapping, memory, offsetof(struct agent_config, field),    \
	                           sizeof(__typeof__((agent_mapping)->config.field)))

/* Sets the fields of a slot that follow from the config, and from its mode and tid. */
void agent_mapping_fill_slot(const struct agent_config *config, struct slot *slot);

/* Writes a thread's slot and returns its address. Past the limit, or with no block, the thread
 * gets the slot that counts its events as lost: that is config.slots. */
uint64_t agent_mapping_take_slot(struct agent_mapping *agent_mapping, const struct memory *memory,
                                 struct slot slot);
void agent_mapping_return_slot(struct agent_mapping *agent_mapping, const struct memory *memory,
                               uint64_t slot);

static inline bool agent_mapping_holds(const struct agent_mapping *agent_mapping, uint64_t addr)
{
	return addr - agent_mapping->config.start < agent_mapping->config.size;
}

/* For a forked child, whose threads have no slots yet. Another thread may be adding to the
 * parent's tables. */
void agent_mapping_inherit(struct agent_mapping *child, const struct agent_mapping *parent);
void agent_mapping_free(struct agent_mapping *agent_mapping);
