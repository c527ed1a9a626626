/* Jump tables and .cold parts: jumps that look like exits, and exits outside the function. */
#include "check.h"

static volatile long complaints;

TRACED __attribute__((cold)) void complain(void)
{
	complaints++;
}

TRACED long dispatch(int op, long n)
{
	switch (op) {
	case 0:
		return n + 7;
	case 1:
		return n * 3;
	case 2:
		return n ^ 0x55;
	case 3:
		return n >> 1;
	case 4:
		return n;
	case 5:
		return -n;
	case 6:
		return n % 1000;
	default:
		return n - op;
	}
}

/* The unlikely branch moves to rejoins.cold, and jumps back to a sleep in the hot part. */
TRACED long rejoins(long n)
{
	if (n % 4 == 0)
		complain();
	sleep_us(1000);
	return n + 1;
}

/* Spelt out, since gcc's choice varies: this cold part has a ret of its own. */
long ends_cold(long n);
__asm__(".pushsection .text\n"
        ".globl ends_cold; .type ends_cold, @function\n"
        "ends_cold: .cfi_startproc; test $1, %edi; jnz ends_cold.cold; lea 1(%rdi), %rax; ret\n"
        ".cfi_endproc; .size ends_cold, . - ends_cold\n"
        ".section .text.unlikely; .type ends_cold.cold, @function\n"
        "ends_cold.cold: .cfi_startproc; lea 2(%rdi), %rax; ret\n"
        ".cfi_endproc; .size ends_cold.cold, . - ends_cold.cold\n"
        ".popsection");

int main(void)
{
	long n = 1;
	for (int i = 0; i < 800; i++)
		n = dispatch(i % 8, n);
	for (int i = 0; i < 40; i++)
		CHECK(rejoins(i) == i + 1 && ends_cold(i) == i + 1 + i % 2);
	CHECK(n == 93 && complaints == 10);
	printf("%ld\n", n);
}
