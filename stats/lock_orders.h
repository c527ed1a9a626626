/* The orders in which threads take pairs of locks. Freestanding.
 *
 * Two locks that are taken in both orders can deadlock, unless the threads always hold some third
 * lock while they do so. Such a lock is called a gate. Each order keeps a list of the gates that
 * were held every time that it was seen. */
#pragma once
#include "stats/lock_accounts.h"

/* Notes that the thread asks for the call's lock while it holds others. */
void lock_orders_note(const struct lock_actor *actor, struct lock_call *call);

/* Call this when the thread releases a lock that it has held since before tracing began. That lock
 * was a gate to every order that only this thread has taken. */
void lock_orders_add_early_gate(const struct lock_actor *actor, uint32_t lock, bool shared);

/* Whether a gate keeps one thread from taking the first order while another takes the second. */
bool lock_orders_exclude(const struct lock_order *first, const struct lock_order *second);
