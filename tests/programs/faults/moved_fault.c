/* Faults in instructions that a probe moves. The handler requires the original pc and address,
 * then has the instruction retried ("retry") or skipped ("skip"). With "nodefer", it runs with
 * nothing blocked, on a stack that lies just above the one that faults. */
#include "faults.h"

static const struct fault *volatile expected;
static volatile int retry, faults;

static void handler(int number, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	const char *address = info->si_addr;

	CHECK(registers[REG_RIP] == (greg_t)expected->at);
	if (number == SIGSEGV)
		CHECK(address >= guarded && address < guarded + sizeof guarded);
	else
		CHECK(address == expected->at);
	faults++;
	if (retry) {
		protect(PROT_READ);
	} else {
		registers[REG_RAX] = 41;
		registers[REG_RIP] = (greg_t)expected->after;
	}
}

static void provoke(const struct fault *fault)
{
	int before = faults;

	expected = fault;
	protect(PROT_NONE);
	CHECK(fault->function(guarded) == 42 && faults == before + 1);
}

int main(int, char **argv)
{
	static const struct fault others[] = {FAULT(illegal), FAULT(divide)};
	char stack[1 << 16];

	retry = has_argument(argv, "retry");
	CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
	on_signal(SIGSEGV, handler, has_argument(argv, "nodefer") ? SA_NODEFER | SA_ONSTACK : 0);
	on_signal(SIGILL, handler, 0);
	on_signal(SIGFPE, handler, 0);
	for (int round = 0; round < 50; round++) {
		for (int i = 0; i < PAGE_FAULTS; i++)
			if (retry || page_faults[i].function != jump_through)
				provoke(&page_faults[i]);
		for (int i = 0; !retry && i < 2; i++)
			provoke(&others[i]);
	}
	printf("%d faults\n", faults);
}
