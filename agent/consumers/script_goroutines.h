/* In Go, a script's self-> variables belong to the goroutine, whichever thread it runs on. The
 * agent and the daemon both find them with this. Freestanding. */
#pragma once
#include "agent/arena.h"
#include "vm/state.h"

enum {
	SCRIPT_GOROUTINE_SLOTS = 1 << 17, /* offsets of struct script_goroutine, or 0 */
	SCRIPT_GOROUTINE_TRIES = 64,
};

/* Go gives the record of a goroutine that has ended to a new one, and these go with it. */
struct script_goroutine {
	uint64_t record;
	int32_t pid;
	struct vm_thread vm;
};

struct goroutine_identity {
	uint64_t record, id;
};

/* `table` is the offset of the slots, and `thread` is the one that runs the goroutine now. NULL if
 * there is no room. */
static inline struct vm_thread *script_goroutine_of(const struct arena *arena, uint32_t table,
                                                    uint32_t self_size,
                                                    const struct vm_thread *thread,
                                                    struct goroutine_identity who)
{
	uint64_t size = sizeof(struct script_goroutine) + self_size;
	int32_t pid = thread->facts.pid;
	uint64_t serial = UINT64_C(1) << 63 | (uint64_t)pid << 40 | who.id;
	uint64_t hash = (who.record + (uint32_t)pid) * UINT64_C(0x9e3779b97f4a7c15) >> 32;

	for (unsigned i = 0; i < SCRIPT_GOROUTINE_TRIES; i++) {
		uint64_t index = (hash + i) % SCRIPT_GOROUTINE_SLOTS;
		uint32_t *slot = (uint32_t *)arena_at(arena, table + index / 2 * 8) + index % 2;
		uint32_t offset = 0;

		/* A goroutine runs on one thread at a time, so no other adds the same one. */
		if (!VM_READ(*slot)) {
			uint32_t made = arena_allocate(arena, size);

			if (!made)
				return NULL;
			*(struct script_goroutine *)arena_at(arena, made) =
			        (struct script_goroutine){.record = who.record, .pid = pid};
			__atomic_compare_exchange_n(slot, &offset, made, false, __ATOMIC_ACQ_REL,
			                            __ATOMIC_ACQUIRE);
		}
		offset = VM_READ(*slot);
		struct script_goroutine *own = arena_at(arena, offset);

		if (offset + size > arena->mask || own->record != who.record || own->pid != pid)
			continue;
		if (own->vm.facts.serial != serial)
			__builtin_memset(own->vm.self, 0, self_size);
		own->vm.facts = thread->facts;
		own->vm.facts.serial = serial;
		return &own->vm;
	}
	return NULL;
}
