/* One round of deciding what a space's probes should be. arm.c starts it, the worker does it while
 * the target runs, and arm.c commits the result. */
#pragma once
#include "daemon/engine/private.h"

struct layout_object;

struct placement {
	struct object *object;
	struct want want;
};

struct got_slot {
	uint64_t key; /* a resolver's address, or the hash of a name */
	uint64_t addr;
};

/* A tail call that is not followed, because that would take an int3. */
struct cut_tail {
	uint64_t site, target;
};

struct planning {
	struct space *space;
	pid_t pid;
	struct layout *layout;
	bool everything; /* ask the analyses about the old objects too */
	bool is_fresh, is_threaded, had_probes;
	bool unloaded;              /* an object has gone */
	tail_vec tails;             /* the new ones */
	resolution_vec resolutions; /* likewise */

	/* The worker's results. */
	VEC(struct placement) placements;
	VEC(struct cut_tail) cut_tails;
	bool chose, dropped_tails, has_slots;
	VEC(struct got_slot) slots;
	size_t done, total;
};

struct choice {
	struct planning *planning;
	const struct layout_object *loaded;
	struct object *object;
};

/* choice.c: jobs for the worker, whose context is a planning. */
void choice_plan(struct engine *engine, void *context);
void choice_report(struct engine *engine, void *context);

/* Gives an object's demands its code, if it may be probed. On the worker. */
void choice_open_code(struct engine *engine, struct object *object);

/* Whether every probe is an int3, as the user asked. */
static inline bool planning_is_trap_only(const struct planning *planning)
{
	return planning->space->engine->options.trap_only || planning->space->probes.is_bare;
}

/* tails.c. The first two are the worker's. They ask for the exits of the targets, and then tell
 * the user of those that are left out. */
void tails_plan(struct planning *planning);
void tails_warn(struct planning *planning);
void tails_publish(const struct planning *planning);
