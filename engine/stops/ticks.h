/* The engine's side of engine/ticks.h. */
#pragma once
#include "engine/state/tracee.h"

void ticks_run(struct engine *engine, uint64_t now_ns);
void ticks_before_sleep(void);
void ticks_after_sleep(bool timed_out);
void ticks_before_leaving_probe(struct tracee *tracee); /* at each quiet stop */
void ticks_on_quiet(struct tracee *tracee);             /* it is stopped, and outside our code */
