/* Which trace has which process. Each view of the engine has a bit, and a process and an analysis
 * each have the bits of the views that they belong to. */
#pragma once
#include "engine/engine.h"

struct process;

/* What a view keeps of the processes that it no longer reports on. */
struct past {
	engine_process_vec processes;
	engine_call_vec calls;
};

struct view {
	struct engine *whole; /* the engine that it is a view of; for that one, itself */
	uint64_t bit;         /* for the whole engine, all of them */
	struct past past;
};

struct views {
	VEC(struct engine *) all;
	uint64_t open;      /* those that have not left */
	uint64_t following; /* those of them that follow children */
	uint64_t busy;      /* those that have had a process, and have yet to get ENGINE_IDLE */
};

/* Whether an analysis is to hear of a process. */
bool views_show(const struct process *process, const struct analysis *analysis);

/* Whether an analysis of any of these views plants probes. */
bool views_want_probes(const struct engine *engine, uint64_t views);

/* Whether every view that had the process has left, so that it is to be let go. */
bool views_have_left(const struct process *process);

/* Whether the process is a child that its views want only while it runs its parent's program. */
bool views_want_only_as_worker(const struct process *process);

/* Adds the process and these calls to the past of those of its views. */
void views_remember(const struct process *process, uint64_t views, const engine_call_vec *calls);

/* Posts ENGINE_IDLE for the views that have just lost their last process. */
void views_post_idle(struct engine *engine);
