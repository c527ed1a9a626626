/* One errand: a round of deciding what a space's probes should be, and making them so. arm.c takes
 * it through its steps, the worker plans while the target runs, and planting.c changes the target.
 */
#pragma once
#include "breakpoints/patch/change.h"
#include "engine/private.h"
#include "symbols/download.h"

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

enum step {
	STEP_READ_LAYOUT,
	STEP_TAKE_LAYOUT,
	STEP_PLAN,
	STEP_ALLOCATE, /* and have the worker write the trampolines */
	STEP_PLANT,
	STEP_CONCLUDE, /* the threads go on, and the worker gives the analyses their verdicts */
	STEP_FINISH,
};

struct layout_reading {
	pid_t tid;
	struct layout *layout;
};

struct planning {
	struct space *space; /* a reference */
	enum step step;      /* the next, once the work is done */
	struct work work;
	engine_task *task; /* what the work is */
	unsigned errands, number;
	atomic_bool is_cancelled; /* nobody needs the worker's results any more */
	struct learnt before;     /* for a child that is forked while the worker has the space's */
	struct layout_reading reading;
	struct change change;
	bool will_trap, has_failed;
	struct error error;

	pid_t pid;
	struct layout *layout;
	bool everything;             /* ask the analyses about the old objects too */
	bool answers_arm;            /* engine_arm's caller can go by it */
	bool was_unwatched;          /* at its start, no probe would have told of a dlopen */
	atomic_bool is_before_trace; /* no running program is kept waiting by it */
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
	uint32_t instance; /* the id of the analysis that is being asked */
};

/* arm.c. Has the worker run a task, whose context is the planning, before the next step. */
void planning_offload(struct planning *planning, engine_task *task, enum step next);

/* A thread has begun to wait for the errand, so its work goes before that of other spaces. */
void planning_hasten(struct planning *planning);

/* worker.c. Makes work urgent, if it is still in the queue. */
void worker_hasten(struct engine *engine, struct work *work);

/* planting.c. The first two are steps, which leave planning->step as it is to be tried again. */
void planting_allocate(struct planning *planning);
void planting_plant(struct planning *planning);
enum holding planting_hold(struct space *space, enum hold_purpose purpose);
void planting_prepare_threads(struct space *space); /* those that are held get their slots */

/* images.c. The first two are the worker's, and the second's context is a planning. */
void images_tidy(struct engine *engine);
bool images_may_download(void *context, const struct download_wait *wait);
void images_on_late_debug_file(void *engine, struct image *img);

/* choice.c: jobs for the worker, whose context is a planning. */
void choice_plan(struct engine *engine, void *context);
void choice_report(struct engine *engine, void *context);

/* Gives an object's demands its code, if it may be probed. On the worker. */
void choice_open_code(struct engine *engine, struct object *object);

/* Whether every probe is an int3, as the user asked. */
static inline bool planning_is_trap_only(const struct planning *planning)
{
	return planning->space->engine->options.trap_only ||
	       planning->space->patch_set.is_agentless;
}

/* lookouts.c, on the worker */
bool lookouts_need_agent(struct planning *planning);
void lookouts_post(struct choice *choice);

/* tails.c. The first two are the worker's. They ask for the exits of the targets, and then tell
 * the user of those that are left out. */
void tails_plan(struct planning *planning);
void tails_warn(struct planning *planning);
void tails_publish(const struct planning *planning);

/* Has the parent of a forked process follow the tail calls that this one has met. Its later
 * children are then born with those probes, and do not each wait to have them planned. */
void tails_tell_parent(const struct planning *planning);
