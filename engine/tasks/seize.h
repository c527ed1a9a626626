/* Becoming the tracer of a running process's threads. */
#pragma once
#include "engine/state/tracee.h"

/* Seizes those that are new to us, until no more appear. */
bool seize_threads(struct process *process, struct error *err);
