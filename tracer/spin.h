/* Polling for something that is microseconds away, which is quicker than being woken for it.
 *
 * On a busy machine each yield gives a whole time slice away, so a thread that has seen that happen
 * is told to sleep instead, for longer each time. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* How long it is worth polling for a stop that is expected. */
#define SPIN_NS UINT64_C(50000)

/* Yields the processor once. False if the caller must sleep instead. */
bool spin_once(uint64_t now_ns);
