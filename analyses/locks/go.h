/* Go's sync.Mutex and sync.RWMutex, on the daemon's side. */
#pragma once
#include "analyses/locks/private.h"

/* The probe for a function of a Go program, by its symbol. The id is 0 if it needs none. */
union lock_probe locks_go_probe(const char *symbol);

/* Finds the goroutines that began to wait before the probes went in, and puts them in the queues.
 * No probe will tell when they stop, so call locks_go_check_waiters at each tick. */
void locks_go_adopt_waiters(struct locks *locks);
void locks_go_check_waiters(struct locks *locks);
void locks_go_free_waiters(struct locks *locks);
