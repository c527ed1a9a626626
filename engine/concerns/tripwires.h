/* Seeing a thread's calls of ptrace and seccomp, without stopping it at all its other calls.
 *
 * A tripwire is a probe on a function that leads to such a call. It asks for the thread's next few
 * system calls to stop, and those of a crash handler stop too. tasks/tripwire_probes.c places them;
 * confinement.c, step_aside.c and unfollowed.c act on the calls. */
#pragma once
#include "engine/state/tracee.h"

/* A tripwire has fired. False if the thread must first stop, and then be asked again. */
bool tripwires_on_question(struct tracee *tracee, uint64_t calls);
void tripwires_on_birth(struct tracee *child, struct tracee *parent);
void tripwires_on_signal(struct tracee *tracee, int signal);
void tripwires_after_call(struct tracee *tracee);

/* Whether a tripwire will fire before the child that this thread has just vforked execs. */
bool tripwires_will_see_exec(struct tracee *parent);
