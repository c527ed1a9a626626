/* The engine's side of engine/ticks.h. */
#pragma once
#include "engine/state/tracee.h"

void ticks_run(struct engine *engine, uint64_t now_ns);
void ticks_on_quiet(struct tracee *tracee); /* it is stopped, and outside our code */
