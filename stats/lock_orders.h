/* The orders in which threads take pairs of locks. Freestanding.
 *
 * Two locks that are taken in both orders can deadlock, unless some third lock, a gate, is held
 * every time in both. So each order keeps the gates that all its occurrences have had. */
#pragma once
#include "stats/lock_accounts.h"

/* Notes that the thread asks for the call's lock while it holds others. */
void lock_orders_note(const struct lock_actor *actor, struct lock_call *call);

/* The thread releases a lock that it has held since before the tracing began. That lock was a gate
 * to every order that this thread alone has taken. */
void lock_orders_add_early_gate(const struct lock_actor *actor, uint32_t lock, bool shared);

/* Whether a gate keeps one thread from taking the first order while another takes the second. */
bool lock_orders_exclude(const struct lock_order *first, const struct lock_order *second);
