/* Quiet stops: those of a thread that is new, was interrupted, or is in a group stop. Only there is
 * a thread held or let go, and only once it is outside our code. */
#pragma once
#include "engine/state/tracee.h"

void quiet_stop_handle(struct tracee *tracee, bool group_stopped);
