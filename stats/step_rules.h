/* How to get from a frame to its caller's, for each address that has been seen in a stack. The
 * daemon writes these in shared memory (stacks/step_rules.h), and with them the agent unwinds any
 * stack that is made of such addresses. Freestanding. */
#pragma once
#include "stats/shared_table.h"

enum {
	STEP_RULE_LIMIT = 1 << 17,
	LOWEST_CODE = 1 << 16, /* Linux maps nothing below this */
	ADDRESS_BITS = 56,
};

/* All that a rule uses and finds, in the order of finding. */
enum step_register {
	STEP_SP,
	STEP_FRAME_POINTER,
	STEP_PC,
	STEP_REGISTERS,
};

struct step_frame {
	uint64_t registers[STEP_REGISTERS];
	bool is_return; /* as in struct unwind_frame */
};

enum step_kind {
	STEP_BY_DAEMON, /* it takes more than a rule can say */
	STEP_TO_CALLER,
	STEP_TO_INTERRUPTED, /* out of a signal's frame */
	STEP_NOWHERE,        /* the stack ends here */
};

/* A register of the caller's is a base plus an offset, or the word at that address. */
enum step_form {
	FORM_FROM_SP,
	FORM_FROM_FRAME_POINTER,
	FORM_FROM_CALLER_SP,
	FORM_LOADED = 4, /* added to one of those */
};

struct step_rule {
	int32_t offsets[STEP_REGISTERS];
	uint8_t forms[STEP_REGISTERS];
	uint8_t kind;
};

struct step_entry {
	struct shared_key key;
	struct step_rule rule;
};

struct step_rules {
	SHARED_TABLE(struct step_entry, STEP_RULE_LIMIT) table;
};

/* The wide part of a rule's key. The narrow part stands for the program, as in stack_root_narrow.
 */
static inline uint64_t step_key(const struct step_frame *frame)
{
	return frame->registers[STEP_PC] << 1 | frame->is_return;
}

static inline const struct step_rule *
step_rule_find(struct step_rules *rules, const struct step_frame *frame, uint32_t program)
{
	uint32_t index = shared_table_find(shared_table_of(rules->table), step_key(frame), program);

	return index ? &rules->table.entries[index].rule : NULL;
}

static inline bool step_may_be_code(uint64_t pc)
{
	return pc >= LOWEST_CODE && !(pc >> ADDRESS_BITS);
}

typedef bool step_reader(void *context, uint64_t addr, uint64_t *word);

/* Makes a frame its caller's. False if a word cannot be read. */
static inline __attribute__((always_inline)) bool step_rule_apply(const struct step_rule *rule,
                                                                  struct step_frame *frame,
                                                                  step_reader *read, void *context)
{
	uint64_t sp = frame->registers[STEP_SP], pointer = frame->registers[STEP_FRAME_POINTER];

#pragma GCC unroll 3
	for (unsigned i = 0; i < STEP_REGISTERS; i++) {
		unsigned form = rule->forms[i];
		uint64_t base = form & FORM_FROM_FRAME_POINTER ? pointer
		                : form & FORM_FROM_CALLER_SP   ? frame->registers[STEP_SP]
		                                               : sp;

		frame->registers[i] = base + (uint64_t)(int64_t)rule->offsets[i];
		if ((form & FORM_LOADED) &&
		    !read(context, frame->registers[i], &frame->registers[i]))
			return false;
	}
	frame->is_return = rule->kind == STEP_TO_CALLER;
	return true;
}
