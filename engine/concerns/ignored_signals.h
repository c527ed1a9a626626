/* Signals that a process ignores, and is sent only because it is traced. They must not cut its
 * system calls short. So while one is about, its threads stop at system calls, where
 * interrupted_calls.c restarts them. */
#pragma once
#include "engine/state/tracee.h"

void ignored_signals_before_resume(struct tracee *tracee);
void ignored_signals_on_delivery(struct tracee *tracee, const siginfo_t *info);
void ignored_signals_on_restart(struct tracee *tracee); /* of a call that a stop cut short */
void ignored_signals_on_syscall_stop(struct tracee *tracee);
void ignored_signals_on_fork(struct tracee *parent);
