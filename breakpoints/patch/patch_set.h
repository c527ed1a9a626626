/* All that is planted in one address space, and the planning of changes to it. change.h makes
 * them. */
#pragma once
#include <stdbool.h>

#include "breakpoints/patch/agent_mapping.h"
#include "breakpoints/patch/journal.h"
#include "breakpoints/patch/patched_pages.h"
#include "breakpoints/patch/pools.h"
#include "breakpoints/plan/demand.h"
#include "tracer/memory.h"

struct error;
struct image;

/* A unit's next trampoline, or NULL for none. */
struct replacement {
	uint64_t unit;
	struct trampoline *trampoline;
	uint64_t room; /* its place in a pool, once it has one */
};

/* A loaded object. */
struct object {
	struct image *image; /* a reference */
	uint64_t start, end, bias;
	struct map trampolines; /* a unit's address -> a reference to what is planted there */
	struct patched_pages *patched_pages;
	struct share share; /* forked children share those two: see object_will_change */
	struct claims *claims;
	record_vec words; /* the changes to its data, such as semaphores that were raised */

	/* The rest belongs to the planner, which may work on it while the target runs. */
	bool is_chosen; /* its demands are up to date */
	struct demands demands;
	struct claims *next_claims;
	record_vec next_words; /* sorted and distinct */
	VEC(struct replacement) replacements;
};

struct patch_set {
	struct memory memory;
	struct agent_mapping agent_mapping;
	struct journal journal;
	pool_vec pools;
	VEC(struct object *) objects;
	struct map steps;   /* a pc in a trampoline -> the stub that runs that one instruction */
	uint32_t idle_site; /* a site that does nothing, for the hooks of those stubs */
	bool pinned; /* a signal handler may return into our code, so it must stay where it is */

	bool is_agentless;             /* see breakpoints/patch/agentless.h */
	struct buffer agentless_sites; /* a copy of the tables, safe from the planner */
};

/* A place that a thread will go on from: its registers, or a signal frame's. The caller finds them,
 * and patching says where each must be moved to. */
struct resumption {
	uint64_t pc, sp;
	bool stays; /* for change_withdraw's own use */
};

typedef VEC(struct resumption) resumption_vec;

struct object *patch_set_add_object(struct patch_set *patch_set, struct image *img, uint64_t start,
                                    uint64_t end, uint64_t bias);
struct object *patch_set_object_at(const struct patch_set *patch_set, uint64_t addr); /* or NULL */

/* Comes before any change to an object's trampolines. */
void object_will_change(struct object *object);

/* Forgets what was demanded of an object, so that the next plan looks at all that is planted. */
void object_clear_demands(struct object *object);

/* Frees the room of a trampoline that nothing leads to any more. */
void patch_set_free_room(struct patch_set *patch_set, const struct trampoline *trampoline);

/* Forgets an object that was unmapped. */
void patch_set_drop_object(struct patch_set *patch_set, struct object *object);

/* Turns an object's dirty demands into replacements. Any thread may call it, while no change is
 * being made. False if one has a trap that nobody allowed: make the demands anew, and call it
 * again. It calls `tick` after each replacement, and leaves the plan unfinished if that returns
 * false. */
bool patch_set_plan(struct patch_set *patch_set, struct object *object,
                    const struct plan_limits *limits, bool (*tick)(void *context), void *context);

bool patch_set_has_changes(const struct patch_set *patch_set);
bool patch_set_will_trap(const struct patch_set *patch_set);

/* Gives up what is left of a plan. */
void patch_set_abandon(struct patch_set *patch_set);

/* Brings resumptions out of our code. Only signal frames can still be there. */
void patch_set_translate(struct patch_set *patch_set, resumption_vec *resumptions);

void patch_set_flush_journal(struct patch_set *patch_set);

/* Writes a pool's state to the journal at once; RECORD_FREE forgets it. */
void patch_set_record_pool(struct patch_set *patch_set, enum record_kind kind, uint64_t addr,
                           uint64_t size);

/* With every thread stopped outside our code, the first takes every probe out, and says where each
 * resumption must be moved to. It hands the old journal to `last`, for the caller to free once the
 * target runs again. The second then unmaps the pools and the agent. Each is false if it failed. */
bool patch_set_remove_all(struct patch_set *patch_set, resumption_vec *resumptions,
                          injection_source *injection, void *context, struct journal *last);
bool patch_set_unmap(struct patch_set *patch_set, struct injection *injection);

/* Where a thread that is about to run the original instruction at pc must really go. */
uint64_t patch_set_redirect(const struct patch_set *patch_set, uint64_t pc, bool after_hooks);

/* Where to go on after our trap at addr; 0 if it is not ours. */
uint64_t patch_set_trap_at(const struct patch_set *patch_set, uint64_t addr);

/* Fills in a forked child's set, except for its memory. The two share whatever is large until one
 * changes it. The planner may be at work on the parent, unless the child is to have its demands
 * too. */
void patch_set_inherit(struct patch_set *child, struct patch_set *parent, bool with_demands);
void patch_set_deinit(struct patch_set *patch_set);
