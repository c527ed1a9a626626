/* How a function is probed. */
#pragma once

/* Bits: a function that has both jumps and traps is mixed. */
enum probe_engine {
	PROBE_NONE,
	PROBE_JUMP,
	PROBE_TRAP,
	PROBE_MIXED
};

struct verdict {
	enum probe_engine engine;
	const char *reason; /* static: why there is a trap, no probe, or a gap; else NULL */
};

/* Adds the verdict on one more part of a function to `sum`. The first reason stands. */
static inline void verdict_add(struct verdict *sum, struct verdict part)
{
	sum->engine |= part.engine;
	sum->reason = sum->reason ? sum->reason : part.reason;
}
