/* Calls, without rest, a function whose return needs an int3, and the one that starts at the next
 * byte. Each line of input is answered with "done". */
#include "check.h"
#include <poll.h>

long trapped(long n), jumped(void);
__asm__(".pushsection .text; .p2align 4\n"
        ".type trapped, @function; trapped: mov $1, %eax; test %rdi, %rdi\n"
        "1: jz 3f; 2: inc %eax; 3: ret; .size trapped, . - trapped\n"
        ".type jumped, @function; jumped: mov $1, %eax; mov $2, %eax; ret\n"
        ".size jumped, . - jumped; .data; .quad 1b, 2b, 3b; .popsection");

static void on_trap(int, siginfo_t *, void *)
{
	CHECK(!"a trap of sonde's reached the program");
}

int main(void)
{
	on_signal(SIGTRAP, on_trap, 0);
	announce_ready();
	for (;;) {
		for (int i = 0; i < 100; i++)
			CHECK(trapped(0) == 1 && jumped() == 2);
		if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) <= 0)
			continue;
		if (!await_line())
			return 0;
		announce_done();
	}
}
