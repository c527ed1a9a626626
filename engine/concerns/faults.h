/* Faults in moved instructions: a handler sees the original address, and may return to it.
 *
 * It may also keep that address anywhere, and have the program jump to it later with no stop. So
 * once a handler could leave in any other way than by going back, the thread waits until no jump
 * covers the address. */
#pragma once
#include "engine/state/tracee.h"

/* At the fault's stop: shows the thread at the original address, and remembers the fault. */
void faults_translate(struct tracee *tracee, siginfo_t *info);
void faults_remember(struct tracee *tracee, struct fault fault);
void faults_inherit(struct tracee *child, const struct tracee *parent);
void faults_on_handler(struct tracee *tracee); /* at its first instruction */

/* After rt_sigreturn: sends the thread to the moved copy of the instruction that it returns to.
 * True if that instruction's hooks have fired already. */
bool faults_on_return(struct tracee *tracee);

/* After any system call, and after faults_on_return. */
void faults_after_call(struct tracee *tracee);

/* Before any other system call. A handler that left by longjmp or by an exception never returns. */
void faults_forget_abandoned(struct tracee *tracee);

bool faults_is_on_own_stack(struct tracee *tracee, uint64_t addr); /* and not a coroutine's */
