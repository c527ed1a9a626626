/* Keeping real-time signals in order.
 *
 * A real-time signal that is queued again goes behind those that came after it. So `owed` lists, in
 * their true order, the signals that each thread has taken and not yet been given, and a delivery
 * gives the first of them. A signal from the process's queue may come back to another thread, which
 * is then given it instead. */
#pragma once
#include "engine/state/tracee.h"

/* Returns the thread that first took the signal, or 0 if its order needs no keeping. */
pid_t signal_order_on_arrival(const struct tracee *tracee, const siginfo_t *info);

/* One of these follows, unless that was 0. The second replaces info with the signal that is due. */
void signal_order_on_requeue(const struct tracee *tracee, pid_t taker, const siginfo_t *info);
void signal_order_take_first(struct tracee *tracee, pid_t taker, siginfo_t *info);

/* Whether only we know which signal the thread must get next. */
bool signal_order_is_owed(const struct tracee *tracee);
