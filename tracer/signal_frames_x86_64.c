#include "tracer/signal_frames.h"

#include <ucontext.h>

#include "base/macros.h"
#include "base/mem.h"
#include "tracer/cpu_x86_64.h"

enum {
	SEARCHED_BYTES = 1 << 20, /* how much stack a handler may have used */
	STACKS = 4,
	SIGINFO = 38, /* the kernel's context is shorter than libc's */
	CONTEXT_WORDS = SIGINFO + 2,
	GREGS = offsetof(ucontext_t, uc_mcontext.gregs) / sizeof(uint64_t),
	FPSTATE = offsetof(ucontext_t, uc_mcontext.fpregs) / sizeof(uint64_t),
	FPSTATE_WITHIN = 1024, /* bytes above the context */
};

/* By its flags, its empty link, its code segment and its pointer to the vector registers. */
static bool is_context(const uint64_t *words, uint64_t addr)
{
	return (words[0] | 1) == 7 && !words[1] &&
	       (words[GREGS + REG_CSGSFS] & 0xffff) == CODE_SEGMENT_64 &&
	       words[FPSTATE] - addr < FPSTATE_WITHIN;
}

static bool is_of_int3(const uint64_t *words)
{
	return (uint32_t)words[SIGINFO] == SIGTRAP && (uint32_t)words[SIGINFO + 1] == SI_KERNEL;
}

void signal_frames_find(const struct memory *memory, pid_t tid, uint64_t sp, signal_frame_vec *out)
{
	uint64_t *words = mem_resize(NULL, 1, SEARCHED_BYTES);

	for (unsigned stack = 0; sp && stack < STACKS; stack++) {
		uint64_t start = ALIGN_DOWN(sp, sizeof(*words));
		size_t size = memory_read_as(memory, tid, start, words, SEARCHED_BYTES);

		sp = 0;
		for (size_t i = 0; i + CONTEXT_WORDS <= size / sizeof(*words); i++) {
			uint64_t addr = start + i * sizeof(*words);

			if (!is_context(&words[i], addr))
				continue;
			struct signal_frame frame = {
			        words[i + GREGS + REG_RIP], words[i + GREGS + REG_RSP],
			        addr + (GREGS + REG_RIP) * sizeof(*words),
			        addr + (GREGS + REG_RSP) * sizeof(*words), is_of_int3(&words[i])};

			vec_push(out, frame);
			if (!sp && (frame.sp < start || frame.sp >= start + size))
				sp = frame.sp;
		}
	}
	free(words);
}

stack_t signal_frames_altstack(const struct memory *memory, uint64_t sp)
{
	uint64_t context = sp + sizeof(uint64_t);
	stack_t stack;

	return memory_read(memory, context + offsetof(ucontext_t, uc_stack), &stack, sizeof(stack))
	               ? stack
	               : (stack_t){0};
}
