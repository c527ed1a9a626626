/* usage: sandbox docker|systemd|no-new-code COMMAND...
 * Runs a command under a seccomp filter like Docker's default, which refuses what it does not
 * list, or like systemd's @system-service with MemoryDenyWriteExecute, which kills. The last
 * refuses only to map code that is in no file. */
#include "check.h"
#include <seccomp.h>
#include <sys/mman.h>

enum {
	SET_MDWE = 65,
	MDWE_REFUSE_EXEC_GAIN = 1
};

static char service_calls[] =
        "accept accept4 access alarm arch_prctl bind brk capget chdir chmod clock_getres "
        "clock_gettime clock_nanosleep clone clone3 close close_range connect dup dup2 dup3 "
        "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 execve exit "
        "exit_group "
        "faccessat faccessat2 fadvise64 fallocate fchmod fcntl fdatasync flock fork fstat fstatfs "
        "fsync ftruncate futex get_robust_list getcpu getcwd getdents64 getegid geteuid getgid "
        "getpeername getpgid getpid getppid getpriority getrandom getrlimit getrusage getsockname "
        "getsockopt gettid gettimeofday getuid ioctl kill listen lseek lstat madvise membarrier "
        "memfd_create mkdir mlock mremap msync munmap nanosleep newfstatat open openat pause pipe "
        "pipe2 poll ppoll prctl pread64 prlimit64 pselect6 pwrite64 read readlink readlinkat readv "
        "recvfrom recvmsg rename restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask "
        "rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo "
        "sched_getaffinity sched_yield select sendmsg sendto set_robust_list set_tid_address "
        "setitimer setpriority setsockopt shutdown sigaltstack socket socketpair stat statfs statx "
        "sysinfo tgkill time timer_create timer_delete timer_settime umask uname unlink vfork "
        "wait4 "
        "waitid write writev";

static void rule(scmp_filter_ctx filter, uint32_t action, int call, int mask, int value)
{
	CHECK(seccomp_rule_add(filter, action, call, 1, SCMP_A2(SCMP_CMP_MASKED_EQ, mask, value)) ==
	      0);
}

static void deny_write_execute(scmp_filter_ctx filter)
{
	const int both = PROT_WRITE | PROT_EXEC;

	rule(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(mmap), both, both);
	rule(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), both, PROT_WRITE);
	rule(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), both, PROT_EXEC);
	rule(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), both, 0);
	rule(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(mprotect), PROT_EXEC, PROT_EXEC);
	rule(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), PROT_EXEC, 0);
	prctl(SET_MDWE, MDWE_REFUSE_EXEC_GAIN, 0, 0, 0); /* Only kernels from 6.3 have it. */
}

static scmp_filter_ctx refuse_new_code(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	CHECK(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(mmap), 2,
	                       SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, PROT_EXEC),
	                       SCMP_A3(SCMP_CMP_MASKED_EQ, MAP_ANONYMOUS, MAP_ANONYMOUS)) == 0);
	return filter;
}

static scmp_filter_ctx confine_service(int docker)
{
	scmp_filter_ctx filter =
	        seccomp_init(docker ? SCMP_ACT_ERRNO(EPERM) : SCMP_ACT_KILL_PROCESS);

	for (char *name = strtok(service_calls, " "); name; name = strtok(NULL, " "))
		CHECK(seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name),
		                       0) == 0);
	if (docker) {
		CHECK(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 0) == 0);
		CHECK(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), 0) == 0);
	} else {
		deny_write_execute(filter);
	}
	return filter;
}

int main(int argc, char **argv)
{
	CHECK(argc > 2);
	scmp_filter_ctx filter = strcmp(argv[1], "no-new-code")
	                                 ? confine_service(!strcmp(argv[1], "docker"))
	                                 : refuse_new_code();

	CHECK(seccomp_load(filter) == 0);
	execvp(argv[2], argv + 2);
	return 127;
}
