/* Pieces of code from which a thread finishes a system call that a stop cut short. They need no
 * help from sonde, so the thread may be let go while it is in one. They lie below the room of
 * tracer/inject.h, until they are wiped. */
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
