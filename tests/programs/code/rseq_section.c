/* A restartable sequence lies in a function's first and last bytes. It must commit when left
 * alone, and the kernel must still abort it when a signal arrives inside. */
#include "check.h"
#include <sys/mman.h>
#include <sys/rseq.h>

/* Adds one to *counter and returns 1, or is aborted and returns 0. */
char try_add(struct rseq *area, const void *descriptor, long *counter);
extern const char descriptor[];
__asm__(".pushsection .text; .globl try_add; .type try_add, @function\n"
        "try_add: .cfi_startproc; xor %eax, %eax; mov %rsi, 8(%rdi)\n"
        "1: incl (%rdx)\n"
        "2: mov $1, %al; ret\n"
        ".byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
        "3: xor %eax, %eax; ret\n"
        ".cfi_endproc; .size try_add, . - try_add\n"
        ".section __rseq_cs, \"aw\"; .balign 32\n"
        "descriptor: .long 0, 0; .quad 1b, 2b - 1b, 3b; .popsection");

static long *counter;

static void unprotect(int, siginfo_t *, void *)
{
	CHECK(mprotect(counter, 4096, PROT_READ | PROT_WRITE) == 0);
}

int main(void)
{
	struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
	long calls = 0;

	counter = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	on_signal(SIGSEGV, unprotect, 0);
	for (long round = 0; __rseq_size && round < 50; round++) {
		CHECK(mprotect(counter, 4096, PROT_NONE) == 0);
		CHECK(!try_add(area, descriptor, counter));
		for (calls += 2; !try_add(area, descriptor, counter); calls++)
			CHECK(calls < 1000);
		CHECK(*counter == round + 1);
	}
	expect_calls("try_add", calls, calls);
	puts("restarted");
}
