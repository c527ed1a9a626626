/* usage: narrow_filter prctl|seccomp|inline [trap] [early] [may-wake]
 * Installs, in that way, a filter that kills (or traps) for all but the few calls that it makes
 * itself. That is after the first line of input, or with "early" before it is ready. For each line
 * it calls work 1000 times under a storm of signals. Another thread sleeps all the while,
 * and with "may-wake" takes an EINTR in its stride. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/time.h>

#define ALLOW(call)                                                                                \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1),                                     \
	        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static volatile long ticks;
static _Atomic int is_asleep;

TRACED long leaf(long n)
{
	FILLER();
	return n + 1;
}

static long (*volatile next)(long) = leaf;

/* Its tail call makes the probe ask the daemon about the target. */
TRACED long work(const char *text, long n)
{
	FILLER();
	return next(n + (*text == 'x'));
}

static void on_tick(int, siginfo_t *, void *)
{
	ticks++;
}

static void *sleeper(void *may_wake)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (is_asleep = 1;;)
		CHECK(syscall(SYS_nanosleep, &(struct timespec){1, 0}, NULL) == 0 || may_wake);
}

static long inline_call(long number, long a, long b, void *c)
{
	register long d __asm__("r10") = 0, e __asm__("r8") = 0;

	__asm__ volatile("syscall"
	                 : "+a"(number)
	                 : "D"(a), "S"(b), "d"(c), "r"(d), "r"(e)
	                 : "rcx", "r11", "memory");
	return number;
}

static void confine(char **argv)
{
	struct sock_filter rules[] = {
	        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	        ALLOW(read),
	        ALLOW(write),
	        ALLOW(exit_group),
	        ALLOW(rt_sigreturn),
	        ALLOW(nanosleep),
	        ALLOW(setitimer),
	        BPF_STMT(BPF_RET | BPF_K,
	                 has_argument(argv, "trap") ? SECCOMP_RET_TRAP : SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog program = {sizeof rules / sizeof *rules, rules};

	CHECK(inline_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, NULL) == 0);
	if (has_argument(argv, "prctl"))
		CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
	else if (has_argument(argv, "seccomp"))
		CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		              &program) == 0);
	else
		CHECK(inline_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0);
}

static void storm(void)
{
	struct itimerval often = {{0, 500}, {0, 500}};
	long total = 0;

	CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
	for (int round = 0; round < 10; round++) {
		for (long before = ticks; ticks == before;)
			total = leaf(total) - 1;
		for (int i = 0; i < 100; i++)
			total = work("text", total);
	}
	CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0 && total == 1000);
}

int main(int, char **argv)
{
	int is_confined = has_argument(argv, "early");

	on_signal(SIGALRM, on_tick, SA_RESTART);
	start_thread(sleeper, has_argument(argv, "may-wake"));
	while (!is_asleep)
		sleep_us(1000);
	prctl(PR_SET_PTRACER, getppid());
	if (is_confined)
		confine(argv);
	CHECK(write(1, "ready\n", 6) == 6);
	for (; await_line(); is_confined = 1) {
		work("text", 0);
		if (!is_confined)
			confine(argv);
		storm();
		CHECK(write(1, "done\n", 5) == 5);
	}
	_exit(0);
}
