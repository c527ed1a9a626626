/* The rows for Python functions: see stats/python_probe.h for how they are timed. A function has no
 * row until it is first called, when the agent asks about it. */
#pragma once
#include "analyses/timing/private.h"

struct loaded;

struct python_timing *python_timing_create(void);
void python_timing_free(struct python_timing *python);

/* Asks for the probe on the object's loop if it is CPython, and that is wanted. Returns the address
 * of the loop then, and otherwise 0. For `choose`. */
uint64_t python_timing_choose(struct timing *timing, struct choice *choice);
void python_timing_placed(struct timing *timing,
                          const struct verdict *verdict); /* needs the lock */

/* Answers ASK_PYTHON_FUNCTION and ASK_STACK_FLOOR. */
uint64_t python_timing_answer(struct timing *timing, struct tracee *tracee, uint16_t question,
                              const uint64_t args[4]);

/* Call it with the lock once a request has been added or withdrawn, or a Python row was paused or
 * resumed. The agent then asks about each function again. */
void python_timing_changed(struct timing *timing);
void python_timing_tick(struct timing *timing); /* takes the lock */

/* A request's pattern if it names Python functions, else NULL. It may match any time later. */
const struct pattern *python_timing_pattern_of(const struct timing_request *request);
bool python_timing_is_loaded(const struct loaded *loaded);

/* If a request names Python functions and there was a CPython, says why it has matched none. */
bool python_timing_explain_miss(struct timing *timing, const struct timing_request *request,
                                struct error *err);

const char *python_timing_note(const struct timing_row *row); /* static, or NULL */

/* Warns of the calls that the traced versions of CPython keep from the probe. Takes the lock. */
void python_timing_warn(struct timing *timing, struct report *report);
