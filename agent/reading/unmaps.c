/* The hooks around the system calls that may take memory away. */
#include <asm/unistd.h>
#include <linux/futex.h>
#include <linux/mman.h>

#include "agent/reading/private.h"
#include "agent/tripwires.h"

enum {
	INSTALL_GUARD = 102, /* madvise's, from Linux 6.13 on */
	SPINS_BEFORE_SLEEP = 500,
	SLEEP_NS = 50000,
	PATIENCE_NS = 250000000, /* a reader may be stuck in a page fault that waits for us */
};

static struct marks zones_of(uint64_t addr, uint64_t size)
{
	uint64_t first = addr / CHUNK_BYTES;
	uint64_t count = size / CHUNK_BYTES < UNMAP_ZONES
	                         ? (addr % CHUNK_BYTES + size + CHUNK_BYTES - 1) / CHUNK_BYTES
	                         : UNMAP_ZONES;

	return (struct marks){unmaps_tag(), first % UNMAP_ZONES,
	                      MIN_OF(count, (uint64_t)UNMAP_ZONES)};
}

/* The zones in which the call may leave a page unreadable. */
static struct marks judge(const struct registers *regs)
{
	uint32_t number = (uint32_t)registers_syscall_number(regs);
	uint64_t addr = registers_syscall_argument(regs, 0),
	         size = registers_syscall_argument(regs, 1);
	uint32_t third = (uint32_t)registers_syscall_argument(regs, 2);
	uint32_t flags = (uint32_t)registers_syscall_argument(regs, 3);
	const struct marks none = {0}, these = zones_of(addr, size), all = zones_of(0, UINT64_MAX);

	switch (number) {
	case __NR_munmap:
	case __NR_pkey_mprotect:
		return these;
	case __NR_mmap:
		return flags & MAP_FIXED ? these : none;
	case __NR_mprotect:
		return third & PROT_READ                         ? none
		       : third & (PROT_GROWSDOWN | PROT_GROWSUP) ? all
		                                                 : these;
	case __NR_mremap:
		return flags & MREMAP_FIXED ? all : these;
	case __NR_madvise:
		return third == INSTALL_GUARD ? these : none;
	default:
		return call_may_unmap(number) ? all : none;
	}
}

static void add_marks(const struct marks *marks, int step)
{
	for (uint32_t i = 0; i < marks->count; i++)
		add_to(&agent_config.unmaps->zones[(marks->first + i) % UNMAP_ZONES], marks->tag,
		       step, ONE_CHANGE);
}

static void await_readers(uint64_t *group, uint64_t tag)
{
	const uint64_t nap[2] = {0, SLEEP_NS};
	uint64_t began_ticks = 0;
	uint32_t unwoken = 0;

	for (unsigned spins = 0; count_in(__atomic_load_n(group, __ATOMIC_SEQ_CST), tag); spins++) {
		if (spins < SPINS_BEFORE_SLEEP)
			continue;
		began_ticks = began_ticks ?: read_clock();
		if (ticks_to_ns(read_clock() - began_ticks) > PATIENCE_NS)
			__atomic_store_n(group, 0, __ATOMIC_SEQ_CST);
		else if (!(__atomic_load_n(&agent_config.forbidden_calls, __ATOMIC_RELAXED) &
		           FORBIDS_FUTEX))
			machine_syscall(__NR_futex, (uintptr_t)&unwoken, FUTEX_WAIT_PRIVATE, 0,
			                (uintptr_t)nap);
	}
}

void unmaps_consume(const struct registers *regs, enum tripwire tripwire)
{
	struct page_memory *memory = agent_thread_memory(MEMORY_FOR_PAGES);
	struct marks *own = &memory->marks;

	/* An earlier call's are still there if its thread never came to the hook after it. */
	if (own->count && own->tag == unmaps_tag())
		add_marks(own, -1);
	own->count = 0;
	if (tripwire == TRIPWIRE_AFTER_UNMAP)
		return;
	struct marks marks = judge(regs);

	if (!marks.count)
		return;
	add_marks(&marks, tripwire == TRIPWIRE_BEFORE_UNMAP);
	if (tripwire == TRIPWIRE_BEFORE_UNMAP)
		*own = marks;
	for (unsigned i = 0; i < READER_GROUPS; i++)
		await_readers(&agent_config.unmaps->readers[i].count, marks.tag);
}
