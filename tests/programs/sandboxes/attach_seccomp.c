/* Runs under a seccomp filter that kills the process on memfd_create. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>

TRACED long work(long n)
{
	FILLER();
	return n * 5 + 1;
}

static void forbid_memfd_create(void)
{
	struct sock_filter filter[] = {
	        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
	        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void check_filter_kills(void)
{
	int status;
	pid_t child = fork();
	if (child == 0)
		_exit(syscall(SYS_memfd_create, "probe", 0));
	CHECK(waitpid(child, &status, 0) == child);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS);
}

int main(void)
{
	forbid_memfd_create();
	check_filter_kills();
	await_attach();
	for (int i = 0; i < 500; i++)
		CHECK(work(i) == i * 5 + 1);
	await_detach();
	CHECK(work(1) == 6);
	puts("alive");
}
