/* The timing analysis: which functions are timed, and what their calls took.
 *
 * There is one row for each (file, address), whatever the process, alias or number of loads. A
 * row's id is its function id in the agent and `id` in the report, and is never reused.
 *
 * One thread, the daemon's event loop, makes these calls, unless a comment says otherwise. Those
 * that change what is probed only take note of it: follow them with engine_arm. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "engine/engine.h"

struct entry_copies;
struct error;
struct image;
struct report;
struct report_frame;
struct stack;
struct stack_copy;
struct timing;
struct tracee;

struct timing_options {
	uint64_t slower_ns;          /* every row's first slow-call threshold, or 0 for none */
	double max_overhead_percent; /* pause probes to stay below it; with 0, only warn */
	bool retries; /* resume paused probes once the average overhead is below the limit again */
	bool inlined; /* probe every inlined copy of the functions too */
	bool native;  /* stacks show the runtimes' own frames */
	bool why;     /* slow calls are explained */
	bool skips_arguments; /* with `why`: only rows that get a threshold of their own save them
	                       */
};

/* Adds the analysis to the engine, or fails if there is no room for it. Remove it from the engine
 * before timing_destroy, which accepts NULL. */
struct timing *timing_create(struct engine *engine, const struct timing_options *options,
                             struct error *err);
void timing_destroy(struct timing *timing);

/* Unwinds the stack of a slow call, or of a call in flight, as the options say. For any thread. */
struct stack timing_unwind(const struct timing *timing, const struct stack_copy *copy,
                           size_t depth_max);

/* ---- What to time ---- */

/* Each of these makes a request, and returns its number, or 0 and an error. A request also applies
 * to what is loaded later. Asking for a row that was removed brings it back. */
uint32_t timing_add_pattern(struct timing *timing, const char *text, struct error *err);

/* The same for a function that sonde has picked by itself, which therefore gets no trap. */
uint32_t timing_add_suggestion(struct timing *timing, const char *text);

/* The functions that a row's function calls directly or through the PLT. Those of a Python
 * function get their rows as it calls them. */
uint32_t timing_add_callees(struct timing *timing, uint32_t id, struct error *err);

/* Checks the requests made since the last check against what the attached processes have loaded.
 * Call it before arming; it plants nothing. If a pattern matches nothing, the error explains the
 * first such pattern, and all those requests are withdrawn. A pattern that is never checked stays
 * pending, and the report names it if it never matched. */
bool timing_check(struct timing *timing, struct error *err);

typedef VEC(uint32_t) timing_ids;

/* Appends the rows that a request has matched so far: ask after timing_check or engine_arm. */
void timing_request_rows(struct timing *timing, uint32_t number, timing_ids *out);

/* Takes a request back. The rows that no other request asks for are removed. */
void timing_withdraw(struct timing *timing, uint32_t number);

enum timing_action {
	TIMING_PAUSE,
	TIMING_RESUME, /* after which the row is never paused for its overhead */
	TIMING_REMOVE, /* it leaves the reports, and keeps its figures for TIMING_RESTORE */
	TIMING_RESTORE,
};

/* Fails if there is no such row. */
bool timing_change(struct timing *timing, uint32_t id, enum timing_action action,
                   struct error *err);

/* Undoes what a viewer has done to a row. It loses its own slow-call threshold, and may be paused
 * for its overhead again. */
void timing_reset_row(struct timing *timing, uint32_t id);

/* How the rows are probed. The strings are borrowed until the next request. */
struct timing_census {
	size_t probed, trapped;        /* rows that have probes, and those with a trap among them */
	size_t pending;                /* patterns that match nothing yet */
	const char *refused, *refusal; /* a function that could not be probed, and why; or NULL */
};

struct timing_census timing_census(struct timing *timing);

/* ---- Figures ---- */

/* The run begins now: call it once the probes are first armed. */
void timing_start(struct timing *timing);

/* The overhead is measured between these two calls, so that it leaves out a launched program's
 * start-up and the detach. timing_start calls the first, and timing_stop the second. */
void timing_overhead_begin(struct timing *timing);
void timing_overhead_end(struct timing *timing);

/* Pass it every block of every engine_each_block. It is cheap for a thread that has not ended. */
void timing_visit_block(struct timing *timing, const struct engine_block *block);

enum timing_adjustment {
	TIMING_UNCHANGED,
	TIMING_PAUSED_SOME,
	TIMING_RETRIED_SOME,
};

/* Call it after each engine_each_block, about ten times a second. It feeds the heat maps and
 * watches the overhead. Unless it returns TIMING_UNCHANGED, call engine_arm. */
enum timing_adjustment timing_tick(struct timing *timing);

/* Says how much of the overhead is another analysis's. No probe is paused to make up for that. */
void timing_add_cost(struct timing *timing, uint64_t cost_ns);

/* Says whether other traces have probes in the engine now, for whose cost none is paused either. */
void timing_set_shared(struct timing *timing, bool is_shared);

uint32_t timing_lane(const struct timing *timing); /* see struct arena_lane */

/* Like engine_calls_in_flight, but only this analysis's calls, and by row id. */
void timing_calls_in_flight(struct timing *timing, engine_call_vec *out);

/* How often the thread with that block has called a row's function. */
uint64_t timing_calls_in_block(const struct timing *timing, struct arena_thread *block,
                               uint32_t id);

/* The run ends now: call it after engine_detach, so that later reports are all the same. */
void timing_stop(struct timing *timing);

struct timing_query {
	uint64_t since;  /* only rows that changed after the report that returned this; 0 for all */
	bool per_thread; /* add the figures of each thread */
	bool brief; /* for a live view: no heat maps or source lines, and the recent overhead */
	timing_ids *gone; /* if not NULL, gets the rows that have left the reports after `since` */
};

/* Call it after an engine_each_block. Adds to the report its functions (with calls in flight, but
 * not their stacks, nor slow calls), losses, warnings, notes, unmatched patterns and overhead;
 * `kind`, `run` and `threads` are the caller's. Figures are totals since the start. A NULL query
 * asks for every row. Returns the `since` of the next query. */
uint64_t timing_report(struct timing *timing, const struct timing_query *query,
                       struct report *report);

/* ---- Slow calls ---- */

struct timing_slow_call {
	uint32_t id;         /* of a row that exists */
	uint32_t entry_bits; /* the low half of the address at which it was entered */
	uint64_t duration_ns;
	uint64_t arguments; /* where its struct saved_arguments is, or NO_SAVED_ARGUMENTS */
	union {
		uint64_t float_result;
		uint64_t entry; /* where a region was entered; its `arguments` are 0 */
	};
	uint64_t started_ticks, ended_ticks;
	const struct entry_copies *copies; /* in the arena, which the target can write; or NULL */
};

/* Runs as an engine callback, while the thread waits at the call's return. */
typedef void timing_slow_handler(void *context, struct tracee *tracee,
                                 const struct timing_slow_call *call);

/* Set it before arming. */
void timing_on_slow_call(struct timing *timing, timing_slow_handler *handler, void *context);

/* Calls that take this long or longer go to the handler; with 0, none does. It takes effect at
 * once, and any thread may call it, the handler too. True if this is the row's first threshold, so
 * that its probes have yet to save arguments: call engine_arm. */
bool timing_set_threshold(struct timing *timing, uint32_t id, uint64_t threshold_ns);

/* The same for a row that has a threshold, which leaves its probes as they are. */
void timing_move_threshold(struct timing *timing, uint32_t id, uint64_t threshold_ns);

/* Has the agent note slow calls in a new struct slow_log, and returns its offset; 0 if the arena
 * has no room. With the option `why` it notes those of every row, and then call this before arming.
 */
uint32_t timing_start_log(struct timing *timing);

/* Marks a row as changed, so that the next report has it: for a caller that adds to its entry
 * there. Any thread may call it. */
void timing_touch(struct timing *timing, uint32_t id);

/* Lets go of the files that no process has any more. For the event loop. */
void timing_close_retired_files(struct timing *timing);

/* False if the row stands only for lines or inlined copies. For any thread. */
bool timing_row_has_function(struct timing *timing, uint32_t id);

/* A row's file, which the caller closes, and its address there; NULL if there is no such row, or
 * no process has that file any more. For any thread. */
struct image *timing_row_image(struct timing *timing, uint32_t id, uint64_t *addr);

/* If a row is a Python function, gives it as a frame whose plain strings last as long as the
 * analysis. For any thread. */
bool timing_row_python_frame(struct timing *timing, uint32_t id, struct report_frame *out);
