/* The stack of a lock call, found inside the target in some tens of nanoseconds.
 *
 * The daemon unwinds each stack once, and notes in a tree where its return addresses were. From
 * then on, the agent reads those few words to tell which stack it is on. */
#pragma once
#include <stdint.h>

struct hit;
struct lock_actor;

/* 0 if the stack is not known. */
uint32_t locks_find_stack(const struct hit *hit, const struct lock_actor *actor, uint64_t acquirer);
