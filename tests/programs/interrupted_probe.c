/* A line of input is answered with "done" once a signal has interrupted code that is not the
 * program's. Its frame then lies, dead, on an alternate stack just above the thread's own, as
 * those of Go's preemption do. With the argument "stay" the handler never returns: it frees
 * address space above whatever sonde has mapped, and answers the other lines itself. */
#include "check.h"
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#define RESERVED_BYTES (4UL << 30)

extern char etext[], own_start[] __asm__("__executable_start");
static volatile sig_atomic_t is_spinning, has_landed;
static void *reserved;

TRACED long hot(long n)
{
	FILLER();
	return n + 1;
}

static void stay(void)
{
	CHECK(munmap(reserved, RESERVED_BYTES) == 0);
	do {
		CHECK(hot(1) == 2);
		announce_done();
	} while (await_line());
	_exit(0);
}

static void on_alarm(int, siginfo_t *, void *context)
{
	uintptr_t pc = (uintptr_t)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];

	if (!is_spinning || (pc >= (uintptr_t)own_start && pc < (uintptr_t)etext))
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, NULL);
	else if (reserved)
		stay();
	else
		has_landed = 1;
}

int main(int, char **argv)
{
	char stack[1 << 16];

	if (has_argument(argv, "stay"))
		reserved = mmap(NULL, RESERVED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
	on_signal(SIGALRM, on_alarm, SA_ONSTACK);
	announce_ready();
	while (await_line()) {
		raise(SIGALRM);
		is_spinning = 1;
		for (long n = 0; !has_landed; n++)
			CHECK(hot(n) == n + 1);
		is_spinning = has_landed = 0;
		announce_done();
	}
}
