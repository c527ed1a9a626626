/* x86-64's side of kernel/programs/stacks_data.h. */
#pragma once

enum {
	/* The words of the kernel's struct pt_regs. */
	USER_FP = 4,
	USER_SYSTEM_CALL = 15,
	USER_PC = 16,
	USER_CODE_SEGMENT = 17,
	USER_SP = 19,
	USER_REGISTER_WORDS = 21,

	/* Those of a signal's frame. */
	SIGNAL_FP = 15,
	SIGNAL_SP = 20,
	SIGNAL_PC = 21,

	USER_ADDRESS_BITS = 47,
	CODE_SEGMENT_OF_64_BITS = 0x33,
};

#define USER_IS_NATIVE(registers)                                                                  \
	((uint16_t)(registers)[USER_CODE_SEGMENT] == CODE_SEGMENT_OF_64_BITS)

#ifdef __bpf__
#include "kernel/programs/program.h"

struct KERNEL_TYPE memory_context {
	uint64_t ctx_id;
};

struct KERNEL_TYPE mm_struct___machine {
	struct memory_context context;
};

struct KERNEL_TYPE thread_struct___machine {
	uint64_t fsbase;
};

struct KERNEL_TYPE task_struct___machine {
	struct thread_struct___machine thread;
};

/* No other address space has had this number. */
static __always_inline uint64_t machine_space_serial(const void *mm)
{
	return BPF_CORE_READ((const struct mm_struct___machine *)mm, context.ctx_id);
}

static __always_inline uint64_t machine_thread_pointer(uint64_t task)
{
	return BPF_CORE_READ((const struct task_struct___machine *)task, thread.fsbase);
}
#endif
