/* A fault's handler notes the pc, and leaves without going back: by "longjmp", by a longjmp that
 * makes no system call ("nodefer"), or by a "return" to another place. The program then jumps to
 * that pc, with a good pointer. All this happens on the thread's own stack. */
#include "check.h"
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

int load_early(int *);

static int guarded[1024] __attribute__((aligned(4096)));
static int readable = 41;
static char **arguments;
static sigjmp_buf escape;
static volatile greg_t pc;

/* It does what load_early has done before the fault, and goes on there. */
int resume_load(int *, greg_t);
__asm__(".pushsection .text; resume_load: push %rbx; jmp *%rsi; .popsection");

static int give_up(void)
{
	return 0;
}

static void on_fault(int, siginfo_t *, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	pc = registers[REG_RIP];
	if (!has_argument(arguments, "return"))
		siglongjmp(escape, 1);
	registers[REG_RIP] = (greg_t)give_up;
	registers[REG_RSP] += 8;
}

int main(int, char **argv)
{
	arguments = argv;
	on_signal(SIGSEGV, on_fault, has_argument(argv, "nodefer") ? SA_NODEFER : 0);
	CHECK(mprotect(guarded, sizeof(guarded), PROT_NONE) == 0);
	await_attach();
	if (!sigsetjmp(escape, !has_argument(arguments, "nodefer")))
		CHECK(load_early(guarded) == 0);
	CHECK(resume_load(&readable, pc) == 42);
	await_detach();
}
