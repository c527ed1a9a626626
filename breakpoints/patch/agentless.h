/* Probes in a process where nothing can be mapped. Every one is a trap, and its trampoline stays in
 * the daemon, which walks through it on behalf of the thread. An instruction that only the
 * processor can run is copied to the padding after the object's code, and run there while we wait.
 * The port supplies these functions. */
#pragma once
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct cpu;
struct image;
struct memory;
struct patch_set;

/* These traps are in no journal. So that a later sonde can find them, this mark is written at the
 * end of the padding of each object that has some. */
#define AGENTLESS_MARK "sonde"
enum {
	AGENTLESS_MARK_SIZE = sizeof(AGENTLESS_MARK) - 1
};

/* The link-time address for the mark; 0 if there is no room. */
uint64_t agentless_mark_at(const struct image *img);

/* Takes the traps out of a marked object, by comparing it with its file. */
void agentless_restore(struct image *img, uint64_t bias, const struct memory *memory);

struct agentless_walk {
	pid_t tid;
	struct cpu *cpu;  /* at the address of our trap */
	bool after_hooks; /* the hooks at the pc have fired already; the walk updates it */
	void (*fire)(void *context, uint32_t site, const struct cpu *cpu);
	void *context;

	/* Results. */
	siginfo_t signal; /* one that is to be delivered, unless its number is 0 */
	bool group_stopped;
};

/* Takes the thread through the trampoline. It leaves cpu at an address of the target's own, and the
 * thread in a signal stop. False if the thread is ending instead. */
bool agentless_walk(const struct patch_set *patch_set, struct agentless_walk *walk);
