/* The end of our dealings with a thread or a process, whether it has ended or is let go. */
#pragma once
#include "engine/state/tracee.h"

/* Destroys the thread's record, and with the last thread's that of its process. */
void lifetime_end_thread(struct tracee *tracee, bool ended);
void lifetime_forget_thread(struct tracee *tracee); /* keeps its process in any case */

/* These detach from a stopped thread, and end its record unless it has been killed meanwhile. The
 * first restores its state, in a quiet stop. The second leaves it as it is, in any stop. */
void lifetime_let_go(struct tracee *tracee);
void lifetime_drop(struct tracee *tracee);

/* The analyses hear no more of the process, as if it had ended. */
void lifetime_mute(struct process *process);

/* The same for the analyses of some of its views, which have left. They keep its calls in flight as
 * they are now. */
void lifetime_leave_views(struct process *process, uint64_t views);
