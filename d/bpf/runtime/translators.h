/* What the translators in d/library/ ask for, because it takes a loop or must not fault. */
#pragma once
#include "d/bpf/runtime/memory.h"

enum {
	PATH_STEPS_MAX = 2048
};

struct KERNEL_TYPE dentry___names {
	struct dentry___names *d_parent;
	struct {
		uint32_t len;
		const char *name;
	} d_name;
};

struct KERNEL_TYPE vfsmount___names {
	struct dentry___names *mnt_root;
};

struct KERNEL_TYPE mount___names {
	struct mount___names *mnt_parent;
	struct dentry___names *mnt_mountpoint;
	struct vfsmount___names mnt;
};

struct KERNEL_TYPE mm_struct___names {
	uint64_t arg_start, arg_end;
};

struct KERNEL_TYPE task_struct___names {
	void *stack;
};

ROUTINE ask_peek(uint64_t worker, uint64_t address)
{
	uint64_t word;

	if (is_kernel(address))
		bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	else
		bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* ---- Tasks ---- */

ROUTINE ask_task_pid(uint64_t worker, uint64_t task)
{
	return scope_pid_of(task);
}

ROUTINE ask_task_tid(uint64_t worker, uint64_t task)
{
	return scope_tid_of(task);
}

ROUTINE ask_pid_number(uint64_t worker, uint64_t pid)
{
	return scope.pid_namespace ? scope_translate_pid(pid)
	                           : BPF_CORE_READ((struct pid *)pid, numbers[0].nr);
}

ROUTINE ask_task_is_traced(uint64_t worker, uint64_t task)
{
	return scope_has(scope_pid_of(task));
}

/* They are at the same place in every task's stack. */
ROUTINE ask_task_registers(uint64_t worker, uint64_t task)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t own = bpf_get_current_task();

	SHARED(w->loops.at) = (uint64_t)bpf_task_pt_regs(current_task());
	return SHARED(w->loops.at) -
	       (uint64_t)BPF_CORE_READ((struct task_struct___names *)own, stack) +
	       (uint64_t)BPF_CORE_READ((struct task_struct___names *)task, stack);
}

STEP(join_argument)
{
	uint8_t *character = byte_at(w->loops.at + round);

	*character = *character ?: ' ';
	return false;
}

/* A task's name stands in for arguments that are in another process, or are not in memory. */
ROUTINE ask_task_args(uint64_t worker, uint64_t address)
{
	struct kernel_worker *w = worker_at(worker);
	const struct task_struct *task = (const void *)address;
	const struct mm_struct___names *mm = (const void *)BPF_CORE_READ(task, mm);
	uint64_t own = (uint64_t)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);
	uint64_t start = BPF_CORE_READ(mm, arg_start), end = BPF_CORE_READ(mm, arg_end);
	uint64_t out = result_at(w), length = MIN_OF(end - start - 1, layout.program.string_size);

	if ((uint64_t)mm != own || end <= start ||
	    bpf_probe_read_user(at(out), bounded_size(length), (void *)start)) {
		bpf_probe_read_kernel_str(at(out),
		                          bounded_size(MIN_OF(layout.program.string_size + 1, 16U)),
		                          &task->comm);
		return 0;
	}
	*byte_at(out + length) = '\0';
	w->loops.at = out;
	repeat(w, length, join_argument);
	return 0;
}

/* ---- Paths ----
 * A path is walked from its last name up to the root of its mount namespace, and twice: once for
 * its length, and once to write what fits. The loop's `at` is the dentry, `base` the mount or 0,
 * `value` the length so far or the length that is left, and `extra` says that it is writing. */

INLINE void write_name(struct kernel_worker *w, const char *name, uint64_t length)
{
	uint64_t place = w->loops.value, limit = layout.program.string_size;

	if (place >= limit)
		return;
	*byte_at(result_at(w) + place) = '/';
	bpf_probe_read_kernel(at(result_at(w) + place + 1),
	                      bounded_size(MIN_OF(length, limit - place - 1)), name);
}

STEP(climb_path)
{
	const struct dentry___names *dentry = (const void *)w->loops.at;
	const struct mount___names *mount = (const void *)w->loops.base;

	if (mount && dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		w->loops.at = (uint64_t)BPF_CORE_READ(mount, mnt_mountpoint);
		w->loops.base = (uint64_t)BPF_CORE_READ(mount, mnt_parent);
		return w->loops.base == (uint64_t)mount;
	}
	uint64_t length = BPF_CORE_READ(dentry, d_name.len);

	w->loops.at = (uint64_t)BPF_CORE_READ(dentry, d_parent);
	if (w->loops.at == (uint64_t)dentry || !w->loops.at)
		return true;
	if (!w->loops.extra) {
		w->loops.value += length + 1;
		return false;
	}
	if (w->loops.value <= length)
		return true;
	w->loops.value -= length + 1;
	write_name(w, (const char *)BPF_CORE_READ(dentry, d_name.name), length);
	return false;
}

INLINE uint64_t write_unknown(struct kernel_worker *w)
{
	__builtin_memcpy(at(result_at(w)), "<unknown>", sizeof("<unknown>"));
	*byte_at(result_at(w) + MIN_OF(layout.program.string_size, sizeof("<unknown>"))) = '\0';
	return 0;
}

ROUTINE ask_path_name(uint64_t worker, uint64_t address)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t pair = reach(worker, address, 2 * sizeof(uint64_t));
	uint64_t mount = *word_at(pair), dentry = *word_at(pair + sizeof(uint64_t));

	if (!dentry)
		return write_unknown(w);
	w->loops.at = dentry;
	w->loops.base = mount;
	w->loops.value = w->loops.extra = 0;
	repeat(w, PATH_STEPS_MAX, climb_path);
	*byte_at(result_at(w)) = '/';
	*byte_at(result_at(w) + MIN_OF(MAX_OF(w->loops.value, 1U), layout.program.string_size)) =
	        '\0';
	w->loops.at = dentry;
	w->loops.base = mount;
	w->loops.extra = true;
	repeat(w, PATH_STEPS_MAX, climb_path);
	/* Some is left over if a folder has been renamed in between. */
	return w->loops.value ? write_unknown(w) : 0;
}
