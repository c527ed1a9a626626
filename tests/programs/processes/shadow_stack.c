/* Asks for a shadow stack in the middle of its work, as a C library does at its start, and says
 * whether it is still traced then. Most machines refuse the request, which makes no difference. */
#include "check.h"

enum {
	ARCH_SHSTK_ENABLE = 0x5001,
	ARCH_SHSTK_SHSTK = 1,
};

TRACED long leaf(long n)
{
	FILLER();
	return n + 1;
}

TRACED long work(long n)
{
	return leaf(n) + 1;
}

static int is_traced(void)
{
	char text[4096] = "";
	FILE *status = fopen("/proc/self/status", "r");

	CHECK(status && fread(text, 1, sizeof(text) - 1, status));
	fclose(status);
	return !strstr(text, "TracerPid:\t0\n");
}

int main(void)
{
	long result = SYS_arch_prctl;

	CHECK(work(0) == 2);
	__asm__ volatile("syscall"
	                 : "+a"(result)
	                 : "D"((long)ARCH_SHSTK_ENABLE), "S"((long)ARCH_SHSTK_SHSTK)
	                 : "rcx", "r11", "memory");
	CHECK(work(1) == 3);
	puts(is_traced() ? "traced" : "let go");
	exit(7); /* main's return address is not on the shadow stack */
}
