/* Works out where an indirect jump gets its target, by reading back from it along one path. */
#include "breakpoints/code/code_private.h"

#include <Zydis/Zydis.h>
#include <string.h>

enum {
	NEARBY = 48, /* instructions to look through for the parts of one expression */
	FAR = 4096,  /* and for a table's address, which may be kept across a loop */
	SOON = 12,   /* and for a use of an address */
	MOST_COPIES = 4,
};

struct operation {
	const struct step *step;
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static bool decode(const struct body *body, const struct step *step, struct operation *out)
{
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	out->step = step;
	return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, body->bytes + step->offset, step->size,
	                                           &out->decoded, out->operands));
}

static ZydisRegister whole(ZydisRegister reg)
{
	return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
}

static bool writes(const struct operation *operation, ZydisRegister reg)
{
	for (size_t i = 0; i < operation->decoded.operand_count; i++) {
		const ZydisDecodedOperand *operand = &operation->operands[i];

		if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		    (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
		    whole(operand->reg.value) == reg)
			return true;
	}
	return false;
}

static bool is_move(const struct operation *operation)
{
	return operation->decoded.mnemonic == ZYDIS_MNEMONIC_MOV ||
	       operation->decoded.mnemonic == ZYDIS_MNEMONIC_MOVSXD;
}

/* One of the steps that can run just before this one, or else the one above it. */
static const struct step *predecessor(const struct body *body, const struct step *step)
{
	const struct step *above = step - 1;

	if (kind_goes_on(above->kind) && !kind_is_call(above->kind) &&
	    !(above->flags & STEP_PADDING))
		return above;
	vec_foreach (branch, &body->steps)
		if (branch->target == step_addr(body, step) && kind_is_branch(branch->kind))
			return branch;
	return above;
}

/* Finds what gave reg the value that it has at `step`, looking through copies. */
static bool find_source(const struct body *body, const struct step *step, ZydisRegister reg,
                        int distance, struct operation *out)
{
	int copies = 0;

	for (int i = 0; i < distance && step > body->steps.items && copies <= MOST_COPIES; i++) {
		step = i < NEARBY ? predecessor(body, step) : step - 1;
		if (step->kind == INSTRUCTION_CALL && reg == ZYDIS_REGISTER_RAX)
			return decode(body, step, out);
		if (step->flags & STEP_NEWER) /* it may write any register */
			return false;
		if (step->kind != INSTRUCTION_PLAIN || !decode(body, step, out) ||
		    !writes(out, reg) || out->decoded.mnemonic == ZYDIS_MNEMONIC_CDQE)
			continue;
		/* This is an epilogue that the search has strayed into from another path. */
		if (out->decoded.mnemonic == ZYDIS_MNEMONIC_POP && distance == FAR)
			continue;
		if (!is_move(out) || out->operands[1].type != ZYDIS_OPERAND_TYPE_REGISTER)
			return true;
		reg = whole(out->operands[1].reg.value);
		copies++;
	}
	return false;
}

static bool is_load(const struct operation *operation, unsigned bits)
{
	return is_move(operation) && operation->operands[1].type == ZYDIS_OPERAND_TYPE_MEMORY &&
	       operation->operands[1].size == bits;
}

/* The address that reg holds at `step`, or 0. */
static uint64_t constant_in(const struct body *body, const struct step *step, ZydisRegister reg)
{
	struct operation source;

	if (!find_source(body, step, reg, FAR, &source))
		return 0;
	if (is_move(&source) && source.operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return source.operands[1].imm.value.u;
	return source.decoded.mnemonic == ZYDIS_MNEMONIC_LEA ? source.step->target : 0;
}

/* A table of addresses counts as one only if some lead into the unit. */
static enum indirect_kind examine_load(struct code *code, const struct body *body,
                                       const struct step *step, const ZydisDecodedOperandMem *from,
                                       address_vec *targets)
{
	if (from->index == ZYDIS_REGISTER_NONE &&
	    (from->base == ZYDIS_REGISTER_RSP || from->base == ZYDIS_REGISTER_RBP))
		return INDIRECT_UNCLEAR;
	if (from->scale != 8 || !image_is_fixed(code->img))
		return INDIRECT_POINTER;
	uint64_t table = (uint64_t)from->disp.value, entry;
	size_t size;

	if (from->base != ZYDIS_REGISTER_NONE)
		table += constant_in(body, step, from->base);
	const uint8_t *bytes = image_bytes(code->img, table, &size);
	bool leads_inside = false;

	for (size_t i = 0; i + sizeof(entry) <= size; i += sizeof(entry)) {
		memcpy(&entry, bytes + i, sizeof(entry));
		if (body_holds(body, entry)) {
			leads_inside |= entry != body->unit.addr;
		} else {
			const struct code_range *range = image_range_at(code->img, entry);

			/* The next function's table follows with no gap, so only entries that lead
			 * to parts of this function count. */
			if (entry != body_end(body) &&
			    (!range || (range->symbol ? range->owner != body->unit.addr
			                              : entry > body->unit.addr)))
				break;
		}
		vec_push(targets, entry);
	}
	if (leads_inside)
		return INDIRECT_TABLE;
	targets->count = 0;
	return INDIRECT_POINTER;
}

/* Any table whose address the unit takes may be meant. Its offsets are from a label, as in printf,
 * or with no label from the table itself. */
static void read_own_tables(struct code *code, const struct body *body, uint64_t label,
                            address_vec *targets)
{
	address_vec found = {0};

	vec_foreach (step, &body->steps) {
		if (step->kind != INSTRUCTION_PLAIN || !step->target || step->size != 7 ||
		    body->bytes[step->offset + 1] != 0x8d || body_holds(body, step->target))
			continue;
		bool leads_inside = false;

		found.count = 0;
		references_read_table(code, step->target, label ? label : step->target, &found);
		vec_foreach (target, &found)
			leads_inside |= body_holds(body, *target);
		vec_foreach (target, &found) {
			/* Other data, or the end of the table, shows by leading into an
			 * instruction. */
			if (body->is_regular && body_holds(body, *target) &&
			    !listing_step_at(body, *target))
				break;
			if (label ? body_holds(body, *target) : leads_inside)
				vec_push(targets, *target);
		}
	}
	vec_free(&found);
}

/* The target is offset + base. It is a table's if the offset is a 32-bit load. */
static bool examine_sum(struct code *code, const struct body *body, const struct step *sum,
                        ZydisRegister offset, ZydisRegister base, address_vec *targets)
{
	struct operation load;

	if (!find_source(body, sum, offset, NEARBY, &load) || !is_load(&load, 32))
		return false;
	const ZydisDecodedOperandMem *from = &load.operands[1].mem;
	uint64_t origin = constant_in(body, sum, base);

	if (from->index == ZYDIS_REGISTER_NONE && !origin)
		return false;
	if (from->base == base && from->scale == 4 && !from->disp.value &&
	    constant_in(body, load.step, base) == origin) {
		if (origin)
			references_read_table(code, origin, origin, targets);
		if (!targets->count)
			read_own_tables(code, body, 0, targets);
		return targets->count;
	}
	if (!origin)
		return false;
	if (!body_holds(body, origin) || origin == constant_in(body, load.step, from->base) ||
	    (from->index != ZYDIS_REGISTER_NONE &&
	     origin == constant_in(body, load.step, from->index))) {
		if (!from->disp.value)
			references_read_table(code, origin, origin, targets);
	} else {
		read_own_tables(code, body, origin, targets);
	}
	return targets->count;
}

enum indirect_kind indirect_examine(struct code *code, const struct body *body,
                                    const struct step *step, address_vec *targets)
{
	struct operation jump, source;

	if (!decode(body, step, &jump))
		return INDIRECT_UNCLEAR;
	if (jump.operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY)
		return examine_load(code, body, step, &jump.operands[0].mem, targets);
	if (!find_source(body, step, jump.operands[0].reg.value, NEARBY, &source))
		return INDIRECT_UNCLEAR;
	const ZydisDecodedOperand *from = &source.operands[1];
	ZydisRegister left, right;

	if (is_load(&source, 64))
		return examine_load(code, body, source.step, &from->mem, targets);
	switch (source.decoded.mnemonic) {
	case ZYDIS_MNEMONIC_ADD:
		if (from->type != ZYDIS_OPERAND_TYPE_REGISTER)
			return INDIRECT_COMPUTED;
		left = whole(source.operands[0].reg.value);
		right = whole(from->reg.value);
		break;
	case ZYDIS_MNEMONIC_LEA:
		if (from->mem.base == ZYDIS_REGISTER_RIP)
			return INDIRECT_POINTER;
		if (from->mem.scale != 1 || from->mem.disp.value)
			return INDIRECT_COMPUTED;
		left = whole(from->mem.base);
		right = whole(from->mem.index);
		break;
	case ZYDIS_MNEMONIC_SUB:
	case ZYDIS_MNEMONIC_OR:
		return INDIRECT_COMPUTED;
	default:
		return INDIRECT_UNCLEAR;
	}
	return examine_sum(code, body, source.step, left, right, targets) ||
	                       examine_sum(code, body, source.step, right, left, targets)
	               ? INDIRECT_TABLE
	               : INDIRECT_COMPUTED;
}

bool indirect_reads_operand(const struct body *body, const struct step *step)
{
	struct operation operation;

	if (!decode(body, step, &operation) || operation.decoded.mnemonic != ZYDIS_MNEMONIC_LEA)
		return true;
	ZydisRegister reg = whole(operation.operands[0].reg.value);

	for (int i = 0; i < SOON && step < vec_last(&body->steps) && kind_goes_on(step->kind);
	     i++) {
		if (!decode(body, ++step, &operation) || (step->flags & STEP_PADDING))
			continue;
		for (size_t n = 0; n < operation.decoded.operand_count; n++) {
			const ZydisDecodedOperand *operand = &operation.operands[n];

			if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
			    operand->mem.type != ZYDIS_MEMOP_TYPE_AGEN &&
			    (operand->mem.base == reg || operand->mem.index == reg))
				return true;
		}
		if ((writes(&operation, reg) && operation.decoded.mnemonic != ZYDIS_MNEMONIC_ADD) ||
		    kind_is_call(step->kind))
			break;
	}
	return false;
}
