/* At the first line of input, a signal interrupts code that is not the program's, and its handler
 * never returns. It frees address space above whatever sonde has mapped, and calls hot() without
 * rest. Each line is answered with "done". */
#include "check.h"
#include <poll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#define RESERVED_BYTES (4UL << 30)

extern char etext[], own_start[] __asm__("__executable_start");
static volatile sig_atomic_t is_spinning;
static void *reserved;

/* Its branch needs a short jump, and leads into the long one at its end. */
long hot(long n);
__asm__(".pushsection .text; .p2align 5\n"
        ".type before, @function; before: ret; .size before, 1; .fill 31, 1, 0xcc\n"
        ".type hot, @function; hot: mov $1, %eax; test %rdi, %rdi\n"
        "1: jz 3f; 2: add $2, %rax; add $3, %rax; add $4, %rax; 3: ret; .size hot, . - hot\n"
        ".type after, @function; after: mov $1, %eax; ret; .size after, . - after\n"
        ".data; .quad 1b, 2b; .popsection");

static void spin(void)
{
	for (int i = 0; i < 10000; i++)
		CHECK(hot(0) == 1 && hot(1) == 10);
}

static void on_alarm(int, siginfo_t *, void *context)
{
	uintptr_t pc = (uintptr_t)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];

	if (!is_spinning || (pc >= (uintptr_t)own_start && pc < (uintptr_t)etext)) {
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, NULL);
		return;
	}
	CHECK(munmap(reserved, RESERVED_BYTES) == 0);
	do {
		announce_done();
		while (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) <= 0)
			spin();
	} while (await_line());
	_exit(0);
}

int main(void)
{
	reserved = mmap(NULL, RESERVED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	on_signal(SIGALRM, on_alarm, 0);
	await_attach();
	raise(SIGALRM);
	for (is_spinning = 1;;)
		spin();
}
