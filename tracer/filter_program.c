#include "tracer/filter_program.h"

#include <stdbool.h>
#include <string.h>

struct machine {
	uint32_t a, x, memory[BPF_MEMWORDS];
};

static bool load(const struct machine *machine, const struct sock_filter *step,
                 const struct seccomp_data *call, uint32_t *out)
{
	switch (BPF_MODE(step->code)) {
	case BPF_ABS:
		if (BPF_SIZE(step->code) != BPF_W || step->k > sizeof(*call) - sizeof(*out))
			return false;
		memcpy(out, (const char *)call + step->k, sizeof(*out));
		return true;
	case BPF_LEN:
		*out = sizeof(*call);
		return true;
	case BPF_IMM:
		*out = step->k;
		return true;
	case BPF_MEM:
		*out = machine->memory[step->k % BPF_MEMWORDS];
		return step->k < BPF_MEMWORDS;
	default:
		return false;
	}
}

static bool compute(uint32_t *a, unsigned operation, uint32_t operand)
{
	switch (operation) {
	case BPF_ADD:
		*a += operand;
		return true;
	case BPF_SUB:
		*a -= operand;
		return true;
	case BPF_MUL:
		*a *= operand;
		return true;
	case BPF_DIV:
		*a /= operand ? operand : 1;
		return operand;
	case BPF_AND:
		*a &= operand;
		return true;
	case BPF_OR:
		*a |= operand;
		return true;
	case BPF_XOR:
		*a ^= operand;
		return true;
	case BPF_LSH:
		*a <<= operand % 32;
		return true;
	case BPF_RSH:
		*a >>= operand % 32;
		return true;
	case BPF_NEG:
		*a = -*a;
		return true;
	default:
		return false;
	}
}

/* How many instructions a jump skips. */
static uint32_t jump(const struct sock_filter *step, uint32_t a, uint32_t operand)
{
	switch (BPF_OP(step->code)) {
	case BPF_JA:
		return step->k;
	case BPF_JEQ:
		return a == operand ? step->jt : step->jf;
	case BPF_JGT:
		return a > operand ? step->jt : step->jf;
	case BPF_JGE:
		return a >= operand ? step->jt : step->jf;
	case BPF_JSET:
		return a & operand ? step->jt : step->jf;
	default:
		return UINT32_MAX;
	}
}

uint32_t filter_program_run(const struct sock_filter *code, size_t count,
                            const struct seccomp_data *call)
{
	struct machine machine = {0};
	bool is_valid = true;

	for (size_t next = 0; is_valid && next < count;) {
		const struct sock_filter *step = &code[next++];
		unsigned class = BPF_CLASS(step->code);
		uint32_t operand = BPF_SRC(step->code) == BPF_X ? machine.x : step->k;

		switch (class) {
		case BPF_LD:
		case BPF_LDX:
			is_valid = load(&machine, step, call,
			                class == BPF_LD ? &machine.a : &machine.x);
			break;
		case BPF_ST:
		case BPF_STX:
			is_valid = step->k < BPF_MEMWORDS;
			machine.memory[step->k % BPF_MEMWORDS] =
			        class == BPF_ST ? machine.a : machine.x;
			break;
		case BPF_ALU:
			is_valid = compute(&machine.a, BPF_OP(step->code), operand);
			break;
		case BPF_JMP:
			next += jump(step, machine.a, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(step->code) == BPF_A ? machine.a : step->k;
		default:
			if (BPF_MISCOP(step->code) == BPF_TAX)
				machine.x = machine.a;
			else
				machine.a = machine.x;
		}
	}
	return SECCOMP_RET_KILL_PROCESS;
}
