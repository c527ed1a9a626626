#include "stacks/runtimes/hotspot/look_ahead.h"

#include <Zydis/Zydis.h>

#include "base/macros.h"

enum {
	WORD = 8,
	CALL_PRESERVES = 1 << DWARF_RIP | 1 << DWARF_RSP | 1 << DWARF_RBP | 1 << DWARF_RBX |
	                 1 << DWARF_R12 | 1 << DWARF_R13 | 1 << DWARF_R14 | 1 << DWARF_R15,
};

struct value {
	uint64_t bits;
	bool is_known;
};

struct decoded {
	ZydisDecodedInstruction instruction;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* ---- Registers and the stack ---- */

/* DWARF_NO_REGISTER unless it is a general register, or a part of one. */
static unsigned number_of(ZydisRegister name)
{
	static const uint8_t numbers[] = {DWARF_RAX, DWARF_RCX, DWARF_RDX, DWARF_RBX,
	                                  DWARF_RSP, DWARF_RBP, DWARF_RSI, DWARF_RDI,
	                                  DWARF_R8,  DWARF_R9,  DWARF_R10, DWARF_R11,
	                                  DWARF_R12, DWARF_R13, DWARF_R14, DWARF_R15};
	unsigned index =
	        (unsigned)ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) -
	        ZYDIS_REGISTER_RAX;

	return index < ARRAY_SIZE(numbers) ? numbers[index] : DWARF_NO_REGISTER;
}

static struct value get_register(const struct look_ahead *ahead, unsigned number)
{
	const struct unwind_registers *registers = &ahead->path.registers;

	if (number == DWARF_NO_REGISTER)
		return (struct value){0};
	return (struct value){registers->value[number], registers->known >> number & 1};
}

static void set_register(struct look_ahead *ahead, unsigned number, struct value value)
{
	struct unwind_registers *registers = &ahead->path.registers;

	if (number == DWARF_NO_REGISTER)
		return;
	registers->value[number] = value.bits;
	registers->known = (registers->known & ~(1U << number)) | (unsigned)value.is_known
	                                                                  << number;
}

static struct value plus(struct value value, int64_t amount)
{
	return (struct value){value.bits + (uint64_t)amount, value.is_known};
}

static size_t find_write(const struct ahead_path *path, uint64_t addr)
{
	size_t i = 0;

	while (i < path->write_count && path->writes[i].addr != addr)
		i++;
	return i;
}

bool look_ahead_word(const struct look_ahead *ahead, uint64_t addr, uint64_t *word)
{
	size_t i = find_write(&ahead->path, addr);

	if (i == ahead->path.write_count)
		return stack_copy_word(ahead->step->copy, addr, word);
	*word = ahead->path.writes[i].value;
	return ahead->path.writes[i].is_known;
}

static struct value load(const struct look_ahead *ahead, struct value addr)
{
	struct value value = {0};

	value.is_known = addr.is_known && look_ahead_word(ahead, addr.bits, &value.bits);
	return value;
}

static void store(struct look_ahead *ahead, struct value addr, struct value value)
{
	struct ahead_path *path = &ahead->path;
	size_t i = find_write(path, addr.bits);

	if (!addr.is_known)
		return;
	if (i == AHEAD_WRITES_MAX) {
		ahead->has_ended = true;
		return;
	}
	path->write_count = MAX_OF(path->write_count, i + 1);
	path->writes[i] = (struct ahead_write){addr.bits, value.bits, value.is_known};
}

static void push(struct look_ahead *ahead, struct value value)
{
	set_register(ahead, DWARF_RSP, plus(get_register(ahead, DWARF_RSP), -WORD));
	store(ahead, get_register(ahead, DWARF_RSP), value);
}

static struct value pop(struct look_ahead *ahead)
{
	struct value top = get_register(ahead, DWARF_RSP);

	set_register(ahead, DWARF_RSP, plus(top, WORD));
	return load(ahead, top);
}

/* ---- Operands. Only whole words have values. ---- */

static struct value address_of(const struct look_ahead *ahead, const ZydisDecodedOperand *operand)
{
	if (operand->mem.index != ZYDIS_REGISTER_NONE)
		return (struct value){0};
	return plus(get_register(ahead, number_of(operand->mem.base)), operand->mem.disp.value);
}

static bool is_on_stack(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->size == 64 &&
	       (operand->mem.base == ZYDIS_REGISTER_RSP || operand->mem.base == ZYDIS_REGISTER_RBP);
}

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static struct value get(const struct look_ahead *ahead, const ZydisDecodedOperand *operand)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return (struct value){operand->imm.value.u, true};
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->size == 64)
		return get_register(ahead, number_of(operand->reg.value));
	return is_on_stack(operand) ? load(ahead, address_of(ahead, operand)) : (struct value){0};
}

static void set(struct look_ahead *ahead, const ZydisDecodedOperand *operand, struct value value)
{
	value.is_known &= operand->size == 64;
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
		set_register(ahead, number_of(operand->reg.value), value);
	else if (is_on_stack(operand))
		store(ahead, address_of(ahead, operand), value);
}

/* ---- Instructions ---- */

static struct value calculate(ZydisMnemonic operation, struct value left, struct value right)
{
	return (struct value){operation == ZYDIS_MNEMONIC_ADD   ? left.bits + right.bits
	                      : operation == ZYDIS_MNEMONIC_SUB ? left.bits - right.bits
	                                                        : left.bits & right.bits,
	                      left.is_known && right.is_known};
}

/* For one that goes on to the next. */
static void apply(struct look_ahead *ahead, const struct decoded *at)
{
	const ZydisDecodedOperand *first = &at->operands[0], *second = &at->operands[1];

	switch (at->instruction.mnemonic) {
	case ZYDIS_MNEMONIC_PUSH:
	case ZYDIS_MNEMONIC_PUSHFQ:
		push(ahead,
		     at->instruction.operand_count_visible ? get(ahead, first) : (struct value){0});
		break;
	case ZYDIS_MNEMONIC_POP:
		set(ahead, first, pop(ahead));
		break;
	case ZYDIS_MNEMONIC_POPFQ:
		pop(ahead);
		break;
	case ZYDIS_MNEMONIC_LEAVE:
		set_register(ahead, DWARF_RSP, get_register(ahead, DWARF_RBP));
		set_register(ahead, DWARF_RBP, pop(ahead));
		break;
	case ZYDIS_MNEMONIC_MOV:
		set(ahead, first, get(ahead, second));
		break;
	case ZYDIS_MNEMONIC_LEA:
		set(ahead, first, address_of(ahead, second));
		break;
	case ZYDIS_MNEMONIC_ADD:
	case ZYDIS_MNEMONIC_SUB:
	case ZYDIS_MNEMONIC_AND:
		set(ahead, first,
		    calculate(at->instruction.mnemonic, get(ahead, first), get(ahead, second)));
		break;
	case ZYDIS_MNEMONIC_CALL:
		ahead->path.registers.known &= CALL_PRESERVES;
		break;
	case ZYDIS_MNEMONIC_HLT:
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_UD2:
		ahead->has_ended = true;
		break;
	default:
		for (size_t i = 0; i < at->instruction.operand_count; i++)
			if (at->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
				set(ahead, &at->operands[i], (struct value){0});
	}
}

static bool is_inside(const struct look_ahead *ahead, uint64_t addr)
{
	return addr >= ahead->step->code->start && addr < ahead->step->code->end;
}

/* A path goes straight on at a branch, and the other way is tried if that leads nowhere. One that
 * comes back to a jump has gone round a loop. */
static enum look_ahead_event jump(struct look_ahead *ahead, const struct decoded *at)
{
	uint64_t *pc = &ahead->path.registers.value[DWARF_RIP];
	uint64_t target = *pc + at->operands[0].imm.value.u;

	if (at->operands[0].type != ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		set_register(ahead, DWARF_RIP, get(ahead, &at->operands[0]));
		return AHEAD_JUMP_COMPUTED;
	}
	ahead->has_ended = map_get(&ahead->branches, *pc);
	map_put(&ahead->branches, *pc, ahead);
	if (ahead->has_ended)
		return AHEAD_NOTHING_MORE;
	if (at->instruction.mnemonic == ZYDIS_MNEMONIC_JMP) {
		*pc = target;
		return is_inside(ahead, target) ? AHEAD_NOTHING_MORE : AHEAD_JUMP_OUT;
	}
	if (is_inside(ahead, target)) {
		struct ahead_path *other =
		        &ahead->untried[MIN_OF(ahead->untried_count, AHEAD_BRANCHES_MAX - 1)];

		ahead->untried_count = (size_t)(other - ahead->untried) + 1;
		*other = ahead->path;
		other->registers.value[DWARF_RIP] = target;
	}
	return AHEAD_NOTHING_MORE;
}

/* Returns how the path ends, or AHEAD_NOTHING_MORE if there is nothing to report. */
static enum look_ahead_event execute(struct look_ahead *ahead, const struct decoded *at)
{
	ZydisInstructionCategory category = at->instruction.meta.category;

	ahead->path.registers.value[DWARF_RIP] += at->instruction.length;
	if (category == ZYDIS_CATEGORY_COND_BR || category == ZYDIS_CATEGORY_UNCOND_BR)
		return jump(ahead, at);
	if (category == ZYDIS_CATEGORY_RET) {
		set_register(ahead, DWARF_RIP, pop(ahead));
		return AHEAD_RETURN;
	}
	apply(ahead, at);
	return AHEAD_NOTHING_MORE;
}

static enum look_ahead_event event_before(const struct look_ahead *ahead, const struct decoded *at)
{
	ZydisMnemonic mnemonic = at->instruction.mnemonic;

	if (ahead->path.registers.value[DWARF_RIP] == ahead->goal)
		return AHEAD_GOAL;
	if (mnemonic == ZYDIS_MNEMONIC_MOV && is_register(&at->operands[0], ZYDIS_REGISTER_RBP) &&
	    is_register(&at->operands[1], ZYDIS_REGISTER_RSP))
		return AHEAD_ENTER;
	if (mnemonic == ZYDIS_MNEMONIC_LEAVE)
		return AHEAD_LEAVE;
	return mnemonic == ZYDIS_MNEMONIC_CALL ? AHEAD_CALL : AHEAD_NOTHING_MORE;
}

static bool decode(struct look_ahead *ahead, struct decoded *out)
{
	uint64_t pc = ahead->path.registers.value[DWARF_RIP], end = ahead->step->code->end;
	ZydisDecoder decoder;

	if (!is_inside(ahead, pc))
		return false;
	if (pc < ahead->code_start ||
	    MIN_OF(pc + ZYDIS_MAX_INSTRUCTION_LENGTH, end) > ahead->code_start + ahead->code_size) {
		ahead->code_start = pc;
		ahead->code_size = MIN_OF(end - pc, sizeof(ahead->code));
		if (!hotspot_read(ahead->step->vm, pc, ahead->code, ahead->code_size)) {
			ahead->code_size = 0;
			return false;
		}
	}
	size_t offset = pc - ahead->code_start;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, ahead->code + offset,
	                                           ahead->code_size - offset, &out->instruction,
	                                           out->operands));
}

enum look_ahead_event look_ahead_next(struct look_ahead *ahead)
{
	enum look_ahead_event event = AHEAD_NOTHING_MORE;
	struct decoded at;

	for (; !event && ahead->budget; ahead->budget--) {
		if (ahead->has_ended) {
			if (!ahead->untried_count)
				break;
			ahead->path = ahead->untried[--ahead->untried_count];
		}
		ahead->has_ended = !decode(ahead, &at);
		if (ahead->has_ended)
			continue;
		event = ahead->was_reported ? AHEAD_NOTHING_MORE : event_before(ahead, &at);
		ahead->was_reported = event;
		if (!event) {
			event = execute(ahead, &at);
			ahead->has_ended |= event != AHEAD_NOTHING_MORE;
		}
	}
	return event;
}

void look_ahead_begin(struct look_ahead *ahead, const struct hotspot_step *step, unsigned budget)
{
	/* The structure is large, so only what is read before it is written gets a value. */
	ahead->path.registers = step->registers;
	ahead->path.write_count = ahead->untried_count = 0;
	ahead->goal = ahead->code_start = ahead->code_size = 0;
	ahead->step = step;
	ahead->budget = budget;
	ahead->has_ended = ahead->was_reported = false;
	ahead->branches = (struct map){0};
}

void look_ahead_end(struct look_ahead *ahead)
{
	map_free(&ahead->branches);
}
