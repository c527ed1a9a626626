/* A seccomp filter for all threads binds one that is inside a probe too, and that may have looked
 * at what is forbidden just before this changed. So the thread that installs the filter is left at
 * the entry of its call until each other one has been seen outside the agent. Threads that are
 * asleep elsewhere are not woken, since the filter would judge their calls anew. */
#pragma once
#include "engine/state/tracee.h"

/* At a call's entry, once the agent has been restrained. True if the thread is left there. */
bool filter_wait_begin(struct tracee *tracee);

/* For each thread, whenever one of the stop loop's deadlines has come. It destroys no record. */
void filter_wait_poll(struct tracee *tracee, uint64_t now_ns);
