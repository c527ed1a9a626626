/* Stopping every thread of a process that nobody traces, and letting them go, with no engine. The
 * calling thread must have SIGCHLD blocked. */
#pragma once
#include "base/error.h"
#include "base/vec.h"
#include "tracer/cpu.h"
#include "tracer/memory.h"

struct halted_thread {
	pid_t tid;
	struct cpu cpu;
};

struct halt {
	pid_t pid;
	const struct memory *memory;
	bool avoids_restart_call; /* see struct restart */
	VEC(struct halted_thread) threads;
};

/* Brings each thread to a quiet stop. While one cannot stop, the others are let go and it tries
 * again, for as long as that takes. Call halt_release after a failure too. */
bool halt_all(struct halt *halt, struct error *err);
void halt_release(struct halt *halt);
