/* A viewer's stack samples: which functions are busy, and who calls one. Sampling runs only while
 * someone keeps asking. The daemon's event loop makes these calls. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct engine;
struct error;
struct image;
struct report;
struct sample;
struct watch_stacks;

/* With a NULL engine, it counts only what watch_stacks_add is given. */
struct watch_stacks *watch_stacks_create(struct engine *engine);
void watch_stacks_destroy(struct watch_stacks *stacks); /* after the engine; accepts NULL */

/* Samples for the next few seconds, afresh if it had stopped; less often if threads are many. */
bool watch_stacks_want(struct watch_stacks *stacks, uint64_t threads, struct error *err);
void watch_stacks_tick(struct watch_stacks *stacks);
void watch_stacks_stop(struct watch_stacks *stacks);
bool watch_stacks_are_enough(const struct watch_stacks *stacks);  /* to rank by */
uint64_t watch_stacks_cost_ns(const struct watch_stacks *stacks); /* to the target, so far */

/* Fit to be a sampler's handler, with the stacks as its context. */
void watch_stacks_add(void *context, const struct sample *sample);

/* A function that was on a stack. What it points to lasts until sampling starts afresh. */
struct sampled {
	struct image *image;
	uint64_t addr;
	const char *name;
	double percent; /* of the samples of the threads that moved; if none did, of all */
	double score;   /* for ranking: time on a processor counts for more than waiting */
	bool is_named;
	bool is_constant; /* its threads were always in its callees, so it may never return */
	bool is_blocking; /* a thread that did not move waits in it, or in its callee */
};

struct ranking {
	VEC(struct sampled) functions; /* the highest score first */
	bool idle;                     /* no thread moved */
};

struct ranking watch_stacks_rank(struct watch_stacks *stacks);

/* Leaves only the few that are worth tracing when the user names none. */
void ranking_keep_busiest(struct ranking *ranking);

/* Adds to the report's profile the chains of callers that the function was seen under, as samples,
 * and its own lines. */
void watch_stacks_callers(struct watch_stacks *stacks, const struct image *image, uint64_t addr,
                          struct report *report);

/* Adds the text around those lines, if only the target can see their files. */
void watch_stacks_read_sources(struct watch_stacks *stacks, struct report *report);
