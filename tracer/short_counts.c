#include "tracer/short_counts.h"

#include <linux/major.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

enum {
	/* Minor numbers of the kernel's memory devices. */
	DEVICE_ZERO = 5,
	DEVICE_FULL = 7,
	DEVICE_RANDOM = 8,
	DEVICE_URANDOM = 9,

	LARGEST_COUNT = 0x7ffff000, /* that the kernel ever returns */
};

static bool is_endless_device(pid_t tid, int fd)
{
	char path[64];
	struct stat file;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", tid, fd);
	if (stat(path, &file) || !S_ISCHR(file.st_mode) || major(file.st_rdev) != MEM_MAJOR)
		return false;
	unsigned device = minor(file.st_rdev);

	return device == DEVICE_ZERO || device == DEVICE_FULL || device == DEVICE_RANDOM ||
	       device == DEVICE_URANDOM;
}

static bool can_be_repeated(const struct cpu *cpu, pid_t tid)
{
	uint64_t args[SYSCALL_ARGUMENTS], count = cpu_result(cpu);

	cpu_syscall_arguments(cpu, args);
	switch (cpu_syscall(cpu)) {
	case SYS_getrandom:
		return count < args[1];
	case SYS_read:
	case SYS_pread64:
		return count < args[2] && is_endless_device(tid, (int)args[0]);
	case SYS_readv:
	case SYS_preadv:
	case SYS_preadv2:
		return is_endless_device(tid, (int)args[0]);
	default:
		return false;
	}
}

bool short_count_mend(struct cpu *cpu, pid_t tid)
{
	if (!cpu_result(cpu) || cpu_result(cpu) >= LARGEST_COUNT || !can_be_repeated(cpu, tid))
		return false;
	cpu_result(cpu) = (uint64_t)RESTART_NO_INTERRUPT;
	return true;
}

bool short_count_is_final(const struct cpu *cpu)
{
	return cpu_syscall(cpu) == SYS_sendfile || cpu_syscall(cpu) == SYS_splice ||
	       cpu_syscall(cpu) == SYS_copy_file_range;
}
