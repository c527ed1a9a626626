/* The engine's probes on the ways to ptrace and seccomp: see engine/tasks/tripwire_probes.c.
 * Freestanding. */
#pragma once

struct consumer;
struct hit;
struct saved;
struct slot;

/* A consumer's id, which says how to read the function's arguments. */
enum tripwire {
	TRIPWIRE_NONE,
	TRIPWIRE_PTRACE,
	TRIPWIRE_PRCTL,
	TRIPWIRE_SYSCALL,
	TRIPWIRE_CLONE,
	TRIPWIRE_EXEC,
	TRIPWIRE_LEAK_CHECK,
};

void tripwires_consume(const struct hit *hit, const struct consumer *consumer);

/* The whole of a hook in a child that is not followed, where tripwires alone fire. */
void tripwires_fire_muted(struct slot *slot, struct saved *saved);
