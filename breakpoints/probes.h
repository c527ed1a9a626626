/* All that is planted in one address space, and the changing of it. */
#pragma once
#include <stdbool.h>

#include "breakpoints/demand.h"
#include "breakpoints/journal.h"
#include "breakpoints/pools.h"
#include "breakpoints/residence.h"
#include "tracer/memory.h"

struct error;
struct image;
struct injection;

/* A unit's next trampoline, or NULL for none. */
struct replacement {
	uint64_t unit;
	struct trampoline *trampoline;
};

/* A loaded object. */
struct object {
	struct image *image; /* a reference */
	uint64_t start, end, bias;
	struct map trampolines; /* a unit's address -> a reference to what is planted there */
	struct claims *claims;
	address_vec semaphores; /* raised, by link-time address */

	/* The planner's, which may work on them while the target runs. */
	bool is_chosen; /* its demands are up to date */
	struct demands demands;
	struct claims *next_claims;
	address_vec next_semaphores; /* sorted and distinct */
	VEC(struct replacement) replacements;
};

struct probes {
	struct memory memory;
	struct residence residence;
	struct journal journal;
	pool_vec pools;
	VEC(struct object *) objects;
	struct map steps; /* a pc in a trampoline -> the address of its step stub */
	uint32_t idle_site;
	bool pinned; /* a signal handler may return into our code, so it must stay where it is */

	bool is_bare;             /* see breakpoints/bare.h */
	struct buffer bare_sites; /* a copy of the tables, which the planner does not disturb */
};

/* Places that threads will go on from, which patching must keep right. The caller finds them. */
struct resumption {
	uint64_t pc, sp;
	bool stays; /* for probes_withdraw's own use */
};

typedef VEC(struct resumption) resumption_vec;

struct object *probes_add_object(struct probes *probes, struct image *img, uint64_t start,
                                 uint64_t end, uint64_t bias);
struct object *probes_object_at(const struct probes *probes, uint64_t addr); /* or NULL */

/* Forgets the patches of a trampoline that nothing leads to any more, and frees its room. */
void probes_retire(struct probes *probes, const struct trampoline *trampoline);

/* Forgets an object that was unmapped. */
void probes_drop_object(struct probes *probes, struct object *object);

/* Turns an object's dirty demands into replacements. Any thread may, while nothing is committed.
 * False if one has an int3 that nobody allowed: make the demands anew, and call it again. */
bool probes_plan(struct probes *probes, struct object *object, const struct plan_limits *limits,
                 void (*tick)(void *context), void *context);

bool probes_have_changes(const struct probes *probes);
bool probes_will_trap(const struct probes *probes);

/* The three steps of a change, with every thread stopped outside our code. Between them, the
 * target works whatever becomes of sonde, provided that the caller moves the threads as told.
 *
 * The first writes the new trampolines. It calls `injection` only if it needs more memory. */
bool probes_prepare(struct probes *probes, struct injection *(*injection)(void *, struct error *),
                    void *context, struct error *err);

/* Takes out what is being replaced, and says where each resumption must be moved to. */
void probes_withdraw(struct probes *probes, resumption_vec *resumptions);

/* Plants the new. */
void probes_plant(struct probes *probes);

/* Gives up a change that could not be prepared. */
void probes_abandon(struct probes *probes);

/* Takes everything out, and says where each resumption must be moved to. */
void probes_remove_all(struct probes *probes, resumption_vec *resumptions);
void probes_unmap(struct probes *probes, struct injection *injection);

/* Where a thread that is about to run the original instruction at pc must really go. */
uint64_t probes_redirect(const struct probes *probes, uint64_t pc, bool after_hooks);

/* Where to go on after our int3 at addr; 0 if it is not ours. */
uint64_t probes_trap_at(const struct probes *probes, uint64_t addr);

/* For a forked child: all but the memory, and with nothing demanded. */
void probes_copy(struct probes *copy, const struct probes *probes);
void probes_deinit(struct probes *probes);
