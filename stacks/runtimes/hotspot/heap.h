/* The objects in a HotSpot heap, and the threads that wait for them.
 *
 * A collection may move an object at any moment, unless some thread is held inside the virtual
 * machine's own code. So use an object's address at once, and expect it to be wrong now and then.
 */
#pragma once
#include "base/map.h"
#include "base/vec.h"
#include "stacks/runtimes/hotspot/vm.h"

/* Set `vm`, and zero the rest. */
struct hotspot_heap {
	const struct hotspot_vm *vm;

	/* Only heap.c reads these. A pointer that is packed into four bytes is shifted and added to
	 * a base. */
	struct hotspot_packing {
		uint64_t base;
		unsigned shift, size;
	} references, classes;
	struct map fields;  /* by class */
	struct map threads; /* by id, as they were when last listed */
	size_t last_owner;  /* an index of the list of threads */
};

void hotspot_heap_free(struct hotspot_heap *heap);

size_t hotspot_reference_size(struct hotspot_heap *heap);

/* The address of a 32-bit number that goes up at each collection. */
uint64_t hotspot_collection_counter(const struct hotspot_heap *heap);

/* ---- Objects. The caller frees a name, which is NULL if it cannot be told. ---- */

/* "java.lang.Object", or "Ledger.class" for the object that stands for a class. */
char *hotspot_object_class(struct hotspot_heap *heap, uint64_t object);

/* A static field that leads to the object, such as "Bank.accounts" or "Bank.queue.lock". It looks
 * in the classes with these constant pools, and in those that the first pool has used. */
char *hotspot_object_variable(struct hotspot_heap *heap, uint64_t object, const address_vec *pools);

/* ---- Threads, by their ids in the process's own namespace ---- */

/* What a thread waits for. Its object is reached through `handle`, which stays where it is. */
struct hotspot_wait {
	uint64_t monitor; /* 0 if the thread is parked, as java.util.concurrent does it */
	uint64_t object;
	uint64_t handle;         /* holds the address of the monitor's object, or of the Thread */
	uint32_t blocker_offset; /* where a Thread says what it is parked for */
};

/* False if that is no Java thread. */
bool hotspot_thread_wait(struct hotspot_heap *heap, pid_t tid, struct hotspot_wait *out);

/* The thread that has the lock to itself, or 0. */
pid_t hotspot_wait_owner(struct hotspot_heap *heap, const struct hotspot_wait *wait);
