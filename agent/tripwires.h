/* The engine's probes on the ways to ptrace and seccomp: see engine/tasks/tripwire_probes.c.
 * Freestanding. */
#pragma once

struct consumer;
struct hit;
struct saved;
struct slot;

/* A consumer's id, which says how to read the function's arguments. */
enum lookout {
	LOOKOUT_NONE,
	LOOKOUT_PTRACE,
	LOOKOUT_PRCTL,
	LOOKOUT_SYSCALL,
	LOOKOUT_CLONE,
	LOOKOUT_EXEC,
	LOOKOUT_LEAK_CHECK,
};

void lookouts_consume(const struct hit *hit, const struct consumer *consumer);

/* The whole of a hook in a child that is not followed, where lookouts alone fire. */
void lookouts_fire_muted(struct slot *slot, struct saved *saved);
