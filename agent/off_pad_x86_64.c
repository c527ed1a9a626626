/* Go's signal handler looks up the interrupted address in its tables, and is fatally misled by a
 * pad: the long jump that a short one leads to. The daemon delivers no signal there. Once it is
 * dead, this takes the jump for the thread before the handler looks. */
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

static bool is_pad(uint64_t pc)
{
	for (uint64_t i = 0; i < agent_config.journal_count; i++) {
		const struct journal_record *record = &agent_config.journal[i];

		if (record->kind == RECORD_PATCH && record->patched[0] == SHORT_JUMP &&
		    record->addr + SHORT_JUMP_BYTES + (uint64_t)(int8_t)record->patched[1] == pc)
			return true;
	}
	return false;
}

void agent_step_off_pad(uint64_t *context)
{
	uint64_t *pc = &context[CONTEXT_PC];
	const struct long_jump *jump = (const struct long_jump *)*pc;

	/* The journal is written first, so the pad may not be there. */
	if ((agent_config.arena.header->owner & FUTEX_OWNER_DIED) && is_pad(*pc) &&
	    jump->opcode == LONG_JUMP)
		*pc += sizeof(*jump) + (uint64_t)jump->distance;
}
