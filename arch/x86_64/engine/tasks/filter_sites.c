/* Searches the bytes for `syscall`, and then follows constants through the registers down to it. */
#include "engine/tasks/filter_sites.h"

#include <Zydis/Zydis.h>
#include <emmintrin.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "symbols/image.h"

enum {
	CHUNK_BYTES = 64 << 10,
	NEAR_BYTES = 128, /* decoding that starts this far back is in step by then */
	FAR_BYTES = 64 << 10,
	GENERAL_REGISTERS = 16,
	NO_NUMBER = GENERAL_REGISTERS,
	KEPT_BY_CALLS = 1 << X86_RBX | 1 << X86_RBP | 0xf << X86_R12,
	/* Those in which C or Go may hand a wrapper the number of a call. */
	MAY_BRING_NUMBER = 1 << X86_RDI | 1 << X86_RSI | 1 << X86_RAX,
	SET_BY_WRAPPERS = 1 << X86_RAX | 1 << X86_RDI | 1 << X86_RSI | 1 << X86_R10,
};

struct value {
	enum {
		VALUE_ANY,
		VALUE_CONSTANT,
		VALUE_HOISTED, /* one of the function's constants, set before a jump came in */
	} kind;
	uint64_t number;
};

/* A walk down to one system call. A run is a stretch of it with no jump or return. */
struct walk {
	struct value registers[GENERAL_REGISTERS];
	uint32_t moved_in_run; /* the registers that a mov has set */
	bool has_met_number;   /* prctl's or seccomp's, on its way into any register */
	uint64_t run_start;
	uint64_t last; /* the latest instruction, or 0 if no probe can follow it */
};

static bool is_filter_call(uint64_t number)
{
	return number == SYS_prctl || number == SYS_seccomp;
}

static void start_run(struct walk *walk, uint64_t addr)
{
	for (unsigned i = 0; i < GENERAL_REGISTERS; i++)
		walk->registers[i].kind = MAY_BRING_NUMBER >> i & 1 ? VALUE_ANY : VALUE_HOISTED;
	walk->moved_in_run = 0;
	walk->run_start = addr;
	walk->last = 0;
}

static unsigned number_of(const ZydisDecodedOperand *operand)
{
	if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
		return NO_NUMBER;
	ZydisRegister whole =
	        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);

	return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15
	               ? (unsigned)(whole - ZYDIS_REGISTER_RAX)
	               : NO_NUMBER;
}

static bool is_move(ZydisMnemonic mnemonic)
{
	return mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_MOVSXD;
}

/* What an instruction leaves in its first operand. */
static struct value result_of(const struct walk *walk, ZydisMnemonic mnemonic,
                              const ZydisDecodedOperand *operands)
{
	const ZydisDecodedOperand *to = &operands[0], *from = &operands[1];

	if (to->size >= 32 && is_move(mnemonic) && from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return (struct value){VALUE_CONSTANT, from->imm.value.u};
	if (to->size >= 32 && is_move(mnemonic) && number_of(from) != NO_NUMBER)
		return walk->registers[number_of(from)];
	if (to->size >= 32 && mnemonic == ZYDIS_MNEMONIC_XOR && number_of(from) == number_of(to))
		return (struct value){VALUE_CONSTANT, 0};
	return (struct value){VALUE_ANY, 0};
}

static void follow(struct walk *walk, uint64_t addr, const ZydisDecodedInstruction *instruction,
                   const ZydisDecodedOperand *operands)
{
	ZydisMnemonic mnemonic = instruction->mnemonic;

	for (unsigned i = 0; i < instruction->operand_count; i++) {
		unsigned number = number_of(&operands[i]);

		if (number == NO_NUMBER || !(operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		struct value value = i ? (struct value){0} : result_of(walk, mnemonic, operands);

		walk->registers[number] = value;
		walk->moved_in_run |= (uint32_t)is_move(mnemonic) << number;
		walk->has_met_number |=
		        value.kind == VALUE_CONSTANT && is_filter_call(value.number);
	}
	walk->last = addr;
	if (mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
		walk->registers[X86_RAX].kind = VALUE_ANY;
		walk->last = 0;
	} else if (mnemonic == ZYDIS_MNEMONIC_CALL) {
		for (unsigned i = 0; i < GENERAL_REGISTERS; i++)
			if (!(KEPT_BY_CALLS >> i & 1))
				walk->registers[i].kind = VALUE_ANY;
		walk->last = 0;
	} else if (mnemonic == ZYDIS_MNEMONIC_RET || mnemonic == ZYDIS_MNEMONIC_JMP ||
	           mnemonic == ZYDIS_MNEMONIC_INT3 || mnemonic == ZYDIS_MNEMONIC_UD2 ||
	           mnemonic == ZYDIS_MNEMONIC_HLT ||
	           (mnemonic == ZYDIS_MNEMONIC_NOP && addr == walk->run_start)) {
		start_run(walk, addr + instruction->length);
	}
}

/* Decodes the `size` bytes before `end`, and follows them if there is a walk. False if no
 * instruction ends there. */
static bool decode_to(const uint8_t *bytes, size_t size, uint64_t end, struct walk *walk)
{
	ZydisDecoder decoder;
	size_t at = 0;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (walk)
		start_run(walk, end - size);
	else
		ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
	while (at < size) {
		ZydisDecodedInstruction instruction;
		ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
		size_t left = size - at;
		ZyanStatus status = walk ? ZydisDecoderDecodeFull(&decoder, bytes + at, left,
		                                                  &instruction, operands)
		                         : ZydisDecoderDecodeInstruction(&decoder, NULL, bytes + at,
		                                                         left, &instruction);

		if (status == ZYDIS_STATUS_NO_MORE_DATA)
			return false;
		at += ZYAN_SUCCESS(status) ? instruction.length : 1;
		if (walk && ZYAN_SUCCESS(status))
			follow(walk, end - left, &instruction, operands);
		else if (walk)
			start_run(walk, end - left + 1);
	}
	return true;
}

static bool is_other_call(const struct walk *walk)
{
	struct value call = walk->registers[X86_RAX], first = walk->registers[X86_RDI];

	if (call.kind != VALUE_CONSTANT)
		return false;
	return !walk->has_met_number || (call.number == SYS_prctl && first.kind == VALUE_CONSTANT &&
	                                 first.number != PR_SET_SECCOMP);
}

/* Where nothing says that the bytes are code, only the usual forms of a call are believed. */
static bool is_surely_code(const struct walk *walk)
{
	struct value call = walk->registers[X86_RAX];

	return call.kind == VALUE_CONSTANT
	               ? is_filter_call(call.number)
	               : (walk->moved_in_run & SET_BY_WRAPPERS) == SET_BY_WRAPPERS;
}

/* `near` is the `size` bytes before what may be a system call at addr. */
static void examine(struct image *img, const uint8_t *near, size_t size, uint64_t addr,
                    filter_site_vec *out)
{
	struct walk walk = {0};

	if (!decode_to(near, size, addr, NULL) || !decode_to(near, size, addr, &walk) ||
	    is_other_call(&walk))
		return;
	const struct code_range *range = image_range_at(img, addr);

	if (range && addr - range->addr <= FAR_BYTES) {
		size_t available;
		const uint8_t *bytes = image_bytes(img, range->addr, &available);

		walk = (struct walk){0};
		if (available < addr - range->addr ||
		    !decode_to(bytes, addr - range->addr, addr, &walk) || is_other_call(&walk))
			return;
	}
	if (walk.last && (range || is_surely_code(&walk)) &&
	    (walk.has_met_number || walk.registers[X86_RAX].kind == VALUE_ANY))
		vec_push(out, (struct filter_site){walk.last, range ? 0 : walk.run_start});
}

/* The first place from `at` on that has the instruction's two bytes, or else `size`. */
static size_t find_opcode(const uint8_t *bytes, size_t at, size_t size)
{
	for (; at + sizeof(__m128i) < size; at += sizeof(__m128i)) {
		__m128i first = _mm_loadu_si128((const __m128i *)(bytes + at));
		__m128i second = _mm_loadu_si128((const __m128i *)(bytes + at + 1));

		if (_mm_movemask_epi8(_mm_and_si128(_mm_cmpeq_epi8(first, _mm_set1_epi8(0x0f)),
		                                    _mm_cmpeq_epi8(second, _mm_set1_epi8(0x05)))))
			break;
	}
	for (; at + 1 < size; at++)
		if (bytes[at] == 0x0f && bytes[at + 1] == 0x05)
			return at;
	return size;
}

static void search_chunk(struct image *img, const struct segment *segment, uint64_t offset,
                         uint64_t end, filter_site_vec *out)
{
	size_t lead = MIN_OF(offset, (uint64_t)NEAR_BYTES);
	size_t size = lead + MIN_OF(end - offset, (uint64_t)CHUNK_BYTES + 1);
	uint8_t *bytes = image_copy_bytes(img, segment, offset - lead, size);

	for (size_t at = lead; bytes && (at = find_opcode(bytes, at, size)) < size; at++) {
		size_t near = MIN_OF(at, (size_t)NEAR_BYTES);

		examine(img, bytes + at - near, near, segment->addr + offset - lead + at, out);
	}
	free(bytes);
}

void filter_sites_find(struct image *img, filter_site_vec *out)
{
	uint64_t start, end;
	size_t count;

	image_code_bounds(img, &start, &end);
	for (const struct segment *segment = image_segments(img, &count); count--; segment++) {
		if (!segment->executable || end <= segment->addr)
			continue;
		uint64_t limit = MIN_OF(end - segment->addr, segment->file_size);

		for (uint64_t offset = MAX_OF(start, segment->addr) - segment->addr; offset < limit;
		     offset += CHUNK_BYTES)
			search_chunk(img, segment, offset, limit, out);
	}
}
