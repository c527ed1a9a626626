/* A stub is code in the target with which a thread finishes a system call that a stop cut short. It
 * needs no help from sonde, which may detach while a thread is in it. The stubs lie just below the
 * room of tracer/inject.h. A port supplies these functions. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/memory.h"

enum stub {
	STUB_TRANSFER, /* see tracer/restart/partial_call.h */
	STUB_WAIT,     /* see tracer/restart/timeout.h */
	STUB_KINDS
};

/* Returns its address, or 0 if there is no room. It starts with the system call instruction. */
uint64_t stubs_plant(enum stub stub, const struct memory *memory, pid_t tid);

bool stubs_are_left(const struct memory *memory, uint64_t room);
bool stubs_contain(uint64_t room, uint64_t pc);
void stubs_wipe(const struct memory *memory, uint64_t room);
