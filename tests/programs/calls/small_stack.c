/* Calls traced functions, the first time too, with 512 bytes of stack above a guard page. */
#include "check.h"
#include <sys/mman.h>

TRACED long leaf(long n)
{
	FILLER();
	return n + 1;
}

TRACED long branch(long n)
{
	return leaf(n) + 1;
}

static long call_on(char *stack_top, long n)
{
	long result;

	__asm__ volatile("mov %%rsp, %%rbx; mov %2, %%rsp; call branch; mov %%rbx, %%rsp"
	                 : "=a"(result), "+D"(n), "+S"(stack_top)
	                 :
	                 : "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "memory", "cc");
	return result;
}

int main(void)
{
	char *pages = mmap(NULL, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(mprotect(pages + 4096, 4096, PROT_READ | PROT_WRITE) == 0);
	for (long n = 0; n < 100; n++)
		CHECK(call_on(pages + 4096 + 512, n) == n + 2);
	puts("fitted");
}
