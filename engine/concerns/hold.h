/* The reasons for which a thread is wanted in a quiet stop. A wanted thread is interrupted again
 * each time that it is resumed, until it comes to one. It then stays held until stops/resume.c
 * finds no reason left. */
#pragma once
#include "engine/state/tracee.h"

bool hold_is_wanted(const struct tracee *tracee);
void hold_interrupt(struct tracee *tracee); /* if it is wanted, and is not held already */

void hold_add_reason(struct tracee *tracee, enum hold_reason reason); /* and interrupts it */
void hold_remove_reason(struct tracee *tracee, enum hold_reason reason);

/* Asks for a task of the thread's space, and wants the thread until that is done. */
void hold_await_task(struct tracee *tracee, enum task_goal goals);

/* Says whether the thread is about to run although its process is in a group stop. */
void hold_owe_group_stop(struct tracee *tracee, bool is_owed);
