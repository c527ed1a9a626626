/* Go's signal handler looks up the interrupted address in its tables. It is fatally misled by a
 * pad, the long jump that a short one leads to, and it cannot preempt a trampoline. The daemon
 * delivers no signal in either. Once it is dead, this moves the thread before the handler looks. */
#include <linux/futex.h>

#include "agent/private.h"

enum {
	SHORT_JUMP = 0xeb,
	SHORT_JUMP_BYTES = 2,
	LONG_JUMP = 0xe9,
};

struct __attribute__((packed)) long_jump {
	uint8_t opcode;
	int32_t distance;
};

/* The journal is written first, so the jump may not be there. */
static bool jumps_short_to(const struct journal_record *record, uint64_t pc)
{
	const uint8_t *bytes = (const uint8_t *)record->addr;

	return record->kind == RECORD_PATCH && record->size == SHORT_JUMP_BYTES &&
	       record->addr + SHORT_JUMP_BYTES + (uint64_t)(int8_t)record->patched[1] == pc &&
	       bytes[0] == SHORT_JUMP && bytes[1] == record->patched[1];
}

/* An address at which a thread behaves as it does at pc: the short jump before a pad, or the target
 * of a long jump in a trampoline. */
static uint64_t better_place(uint64_t pc)
{
	const struct long_jump *jump = (const struct long_jump *)pc;

	for (uint64_t i = 0; i < agent_config.journal_count; i++) {
		const struct journal_record *record = &agent_config.journal[i];

		if (jumps_short_to(record, pc))
			return record->addr;
		if (record->kind == RECORD_POOL && pc - record->addr < record->value &&
		    jump->opcode == LONG_JUMP)
			return pc + sizeof(*jump) + (uint64_t)jump->distance;
	}
	return pc;
}

bool agent_mend_context(uint64_t *context)
{
	if (!(agent_config.arena.header->owner & FUTEX_OWNER_DIED))
		return false;
	context[CONTEXT_PC] = better_place(context[CONTEXT_PC]);
	return true;
}
