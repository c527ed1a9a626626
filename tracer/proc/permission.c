#include "tracer/proc/permission.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/error.h"
#include "tracer/proc/status.h"

static bool no_such_process(pid_t pid, struct error *err)
{
	error_set(err, "no such process: %d; find its pid with 'pgrep -a NAME', or use --name",
	          pid);
	if (err)
		err->code = ESRCH;
	return false;
}

static bool is_foreign(pid_t pid)
{
	Elf64_Ehdr header;

	return proc_read(proc_path(pid, "exe"), (char *)&header, sizeof(header)) >=
	               offsetof(Elf64_Ehdr, e_version) &&
	       (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != ELF_MACHINE);
}

bool permission_check(pid_t pid, struct error *err)
{
	struct status status;
	pid_vec threads = {0};

	if (pid <= 0 || !status_read(pid, &status))
		return no_such_process(pid, err);
	if (status.pid == getpid())
		return error_set(err, "process %d is sonde itself; name another", pid);
	status_threads(pid, &threads);
	size_t count = threads.count;

	vec_free(&threads);
	if (!status.has_memory) /* the leader has none while another thread is in exec */
		status_read(pid, &status);
	if (status.state == 'Z' && count <= 1)
		return error_set(err,
		                 "process %d has exited, and waits as a zombie for its parent %d",
		                 pid, status.parent);
	if (!status.has_memory && count <= 1)
		return error_set(err, "process %d is a kernel thread; sonde traces only programs",
		                 pid);
	if (is_foreign(pid))
		return error_set(
		        err, "process %d is a 32-bit program; sonde traces only 64-bit x86-64 ones",
		        pid);
	if (status.has_shadow_stack)
		return error_set(
		        err,
		        "process %d runs with a shadow stack, which probes would trip; start "
		        "it with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK",
		        pid);
	return true;
}

bool permission_is_capable(void)
{
	return permission_has_capability(0);
}

bool permission_has_capability(pid_t pid)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, pid};
	struct __user_cap_data_struct data[2] = {0};

	return !syscall(SYS_capget, &header, data) && (data[0].effective >> CAP_SYS_PTRACE & 1);
}

bool permission_is_privileged(const char *program)
{
	const mode_t setgid = S_ISGID | S_IXGRP;
	struct statvfs mount;
	struct stat file;

	if (stat(program, &file) < 0 ||
	    (statvfs(program, &mount) == 0 && (mount.f_flag & ST_NOSUID)))
		return false;
	return ((file.st_mode & S_ISUID) && file.st_uid != geteuid()) ||
	       ((file.st_mode & setgid) == setgid && file.st_gid != getegid()) ||
	       getxattr(program, "security.capability", NULL, 0) > 0;
}

int permission_yama_scope(void)
{
	char text[16];

	proc_read((struct proc_path){"/proc/sys/kernel/yama/ptrace_scope"}, text, sizeof(text));
	return (int)strtol(text, NULL, 10);
}

/* The files of a process that is not dumpable belong to root. */
bool permission_is_dumpable(pid_t pid, uid_t uid)
{
	struct stat file;

	return stat(proc_path(pid, "mem").text, &file) || file.st_uid == uid;
}

static void explain_owner(uid_t uid, int scope, struct error *err)
{
	struct passwd entry, *user = NULL;
	char strings[1024];

	getpwuid_r(uid, &entry, strings, sizeof(strings), &user);
	if (user)
		error_append(err, "it belongs to another user, %s", user->pw_name);
	else
		error_append(err, "it belongs to another user, %u", uid);
	error_append(err, "; run sonde %swith sudo", scope ? "" : "as that user, or ");
}

bool permission_explain(pid_t pid, int code, struct error *err)
{
	struct status status;
	bool capable = permission_is_capable();
	int scope = permission_yama_scope();

	if (code == ESRCH || !status_read(pid, &status))
		return no_such_process(pid, err);
	if (!err)
		return false;
	error_set(err, "not permitted to trace process %d: ", pid);
	err->code = status.tracer ? EBUSY : code;
	if (status.tracer) {
		struct status tracer = {.pid = status.tracer};

		status_read(status.tracer, &tracer);
		char *name = process_name(tracer.pid);

		error_append(err, "it is already traced by %s (pid %d); %s", name, tracer.pid,
		             process_is_sonde(tracer.pid)
		                     ? "attach with -p again to share that trace, or end it"
		                     : "detach that debugger or tracer first");
		free(name);
	} else if (scope >= 3) {
		error_append(err,
		             "Yama forbids all tracing (kernel.yama.ptrace_scope is 3), and only "
		             "a reboot with a lower value lifts that");
	} else if (!capable && !geteuid()) {
		error_append(err, "we are root without CAP_SYS_PTRACE, as in a container; start it "
		                  "with --cap-add=SYS_PTRACE, or run sonde on the host");
	} else if (!capable && status.uids[ID_REAL] != getuid()) {
		explain_owner(status.uids[ID_REAL], scope, err);
	} else if (!capable && !permission_is_dumpable(pid, status.uids[ID_REAL])) {
		error_append(err,
		             "it is not dumpable (it changed its user, or asked for that); run "
		             "sonde with sudo");
	} else if (!capable && scope == 2) {
		error_append(err, "Yama lets only root trace (kernel.yama.ptrace_scope is 2); use "
		                  "sudo, or run 'sudo sysctl kernel.yama.ptrace_scope=0'");
	} else if (!capable && scope) {
		error_append(
		        err,
		        "Yama forbids it (kernel.yama.ptrace_scope is %d); use sudo, launch the "
		        "program with 'sonde ... -- COMMAND', or run 'sudo sysctl "
		        "kernel.yama.ptrace_scope=0'",
		        scope);
	} else {
		error_append(
		        err,
		        "%s; it may hold capabilities that we lack, or a seccomp filter, AppArmor "
		        "or SELinux may forbid ptrace: try sudo, or in a container "
		        "--cap-add=SYS_PTRACE",
		        strerror(code));
	}
	return false;
}
