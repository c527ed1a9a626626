/* Timing in the daemon, for a process that cannot hold the agent. */
#pragma once
#include "engine/state/tracee.h"

bool agentless_begin(struct space *space, struct error *err);

/* After a trap of ours. Gives a signal to deliver, whose number is 0 if there is none. False if the
 * thread has been killed. */
bool agentless_on_trap(struct tracee *tracee, uint64_t seen_ticks, siginfo_t *signal);

/* If that signal is a fault, the hooks there count as fired only once its handler has returned. */
void agentless_on_fault(struct tracee *tracee);
void agentless_on_fault_return(struct tracee *tracee);
