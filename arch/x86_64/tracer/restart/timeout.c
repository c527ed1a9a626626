#include "tracer/restart/timeout.h"

#include <Zydis/Zydis.h>
#include <poll.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/macros.h"
#include "tracer/restart/stubs.h"

enum {
	MOST_INSTRUCTIONS = 200,
	FOURTH_ARGUMENT = 3,
	FIFTH_ARGUMENT = 4,
};

/* On the thread's stack, under the red zone. */
struct stub_frame {
	uint64_t rdi, rsi, rdx, r10, r8, rip;
	int64_t result_for_zero;
	int64_t call_if_positive; /* to make at the original instruction; -1 for none */
	union {
		struct timespec timeout;
		struct pollfd poll;
	};
	struct ring_wait ring;
};

__asm__(".pushsection .rodata\n"
        ".globl timeout_stub; .hidden timeout_stub\n"
        "timeout_stub:\n"
        "	syscall\n"
        "	pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %rcx\n"
        "	test %rax, %rax; js 2f; jnz 1f\n"
        "	mov (%rsp), %rax; jmp 2f\n"
        "1:	cmpq $0, 8(%rsp); js 2f\n"
        "	mov 8(%rsp), %rax; sub $2, %rcx\n"
        "2:	push %r11; popf\n"
        "	lea 184(%rsp), %rsp\n"
        "	jmp *%rcx\n"
        "	.org timeout_stub + 64\n"
        ".popsection");
_Static_assert(sizeof(struct stub_frame) - offsetof(struct stub_frame, result_for_zero) +
                               RED_ZONE_SIZE ==
                       184,
               "the stub drops that many bytes");

static bool is_r10(ZydisRegister name)
{
	return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) ==
	       ZYDIS_REGISTER_R10;
}

enum use {
	UNUSED,
	OVERWRITTEN,
	READ
};

static enum use use_of_r10(const ZydisDisassembledInstruction *instruction)
{
	enum use use = UNUSED;

	if (instruction->info.mnemonic == ZYDIS_MNEMONIC_SYSCALL)
		return READ;
	for (size_t i = 0; i < instruction->info.operand_count; i++) {
		const ZydisDecodedOperand *operand = &instruction->operands[i];

		if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
		    (is_r10(operand->mem.base) || is_r10(operand->mem.index)))
			return READ;
		if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER || !is_r10(operand->reg.value))
			continue;
		if (operand->actions != ZYDIS_OPERAND_ACTION_WRITE || operand->size < 32)
			return READ;
		use = OVERWRITTEN;
	}
	return use;
}

/* Whether the code from pc on may read r10. No call or return keeps that register, so a library's
 * wrapper never does. A system call that is inlined into a loop may. */
static bool may_read_r10(const struct memory *memory, uint64_t pc)
{
	uint64_t branches[MOST_INSTRUCTIONS + 1] = {pc};
	size_t count = 1;

	for (unsigned seen = 0; count; seen++) {
		uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
		ZydisDisassembledInstruction instruction;

		pc = branches[--count];
		if (seen == MOST_INSTRUCTIONS || !memory_read(memory, pc, bytes, sizeof(bytes)) ||
		    ZYAN_FAILED(ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, pc, bytes,
		                                      sizeof(bytes), &instruction)))
			return true;
		ZydisInstructionCategory category = instruction.info.meta.category;
		enum use use = use_of_r10(&instruction);

		if (use == READ)
			return true;
		if (use == OVERWRITTEN || category == ZYDIS_CATEGORY_CALL ||
		    category == ZYDIS_CATEGORY_RET)
			continue;
		pc += instruction.info.length;
		if (category != ZYDIS_CATEGORY_UNCOND_BR)
			branches[count++] = pc;
		if (category != ZYDIS_CATEGORY_UNCOND_BR && category != ZYDIS_CATEGORY_COND_BR)
			continue;
		if (instruction.operands[0].type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
			return true;
		branches[count++] = pc + instruction.operands[0].imm.value.u;
	}
	return false;
}

static unsigned long long *argument_of(struct cpu *cpu, unsigned index)
{
	struct user_regs_struct *r = &cpu->regs;

	return (unsigned long long *[]){&r->rdi, &r->rsi, &r->rdx, &r->r10, &r->r8}[index];
}

/* Completes `frame`, pushes it and sends the thread to the stub. Returns the address of the frame's
 * timeout, or 0. If an earlier trace left the thread in the stub, only the timeout in its frame
 * is replaced. */
static uint64_t enter_stub(const struct waiter *waiter, struct stub_frame frame)
{
	struct user_regs_struct *r = &waiter->cpu->regs;
	uint64_t stub = stubs_plant(STUB_WAIT, waiter->memory, waiter->tid);
	uint64_t sp = r->rsp - RED_ZONE_SIZE - sizeof(frame),
	         last = offsetof(struct stub_frame, timeout);

	if (!stub)
		return 0;
	if (r->rip == stub + SYSCALL_SIZE)
		return frame.call_if_positive < 0 &&
		                       memory_write(waiter->memory, r->rsp + last, &frame.timeout,
		                                    sizeof(frame.timeout))
		               ? r->rsp + last
		               : 0;
	frame.rdi = r->rdi;
	frame.rsi = r->rsi;
	frame.rdx = r->rdx;
	frame.r10 = r->r10;
	frame.r8 = r->r8;
	frame.rip = r->rip;
	if (!memory_write_as(waiter->memory, waiter->tid, sp, &frame, sizeof(frame)))
		return 0;
	r->rsp = sp;
	r->rip = stub + SYSCALL_SIZE;
	return sp + last;
}

static uint64_t milliseconds(uint64_t ns)
{
	return MIN_OF((ns + NS_PER_MS - 1) / NS_PER_MS, INT32_MAX);
}

bool timeout_shorten_ms(const struct waiter *waiter, unsigned argument, uint64_t left_ns)
{
	if ((argument != FOURTH_ARGUMENT || may_read_r10(waiter->memory, cpu_pc(waiter->cpu))) &&
	    !enter_stub(waiter, (struct stub_frame){.call_if_positive = -1}))
		return false;
	*argument_of(waiter->cpu, argument) = milliseconds(left_ns);
	return true;
}

bool timeout_shorten_timespec(const struct waiter *waiter, unsigned argument, uint64_t left_ns)
{
	uint64_t timeout =
	        enter_stub(waiter, (struct stub_frame){.call_if_positive = -1,
	                                               .timeout = clock_timespec(left_ns)});

	if (timeout)
		*argument_of(waiter->cpu, argument) = timeout;
	return timeout;
}

bool timeout_shorten_ring(const struct waiter *waiter, struct ring_wait wait, uint64_t left_ns)
{
	struct cpu cpu = *waiter->cpu;

	if (!timeout_shorten_timespec(&(struct waiter){waiter->tid, &cpu, waiter->memory},
	                              FIFTH_ARGUMENT, left_ns))
		return false;
	wait.timeout = cpu.regs.r8;
	cpu.regs.r8 += offsetof(struct stub_frame, ring) - offsetof(struct stub_frame, timeout);
	if (!memory_write(waiter->memory, cpu.regs.r8, &wait, sizeof(wait)))
		return false;
	*waiter->cpu = cpu;
	return true;
}

bool timeout_shorten_by_polling(const struct waiter *waiter, short events, int timed_out,
                                uint64_t left_ns)
{
	struct user_regs_struct *r = &waiter->cpu->regs;
	uint64_t poll =
	        enter_stub(waiter, (struct stub_frame){.result_for_zero = timed_out,
	                                               .call_if_positive = (int64_t)r->orig_rax,
	                                               .poll = {(int)r->rdi, events, 0}});

	if (!poll)
		return false;
	r->orig_rax = SYS_poll;
	r->rdi = poll;
	r->rsi = 1;
	r->rdx = milliseconds(left_ns);
	return true;
}
