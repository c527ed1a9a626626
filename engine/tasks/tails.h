/* Tail calls whose targets are known only once the program makes them. */
#pragma once
#include "engine/state/task.h"

/* On the worker: asks for the exits of the targets, and then tells the user of those left out. */
void tails_plan(struct space_task *task);
void tails_warn(struct space_task *task);

/* Tells the agent what is known of tail calls, once their targets' exits are probed. */
void tails_publish(const struct space_task *task);

/* Has the parent of a forked process follow the tail calls that this one has met. Its later
 * children are then born with those probes, and do not each wait to have them planned. */
void tails_tell_parent(const struct space_task *task);
