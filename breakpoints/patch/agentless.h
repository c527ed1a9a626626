/* Probes in a process where nothing can be mapped. Every one is an int3, and its trampoline stays
 * in the daemon, which walks through it in the thread's stead. An instruction that only the
 * processor can run is copied to the padding after the object's code, and run there while we wait.
 */
#pragma once
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct cpu;
struct image;
struct memory;
struct patch_set;

/* It ends the padding of an object that has such traps, as they are in no journal. */
#define AGENTLESS_MARK "sonde"
enum {
	AGENTLESS_MARK_SIZE = sizeof(AGENTLESS_MARK) - 1
};

uint64_t
agentless_mark_at(const struct image *img); /* a link-time address; 0 if there is no room */

/* Takes the traps out of a marked object, by comparing it with its file. */
void agentless_restore(struct image *img, uint64_t bias, const struct memory *memory);

struct agentless_walk {
	pid_t tid;
	struct cpu *cpu;  /* at the address of our int3 */
	bool after_hooks; /* they have fired there already; afterwards, the same for the new pc */
	void (*fire)(void *context, uint32_t site, const struct cpu *cpu);
	void *context;

	/* Results. */
	siginfo_t signal; /* one that is to be delivered, unless its number is 0 */
	bool group_stopped;
};

/* Leaves cpu at an address of the thread's own, and the thread in a signal stop. False if the
 * thread is ending instead. */
bool agentless_walk(const struct patch_set *patch_set, struct agentless_walk *walk);
