/* Finds out where the time of slow calls went: docs/why.md has the method.
 *
 * The agent notes each slow call in a log. A thread of our own looks, about once a millisecond, at
 * the threads that are in a timed call, and keeps a short history of each. When a call turns up in
 * the log, its part of that history is added up.
 *
 * The daemon's event loop makes these calls. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct engine;
struct error;
struct report;
struct why;

struct why_options {
	uint64_t threshold_ns;   /* for every function; or 0, and then each may have its own */
	uint32_t first_function; /* the agent's number for a function, less its id in the report */
	bool native;             /* stacks show the runtimes' own frames */
};

/* Adds itself to the engine, and costs nothing until it is started. Stop it before the engine is
 * destroyed, and destroy it afterwards. why_destroy accepts NULL. */
struct why *why_create(struct engine *engine, const struct why_options *options);
void why_destroy(struct why *why);

/* Gives it a zeroed struct slow_log in the arena, to which the agent must then be pointed. */
bool why_start(struct why *why, uint32_t log, struct error *err);
bool why_is_started(const struct why *why);

/* Once it is started, and if it has no general threshold. With 0, the function's calls are no
 * longer explained. At most SLOW_LOG_CHOSEN functions have one at a time. */
void why_set_threshold(struct why *why, uint32_t id, uint64_t threshold_ns);

/* Call it about ten times a second. */
void why_tick(struct why *why);

/* The slowest calls from now on stay explained, however slow the earlier ones were. */
void why_begin_interval(struct why *why);

/* Call the first just before the probes are taken out, and the second once no call can end any
 * more. Both are harmless if it was never started. */
void why_stop(struct why *why);
void why_finish(struct why *why);

/* Explains the report's functions, and the slowest calls that they have. It stops no thread. */
void why_report(struct why *why, struct report *report);
