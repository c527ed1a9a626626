/* Each line of input is answered with "done" once a signal has interrupted code that is not the
 * program's. Its frame then lies, dead, on an alternate stack just above the thread's own, as
 * those of Go's preemption do. */
#include "check.h"
#include <sys/time.h>
#include <ucontext.h>

extern char etext[], own_start[] __asm__("__executable_start");
static volatile sig_atomic_t is_spinning, has_landed;

TRACED long hot(long n)
{
	FILLER();
	return n + 1;
}

static void on_alarm(int, siginfo_t *, void *context)
{
	uintptr_t pc = (uintptr_t)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];

	if (is_spinning && (pc < (uintptr_t)own_start || pc >= (uintptr_t)etext))
		has_landed = 1;
	else
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, NULL);
}

int main(void)
{
	char stack[1 << 16];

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
