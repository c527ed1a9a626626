#include "breakpoints/code/instruction.h"

#include <Zydis/Zydis.h>
#include <string.h>

#include "agent/registers.h"
#include "arch/x86_64/breakpoints/code/encoding.h"
#include "base/macros.h"
#include "symbols/image.h"

static uint8_t register_number(ZydisRegister reg)
{
	return reg >= ZYDIS_REGISTER_RAX && reg <= ZYDIS_REGISTER_R15
	               ? (uint8_t)(reg - ZYDIS_REGISTER_RAX)
	               : NO_REGISTER;
}

/* False for the forms that a site_operand cannot express. */
static bool read_operand(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operand,
                         struct instruction *out)
{
	out->operand_at = decoded->raw.modrm.offset;
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
		out->operand = (struct site_operand){.base = register_number(operand->reg.value),
		                                     .index = NO_REGISTER};
		return out->operand.base != NO_REGISTER;
	}
	out->operand = (struct site_operand){
	        .displacement =
	                out->displacement_at ? out->target : (uint64_t)operand->mem.disp.value,
	        .base = register_number(operand->mem.base),
	        .index = register_number(operand->mem.index),
	        .shift = operand->mem.scale ? (uint8_t)__builtin_ctz(operand->mem.scale) : 0,
	        .load = true,
	};
	return decoded->address_width == 64 && operand->size == 64 &&
	       operand->mem.segment != ZYDIS_REGISTER_FS &&
	       operand->mem.segment != ZYDIS_REGISTER_GS;
}

static enum instruction_kind transfer_kind(const ZydisDecoder *decoder,
                                           const ZydisDecoderContext *context,
                                           const ZydisDecodedInstruction *decoded,
                                           struct instruction *out)
{
	bool is_call = decoded->mnemonic == ZYDIS_MNEMONIC_CALL;
	ZydisDecodedOperand operand;

	if (decoded->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR)
		return INSTRUCTION_FIXED;
	if (decoded->raw.imm[0].is_relative)
		return is_call ? INSTRUCTION_CALL : INSTRUCTION_JUMP;
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeOperands(decoder, context, decoded, &operand, 1)) ||
	    !read_operand(decoded, &operand, out))
		return INSTRUCTION_FIXED;
	return is_call ? INSTRUCTION_CALL_INDIRECT : INSTRUCTION_JUMP_INDIRECT;
}

static enum instruction_kind kind_of(const ZydisDecoder *decoder,
                                     const ZydisDecoderContext *context,
                                     const ZydisDecodedInstruction *decoded,
                                     struct instruction *out)
{
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_CALL:
	case ZYDIS_MNEMONIC_JMP:
		return transfer_kind(decoder, context, decoded, out);
	case ZYDIS_MNEMONIC_RET:
		out->pops = (uint16_t)decoded->raw.imm[0].value.u;
		return decoded->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ? INSTRUCTION_FIXED
		                                                          : INSTRUCTION_RETURN;
	case ZYDIS_MNEMONIC_JRCXZ:
	case ZYDIS_MNEMONIC_JECXZ:
	case ZYDIS_MNEMONIC_LOOP:
	case ZYDIS_MNEMONIC_LOOPE:
	case ZYDIS_MNEMONIC_LOOPNE:
		out->condition = decoded->opcode;
		return INSTRUCTION_LOOP;
	case ZYDIS_MNEMONIC_UD0:
	case ZYDIS_MNEMONIC_UD1:
	case ZYDIS_MNEMONIC_UD2:
	case ZYDIS_MNEMONIC_HLT:
		return INSTRUCTION_HALT;
	case ZYDIS_MNEMONIC_SYSCALL:
	case ZYDIS_MNEMONIC_SYSENTER:
	case ZYDIS_MNEMONIC_INT:
	case ZYDIS_MNEMONIC_INT1:
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_IRET:
	case ZYDIS_MNEMONIC_IRETD:
	case ZYDIS_MNEMONIC_IRETQ:
	case ZYDIS_MNEMONIC_XBEGIN:
		return INSTRUCTION_FIXED;
	default:
		break;
	}
	if (decoded->raw.imm[0].is_relative) {
		out->condition = decoded->opcode & 0xf;
		return decoded->meta.category == ZYDIS_CATEGORY_COND_BR ? INSTRUCTION_BRANCH
		                                                        : INSTRUCTION_FIXED;
	}
	return out->displacement_at && decoded->address_width != 64 ? INSTRUCTION_FIXED
	                                                            : INSTRUCTION_PLAIN;
}

static bool decode_known(const uint8_t *bytes, size_t available, uint64_t addr,
                         struct instruction *out)
{
	ZydisDecoder decoder;
	ZydisDecoderContext context;
	ZydisDecodedInstruction decoded;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(
	            ZydisDecoderDecodeInstruction(&decoder, &context, bytes, available, &decoded)))
		return false;
	*out = (struct instruction){
	        .addr = addr,
	        .size = decoded.length,
	        .is_padding = decoded.mnemonic == ZYDIS_MNEMONIC_NOP ||
	                      decoded.mnemonic == ZYDIS_MNEMONIC_INT3,
	};
	if (decoded.raw.imm[0].is_relative) {
		out->target = addr + decoded.length + (uint64_t)decoded.raw.imm[0].value.s;
	} else if ((decoded.attributes & ZYDIS_ATTRIB_HAS_MODRM) && decoded.raw.modrm.mod == 0 &&
	           decoded.raw.modrm.rm == 5 && decoded.raw.disp.size == 32) {
		out->target = addr + decoded.length + (uint64_t)decoded.raw.disp.value;
		out->displacement_at = decoded.raw.disp.offset;
	}
	out->kind = (uint8_t)kind_of(&decoder, &context, &decoded, out);
	return true;
}

static bool decode_rex2(const uint8_t *bytes, size_t available, uint64_t addr,
                        struct instruction *out)
{
	uint8_t twin[LONGEST_INSTRUCTION];
	bool has_new_registers;

	available = MIN_OF(available, sizeof(twin));
	memcpy(twin, bytes, available);
	if (!encoding_replace_rex2(twin, available, &has_new_registers) ||
	    !decode_known(twin, available, addr, out))
		return false;
	out->is_newer = true;
	out->is_padding = false;
	/* A hook cannot read the new registers, to see where a jump through one leads. */
	if (out->kind == INSTRUCTION_CALL_INDIRECT && has_new_registers)
		out->kind = INSTRUCTION_FIXED;
	return out->kind != INSTRUCTION_JUMP_INDIRECT || !has_new_registers;
}

static bool decode_by_encoding(const uint8_t *bytes, size_t available, uint64_t addr,
                               struct instruction *out)
{
	struct encoding encoding;
	int32_t displacement;

	if (!encoding_measure(bytes, available, &encoding))
		return false;
	*out = (struct instruction){.addr = addr,
	                            .size = encoding.size,
	                            .kind = INSTRUCTION_PLAIN,
	                            .displacement_at = encoding.displacement_at,
	                            .is_newer = true};
	if (out->displacement_at) {
		memcpy(&displacement, bytes + out->displacement_at, sizeof(displacement));
		out->target = addr + out->size + (uint64_t)displacement;
	}
	return true;
}

bool instruction_decode(const uint8_t *bytes, size_t available, uint64_t addr,
                        struct instruction *out)
{
	struct instruction newer;

	if (decode_known(bytes, available, addr, out))
		return true;
	if (!decode_rex2(bytes, available, addr, &newer) &&
	    !decode_by_encoding(bytes, available, addr, &newer))
		return false;
	*out = newer;
	return true;
}

const uint8_t *instruction_decode_in(struct image *img, uint64_t addr, struct instruction *out)
{
	size_t available;
	const uint8_t *bytes = image_bytes(img, addr, &available);

	return bytes && instruction_decode(bytes, available, addr, out) ? bytes : NULL;
}

bool instruction_may_fault(const uint8_t *bytes, size_t size)
{
	ZydisDecoder decoder;
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded, operands)))
		return true;
	if (decoded.mnemonic == ZYDIS_MNEMONIC_NOP)
		return false;
	for (const ZydisDecodedOperand *one = operands; one < operands + decoded.operand_count;
	     one++)
		if (one->type == ZYDIS_OPERAND_TYPE_MEMORY &&
		    one->mem.type != ZYDIS_MEMOP_TYPE_AGEN && one->mem.base != ZYDIS_REGISTER_RSP &&
		    one->mem.base != ZYDIS_REGISTER_RIP && one->mem.segment != ZYDIS_REGISTER_FS)
			return true;
	return false;
}
