/* Keeps the slowest calls of each timed function, with their stacks,
 * arguments and results. The daemon's event loop makes these calls. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct engine;
struct report;
struct slow_calls;
struct timing;
struct why;

/* Becomes timing's handler of slow calls, so create it before arming. With no threshold it costs
 * nothing. Destroy it after the engine. slow_calls_destroy accepts NULL. */
struct slow_calls *slow_calls_create(struct engine *engine, struct timing *timing, struct why *why);
void slow_calls_destroy(struct slow_calls *slow);

/* Use this in place of timing_set_threshold, with the same result. Once a row has all the calls
 * that are kept, a call must also beat the fastest of them to make the target stop. */
bool slow_calls_set_threshold(struct slow_calls *slow, uint32_t id, uint64_t threshold_ns);

/* Unwinds the stacks that were copied, which frees them. Call it about ten times a second. */
void slow_calls_tick(struct slow_calls *slow);

/* After timing_report: adds their slowest calls to the report's functions, and why they were slow.
 */
void slow_calls_report(struct slow_calls *slow, struct report *report);

/* Like slow_calls_report, but it also adds the slowest calls of the interval that ends now, and
 * begins another. Intervals are numbered from 1. To ask for one again makes it longer. */
void slow_calls_report_interval(struct slow_calls *slow, uint64_t number, struct report *report);
