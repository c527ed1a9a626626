/* Sorts instructions by what they tell of the source that they came from. */
#include <Zydis/Zydis.h>

#include "breakpoints/code/traits.h"

static bool is_on_stack(const ZydisDecodedOperand *operand)
{
	return operand->mem.index == ZYDIS_REGISTER_NONE &&
	       (operand->mem.base == ZYDIS_REGISTER_RSP ||
	        (operand->mem.base == ZYDIS_REGISTER_RBP && operand->mem.disp.value < 0));
}

static bool is_move(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operands)
{
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_XOR:
	case ZYDIS_MNEMONIC_PXOR:
	case ZYDIS_MNEMONIC_XORPS:
	case ZYDIS_MNEMONIC_XORPD:
		return operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
		       operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
		       operands[0].reg.value == operands[1].reg.value;
	case ZYDIS_MNEMONIC_LEA:
		return operands[1].mem.base == ZYDIS_REGISTER_RIP || is_on_stack(&operands[1]);
	default:
		return decoded->meta.category == ZYDIS_CATEGORY_DATAXFER ||
		       decoded->meta.category == ZYDIS_CATEGORY_PUSH ||
		       decoded->meta.category == ZYDIS_CATEGORY_POP;
	}
}

/* Code for single numbers uses whole vector registers too, to copy them and to change a sign. */
static bool computes_on_vectors(const ZydisDecodedInstruction *decoded,
                                const ZydisDecodedOperand *operands)
{
	if (decoded->operand_count_visible < 2)
		return false;
	const ZydisDecodedOperand *last = &operands[decoded->operand_count_visible - 1];

	return operands[0].size >= 128 &&
	       (last->size >= 128 || last->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) &&
	       decoded->meta.category != ZYDIS_CATEGORY_DATAXFER &&
	       decoded->meta.category != ZYDIS_CATEGORY_LOGICAL_FP && !is_move(decoded, operands);
}

struct instruction_traits instruction_traits(const uint8_t *bytes, size_t size)
{
	ZydisDecoder decoder;
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded, operands)))
		return (struct instruction_traits){0};
	struct instruction_traits traits = {.operation = (uint16_t)decoded.mnemonic,
	                                    .only_moves = is_move(&decoded, operands),
	                                    .is_vector = computes_on_vectors(&decoded, operands),
	                                    .is_loop = decoded.attributes & ZYDIS_ATTRIB_HAS_REP};

	for (const ZydisDecodedOperand *one = operands; one < operands + decoded.operand_count;
	     one++) {
		if (one->type != ZYDIS_OPERAND_TYPE_MEMORY ||
		    one->mem.type == ZYDIS_MEMOP_TYPE_AGEN || is_on_stack(one))
			continue;
		traits.only_moves = false;
		if (one->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) {
			traits.stores = true;
			traits.is_vector |= one->size >= 128;
		}
	}
	return traits;
}
