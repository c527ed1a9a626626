/* Runs in seccomp's strict mode, where any system call but read, write and exit kills it. */
#include "check.h"
#include <linux/seccomp.h>

TRACED long work(long n)
{
	FILLER();
	return n * 5 + 1;
}

int main(void)
{
	char byte;

	prctl(PR_SET_PTRACER, getppid());
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
	CHECK(write(1, "ready\n", 6) == 6 && await_line());
	for (int i = 0; i < 500; i++)
		CHECK(work(i) == i * 5 + 1);
	CHECK(write(1, "done\n", 5) == 5 && read(0, &byte, 1) == 0);
	syscall(SYS_exit, work(1) - 6);
}
