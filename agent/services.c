/* What agent/consumer.h offers. */
#include <asm/errno.h>
#include <asm/unistd.h>
#include <linux/futex.h>
#include <linux/time.h>

#include "agent/private.h"
#include "base/abi.h"

enum {
	SPARE_SIZE = 4096
};

uint64_t agent_kernel_clock_ns(int clock)
{
	uint64_t now[2] = {0};

	if (!(agent_config.forbidden_calls & FORBIDS_CLOCK))
		machine_syscall(__NR_clock_gettime, (uint64_t)clock, (uintptr_t)now, 0, 0);
	return now[0] * 1000000000 + now[1];
}

uint64_t agent_ticks(void)
{
	return agent_config.use_counter
	               ? machine_ticks()
	               : agent_kernel_clock_ns(CLOCK_MONOTONIC) - agent_config.clock_lead_ns;
}

uint32_t agent_allocate(struct arena_thread *thread, uint32_t size)
{
	uint32_t offset = thread->spare;

	if (size > SPARE_SIZE / 2)
		return arena_allocate(&agent_config.arena, size);
	size = ALIGN_UP(size, ARENA_ALIGNMENT);
	if (!offset || offset > thread->spare_end || thread->spare_end - offset < size) {
		offset = arena_allocate(&agent_config.arena, SPARE_SIZE);
		if (!offset)
			return 0;
		thread->spare_end = offset + SPARE_SIZE;
	}
	thread->spare = offset + size;
	return offset;
}

/* rt_sigprocmask reads its set before it rejects a bad `how`, so EINVAL means that the address can
 * be read. If a seccomp filter forbids that call, the word is simply loaded, and the daemon takes
 * back the fault if there is one. */
bool agent_can_read(uint64_t addr)
{
	if (agent_config.forbidden_calls & FORBIDS_SIGPROCMASK)
		return addr >= MIN_PAGE_BYTES && agent_load(ALIGN_DOWN(addr, 8)).succeeded;
	return addr >= MIN_PAGE_BYTES && machine_syscall(__NR_rt_sigprocmask, UINT32_MAX,
	                                                 ALIGN_DOWN(addr, 8), 0, 8) == -EINVAL;
}

/* Another thread may take the page away after it was found readable. */
static bool copy_in_page(char *out, uint64_t addr, size_t size)
{
	for (size_t skip = addr % 8, done = 0; done < size; done += 8 - skip, skip = 0) {
		struct loaded loaded = agent_load(addr + done - skip);

		if (!loaded.succeeded)
			return false;
		__builtin_memcpy(out + done, (char *)&loaded.word + skip,
		                 MIN_OF(8 - skip, size - done));
	}
	return true;
}

size_t agent_copy(uint64_t sp, void *out, uint64_t addr, size_t size)
{
	uint64_t stack_page = (sp - 1) / MIN_PAGE_BYTES;
	size_t done = 0;

	while (done < size) {
		uint64_t at = addr + done;
		size_t piece = MIN_OF(size - done, MIN_PAGE_BYTES - at % MIN_PAGE_BYTES);

		if ((at / MIN_PAGE_BYTES != stack_page && !agent_can_read(at)) ||
		    !copy_in_page((char *)out + done, at, piece))
			break;
		done += piece;
	}
	return done;
}

size_t agent_read(const struct hit *hit, void *out, uint64_t addr, size_t size)
{
	return agent_copy(registers_sp(hit->regs), out, addr, size);
}

uint64_t agent_ask(const struct hit *hit, uint16_t question, const uint64_t args[4])
{
	return agent_ask_instance(hit, hit->instance->id, question, args);
}

/* This is looked at before each call, since another thread may install a filter for them all. */
static bool may_call_futex(void)
{
	return !(__atomic_load_n(&agent_config.forbidden_calls, __ATOMIC_RELAXED) & FORBIDS_FUTEX);
}

uint64_t agent_ask_instance(const struct hit *hit, uint32_t instance, uint16_t question,
                            const uint64_t args[4])
{
	struct arena_header *header = agent_config.arena.header;
	struct arena_ask *ask = &hit->thread->ask;
	uint64_t began_ticks = read_clock();

	ask->state = ASK_NONE;
	while (!(__atomic_load_n(&header->owner, __ATOMIC_RELAXED) & FUTEX_OWNER_DIED)) {
		uint32_t state = __atomic_load_n(&ask->state, __ATOMIC_ACQUIRE);

		if (state == ASK_ANSWERED) {
			ask->state = ASK_NONE;
			hit->thread->asked_ticks += read_clock() - began_ticks;
			return ask->answer;
		}
		if (state != ASK_POSED) {
			ask->instance = instance;
			ask->question = question;
			for (unsigned i = 0; i < ARRAY_SIZE(ask->args); i++)
				ask->args[i] = args[i];
			ask->registers = (uintptr_t)hit->regs;
			__atomic_store_n(&ask->state, ASK_POSED, __ATOMIC_RELEASE);
		}
		__atomic_fetch_add(&header->doorbell, 1, __ATOMIC_SEQ_CST);
		if (may_call_futex())
			machine_syscall(__NR_futex, (uintptr_t)&header->doorbell, FUTEX_WAKE, 1, 0);
		if (may_call_futex())
			machine_syscall(__NR_futex, (uintptr_t)&ask->state, FUTEX_WAIT, ASK_POSED,
			                (uintptr_t)agent_patience);
	}
	return 0;
}
