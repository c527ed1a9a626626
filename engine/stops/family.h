/* The stops at births, execs and exits. An orphan is a new thread whose first stop has come before
 * its parent's stop for the birth, so that nothing is known of it yet. */
#pragma once
#include "engine/state/tracee.h"

void family_on_birth(struct tracee *parent, enum stop_kind kind);
void family_on_exec(struct engine *engine, pid_t pid);
void family_on_exit(struct tracee *tracee);
void family_on_end(struct tracee *tracee, int status); /* destroys its record */
void family_on_orphan(struct engine *engine, struct stop stop);

/* Restores and lets go the orphans whose parent has gone, or all of them. */
void family_free_orphans(struct engine *engine, bool all);
