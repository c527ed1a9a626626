#include "arch/x86_64/symbols/constants.h"

/* By their encodings. */
enum {
	RAX = 0,
	RBX = 3,
	RBP = 5,
	RSI = 6,
	RDI = 7,
	R12 = 12,
	PRESERVED_BY_CALLS = 1 << RBX | 1 << RBP | 0xf << R12,
};

static unsigned number_of(const ZydisDecodedOperand *operand)
{
	if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
		return NOT_GENERAL;
	ZydisRegister whole =
	        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);

	return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15
	               ? (unsigned)(whole - ZYDIS_REGISTER_RAX)
	               : NOT_GENERAL;
}

/* What the instruction leaves in its first operand. */
static struct constant result_of(const struct constants *constants, const struct decoding *at)
{
	const ZydisDecodedOperand *to = &at->operands[0], *from = &at->operands[1];
	ZydisMnemonic mnemonic = at->instruction.mnemonic;
	bool moves = mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_MOVSXD;

	if (to->size < 32)
		return (struct constant){0};
	if (moves && from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return (struct constant){VALUE_CONSTANT, from->imm.value.u};
	if (moves && number_of(from) != NOT_GENERAL)
		return constants->registers[number_of(from)];
	if (moves && from->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return (struct constant){.kind = VALUE_LOADED};
	if (mnemonic == ZYDIS_MNEMONIC_XOR && number_of(from) == number_of(to))
		return (struct constant){VALUE_CONSTANT, 0};
	return (struct constant){0};
}

/* One that may bring the number of a system call. */
static bool is_argument(unsigned number)
{
	return number == RDI || number == RSI;
}

struct constants constants_begin(void)
{
	struct constants constants;

	for (unsigned i = 0; i < GENERAL_REGISTERS; i++)
		constants.registers[i] =
		        (struct constant){is_argument(i) ? VALUE_ARGUMENT : VALUE_INHERITED, i};
	return constants;
}

unsigned constants_follow(struct constants *constants, const struct decoding *at)
{
	unsigned first = NOT_GENERAL;

	for (unsigned i = 0; i < at->instruction.operand_count; i++) {
		unsigned number = number_of(&at->operands[i]);

		if (number == NOT_GENERAL ||
		    !(at->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		constants->registers[number] = i ? (struct constant){0} : result_of(constants, at);
		first = i ? first : number;
	}
	if (at->instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL)
		constants->registers[RAX] = (struct constant){0};
	/* If code reads an argument after a call, that call does not return, and a function starts.
	 */
	for (unsigned i = 0; i < GENERAL_REGISTERS; i++)
		if (!decoding_goes_on(at))
			constants->registers[i] = (struct constant){VALUE_INHERITED, i};
		else if (at->instruction.mnemonic == ZYDIS_MNEMONIC_CALL &&
		         !(PRESERVED_BY_CALLS >> i & 1))
			constants->registers[i] = (struct constant){
			        is_argument(i) ? VALUE_ARGUMENT : VALUE_UNKNOWN, i};
	return first;
}
