/* Gives stacks to the calls in flight. It also finds the calls that began before their probes were
 * planted, which show only on a stack. The daemon's event loop makes these calls. */
#pragma once
#include <stdbool.h>

struct engine;
struct in_flight;
struct report;
struct timing;

/* Adds itself to the engine. Destroy it after the engine. in_flight_destroy accepts NULL. */
struct in_flight *in_flight_create(struct engine *engine, struct timing *timing);
void in_flight_destroy(struct in_flight *flight);

/* Call it after probes were added to processes that were running already. It only takes note: the
 * next tick stops each thread briefly, to see which are inside those functions. */
void in_flight_armed(struct in_flight *flight);
void in_flight_tick(struct in_flight *flight);

/* Call it just before engine_detach. Later reports use the stacks of this moment. */
void in_flight_detaching(struct in_flight *flight);

/* After timing_report: gives stacks to the report's calls in flight, and adds those that began
 * before the attach. It stops the threads concerned briefly. With `brief`, for a live view, it does
 * so only for calls that are a second old, and once in ten seconds for each thread. */
void in_flight_report(struct in_flight *flight, bool brief, struct report *report);

/* A cheaper in_flight_report: it only adds the calls that began before the attach, and stops no
 * other thread. */
void in_flight_report_earlier(struct in_flight *flight, struct report *report);
