/* The members of the kernel's structures that every library may read. Their offsets come from the
 * running kernel's BTF when a library is loaded, so their order here means nothing.
 *
 * A library that needs others declares a view of its own, whose name has three underscores and a
 * suffix, as in `struct KERNEL_TYPE task_struct___locks`. */
#pragma once

#define KERNEL_TYPE __attribute__((preserve_access_index))

struct KERNEL_TYPE ns_common {
	unsigned inum;
};

struct KERNEL_TYPE pid_namespace {
	struct ns_common ns;
};

struct KERNEL_TYPE upid {
	int nr;
	struct pid_namespace *ns;
};

struct KERNEL_TYPE pid {
	unsigned level;
	struct upid numbers[1];
};

struct KERNEL_TYPE task_struct {
	int pid, tgid;
	unsigned flags;
	char comm[16];
	struct task_struct *group_leader, *real_parent;
	struct pid *thread_pid;
	struct mm_struct *mm;
};
