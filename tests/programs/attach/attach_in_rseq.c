/* The main thread stands in a restartable sequence at the attach and at the detach. Whatever takes
 * it away from there must abort the sequence: it may never go on with the kernel's guard down. */
#include "check.h"
#include <sys/rseq.h>

enum {
	ABORTED,
	FINISHED,
	UNGUARDED
};

int spin_guarded(struct rseq *area, const void *descriptor, volatile int *finished);
extern const char descriptor[];
__asm__(".pushsection .text; .globl spin_guarded; .type spin_guarded, @function\n"
        "spin_guarded: .cfi_startproc; mov %rsi, 8(%rdi)\n"
        "1: cmpq $0, 8(%rdi); je 4f; cmpl $0, (%rdx); je 1b\n"
        "2: mov $1, %eax; ret\n"
        ".byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
        "3: xor %eax, %eax; ret\n"
        "4: mov $2, %eax; ret\n"
        ".cfi_endproc; .size spin_guarded, . - spin_guarded\n"
        ".section __rseq_cs, \"aw\"; .balign 32\n"
        "descriptor: .long 0, 0; .quad 1b, 2b - 1b, 3b; .popsection");

static volatile int finished;

TRACED int work(int value)
{
	FILLER();
	return value + 1;
}

static void *serve(void *)
{
	await_attach();
	for (int i = 0; i < 100; i++)
		CHECK(work(i) == i + 1);
	await_detach();
	finished = 1;
	return NULL;
}

int main(void)
{
	struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
	pthread_t server = start_thread(serve, 0);

	for (int outcome = ABORTED; __rseq_size && outcome != FINISHED;) {
		outcome = spin_guarded(area, descriptor, &finished);
		CHECK(outcome != UNGUARDED);
	}
	join_thread(server);
	puts("guarded");
}
