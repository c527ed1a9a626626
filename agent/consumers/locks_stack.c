#include "agent/consumers/locks_stack.h"

#include "agent/consumers/locks.h"
#include "agent/private.h"
#include "base/macros.h"
#include "stats/lock_accounts.h"

/* Tells bounds that this thread wrote from anything else in the shared memory. */
static uint64_t seal_of(const struct hit *hit, uint64_t start, uint64_t end)
{
	return (start ^ end << 17 ^ (uint64_t)hit->tid) * UINT64_C(0x9e3779b97f4a7c15);
}

/* The stack from sp up to *end is known to be there. Each page past that is tried once. */
static bool reach(const struct hit *hit, uint64_t addr, uint64_t *end)
{
	char byte;

	for (; addr + sizeof(uint64_t) > *end; *end += PAGE_BYTES)
		if (!agent_read(hit, &byte, *end, 1))
			return false;
	return true;
}

/* Follows the tree as far as it matches. True if that is to its end. */
static bool walk(const struct hit *hit, const struct lock_actor *actor, uint32_t *node,
                 uint64_t *end)
{
	struct lock_table frames = lock_table_of(actor->tables->frames);

	for (unsigned depth = 0; depth < LOCK_STACK_DEPTH; depth++) {
		const struct lock_frame *frame = lock_entry(actor->tables->frames, *node);
		uint32_t next = 0, tried = 0, slot;

		for (; !next && tried < LOCK_FRAME_SLOTS && (slot = LOAD(frame->slots[tried]));
		     tried++) {
			uint64_t addr = actor->sp + slot - 1;

			if (slot <= LOCK_STACK_REACH && reach(hit, addr, end))
				next = lock_table_find(frames, *(const uint64_t *)addr, *node);
		}
		/* With every slot in use, this frame's size varies too much to see past it. */
		if (!next)
			return !tried || tried == LOCK_FRAME_SLOTS;
		*node = next;
	}
	return true;
}

uint32_t locks_find_stack(const struct hit *hit, const struct lock_actor *actor, uint64_t acquirer)
{
	struct lock_thread *thread = actor->thread;
	uint64_t start = thread->stack_start, end = thread->stack_end;
	uint32_t program = lock_stack_program(agent_config.cookie);
	uint32_t node = lock_table_find(lock_table_of(actor->tables->frames),
	                                lock_stack_root(acquirer), program);

	if (thread->stack_seal != seal_of(hit, start, end) || actor->sp < start ||
	    actor->sp >= end) {
		start = ALIGN_DOWN(actor->sp, PAGE_BYTES);
		end = start + PAGE_BYTES;
	}
	bool is_whole = node && walk(hit, actor, &node, &end);

	thread->stack_start = start;
	thread->stack_end = end;
	thread->stack_seal = seal_of(hit, start, end);
	if (likely(is_whole) || actor->tables->frames_are_full)
		return node;
	return (uint32_t)agent_ask(hit, ASK_LOCK_STACK,
	                           (const uint64_t[4]){actor->sp, acquirer, agent_config.cookie});
}
