/* Finds a rule by watching the unwinder. It is given a frame whose registers and memory hold
 * made-up values, far apart from each other, so that each result shows where it came from. So there
 * is no second reading of the unwind tables, which could disagree with the first. */
#include "stacks/step_rules.h"

#include <string.h>

#include "stacks/runtimes_private.h"
#include "stacks/unwind_private.h"

enum {
	SOURCE_BITS = 32,
	FIRST_LOAD = STEP_FRAME_POINTER + 1, /* the sources before it are the two registers */
	SOURCES = 48,
};

struct trial {
	uint64_t skew;               /* is added to each made-up value */
	uint64_t addresses[SOURCES]; /* that each load was from */
	unsigned count;
};

/* A value, as a source plus an offset. */
struct origin {
	uint64_t source;
	int32_t offset;
};

static uint64_t value_of(const struct trial *trial, uint64_t source)
{
	return ((source + 1) << SOURCE_BITS) + (source + 1) * trial->skew;
}

static struct origin origin_of(const struct trial *trial, uint64_t value)
{
	uint64_t source = ((value + INT32_MAX) >> SOURCE_BITS) - 1;

	return (struct origin){source, (int32_t)(value - value_of(trial, source))};
}

static size_t read_made_up(void *context, uint64_t addr, void *out, size_t size)
{
	struct trial *trial = context;
	unsigned source = FIRST_LOAD;

	while (source < trial->count && trial->addresses[source] != addr)
		source++;
	if (source == SOURCES || size != sizeof(uint64_t))
		return 0;
	trial->count = MAX_OF(trial->count, source + 1);
	trial->addresses[source] = addr;
	memcpy(out, &(uint64_t){value_of(trial, source)}, size);
	return size;
}

/* Fills in one register's part of a rule. False if its value has no such form. */
static bool describe(const struct trial *trial, const uint64_t caller[STEP_REGISTERS],
                     enum step_register which, struct step_rule *rule)
{
	struct origin origin = origin_of(trial, caller[which]);
	unsigned form = 0;

	if (origin.source >= FIRST_LOAD && origin.source < trial->count && !origin.offset) {
		origin = origin_of(trial, trial->addresses[origin.source]);
		form = FORM_LOADED;
	}
	if (origin.source < FIRST_LOAD)
		form |= origin.source == STEP_SP ? FORM_FROM_SP : FORM_FROM_FRAME_POINTER;
	else if (which != STEP_SP && caller[STEP_SP] == value_of(trial, origin.source))
		form |= FORM_FROM_CALLER_SP;
	else
		return false;
	rule->forms[which] = (uint8_t)form;
	rule->offsets[which] = origin.offset;
	return true;
}

static struct step_rule go_rule(uint64_t frame_size)
{
	return (struct step_rule){
	        {[STEP_SP] = (int32_t)frame_size + CALL_PUSH_SIZE, [STEP_PC] = (int32_t)frame_size},
	        {[STEP_FRAME_POINTER] = FORM_FROM_FRAME_POINTER, [STEP_PC] = FORM_LOADED},
	        STEP_TO_CALLER};
}

/* Code with no tables is unwound by guesses, which depend on what is on the stack. */
static struct step_rule watch_step(const struct layout_object *object,
                                   const struct unwind_frame *frame, uint64_t skew)
{
	const unsigned numbers[STEP_REGISTERS] = {REGISTER_SP, unwind_frame_pointer, REGISTER_PC};
	struct trial trial = {.skew = skew, .count = FIRST_LOAD};
	const struct stack_copy copy = {.read = read_made_up, .context = &trial};
	struct unwind_step step = {.copy = &copy,
	                           .object = object,
	                           .site = unwind_frame_site(frame) - object->bias,
	                           .is_return = frame->is_return};
	struct step_rule rule = {.kind = STEP_TO_CALLER};
	uint64_t start, size, caller[STEP_REGISTERS];
	uint64_t entry = image_frame_entry_at(object->image, step.site, &start);

	for (unsigned i = 0; i < STEP_REGISTERS; i++) {
		step.registers.value[numbers[i]] = i == STEP_PC ? frame->pc : value_of(&trial, i);
		step.registers.known |= 1U << numbers[i];
	}
	if (unwind_signal_frame(&step))
		rule.kind = STEP_TO_INTERRUPTED;
	else if (!entry)
		return image_go_frame_size(object->image, step.site, &size) && size < INT32_MAX / 2
		               ? go_rule(size)
		               : (struct step_rule){0};
	else if (!unwind_by_tables(&step, entry, start))
		return (struct step_rule){.kind = step.end == UNWIND_COMPLETE ? STEP_NOWHERE
		                                                              : STEP_BY_DAEMON};
	for (unsigned i = 0; i < STEP_REGISTERS; i++) {
		caller[i] = step.registers.value[numbers[i]];
		if (!(step.registers.known >> numbers[i] & 1) ||
		    !describe(&trial, caller, i, &rule))
			return (struct step_rule){0};
	}
	return rule;
}

/* A second trial with other values shows up a table that does more than add. */
static struct step_rule find_rule(const struct stack *stack, size_t index)
{
	const struct unwind_frame *frame = &stack->frames[index];
	const struct layout_object *object = layout_find(stack->layout, unwind_frame_site(frame));
	enum runtime_step foreseen =
	        object && object->image ? runtimes_foresee(object, stack, index) : RUNTIME_CUT;

	if (foreseen != RUNTIME_NOT_MINE)
		return (struct step_rule){.kind = foreseen == RUNTIME_OUTERMOST ? STEP_NOWHERE
		                                                                : STEP_BY_DAEMON};
	struct step_rule first = watch_step(object, frame, 0),
	                 second = watch_step(object, frame, 0x1238);

	return memcmp(&first, &second, sizeof(first)) == 0 ? first : (struct step_rule){0};
}

static bool read_copy(void *copy, uint64_t addr, uint64_t *word)
{
	return stack_copy_word(copy, addr, word);
}

/* Takes the step, and tells whether it leads to the stack's next frame. */
static bool leads_on(const struct step_rule *rule, const struct stack_copy *copy,
                     const struct unwind_frame *next, struct step_frame *frame)
{
	return (rule->kind == STEP_TO_CALLER || rule->kind == STEP_TO_INTERRUPTED) &&
	       step_rule_apply(rule, frame, read_copy, (void *)copy) &&
	       frame->registers[STEP_PC] == next->pc && frame->registers[STEP_SP] == next->sp &&
	       frame->is_return == next->is_return;
}

void step_rules_teach(struct step_rules *rules, uint32_t program, const struct stack_copy *copy,
                      const struct stack *stack)
{
	const uint64_t *registers = copy->registers.value;
	struct step_frame frame = {{[STEP_SP] = registers[REGISTER_SP],
	                            [STEP_FRAME_POINTER] = registers[unwind_frame_pointer],
	                            [STEP_PC] = registers[REGISTER_PC]},
	                           false};
	struct shared_table table = shared_table_of(rules->table);
	bool goes_on = true;

	for (size_t i = 0; i < stack->depth && goes_on; i++) {
		uint64_t key = step_key(&frame);
		uint32_t known = shared_table_find(table, key, program);
		uint32_t index = known ?: shared_table_allocate(table);

		if (!index)
			return;
		struct step_rule *place = &rules->table.entries[index].rule;
		struct step_rule rule = known ? *place : find_rule(stack, i);
		bool is_last = i + 1 == stack->depth;

		goes_on = !is_last && leads_on(&rule, copy, &stack->frames[i + 1], &frame);
		if (known)
			continue;
		*place = goes_on || is_last ? rule : (struct step_rule){0};
		shared_table_publish(table, index, key, program);
	}
}
