/* The calls in flight, as read from the agent's frames. */
#pragma once
#include "engine/state/tracee.h"

void calls_in_flight_list(struct process *process, engine_call_vec *out);

/* These keep a process's calls in its last_calls: as it is let go, and as it ends. */
void calls_in_flight_keep(struct process *process);
void calls_in_flight_on_end(struct process *process, int status);

/* Closes the frames of functions whose probes have gone. Once such a probe came back, its old frame
 * could otherwise be paired with the return of a later call. */
void calls_in_flight_forget_unprobed(struct space *space);
