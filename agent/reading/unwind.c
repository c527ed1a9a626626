#include "agent/reading/unwind.h"

static inline bool read_word(void *reader, uint64_t addr, uint64_t *word)
{
	return reader_word(reader, addr, word);
}

/* Even the last frame must have a rule, or a runtime might show other frames in its place. */
static inline size_t walk(struct reader *reader, struct step_rules *rules, struct step_frame frame,
                          uint64_t *out, size_t capacity)
{
	uint32_t program = unwind_program();

	for (size_t count = 0; count < capacity;) {
		const struct step_rule *rule = step_rule_find(rules, &frame, program);
		uint64_t sp = frame.registers[STEP_SP];

		if (unlikely(!rule || rule->kind == STEP_BY_DAEMON))
			break;
		out[count++] = frame.registers[STEP_PC];
		if (count == capacity || rule->kind == STEP_NOWHERE)
			return count;
		if (unlikely(!step_rule_apply(rule, &frame, read_word, reader) ||
		             frame.registers[STEP_SP] == sp))
			break;
		if (unlikely(!step_may_be_code(frame.registers[STEP_PC])))
			return frame.is_return ? count : 0;
	}
	return 0;
}

size_t unwind_stack(const struct hit *hit, struct step_rules *rules, uint64_t *out, size_t capacity)
{
	const struct step_frame first = {{[STEP_SP] = registers_sp(hit->regs),
	                                  [STEP_FRAME_POINTER] = registers_frame_pointer(hit->regs),
	                                  [STEP_PC] = registers_pc(hit->regs)},
	                                 false};
	struct reader reader;

	reader_begin(&reader, registers_sp(hit->regs));
	size_t count = walk(&reader, rules, first, out, capacity);

	reader_end(&reader);
	return count;
}
