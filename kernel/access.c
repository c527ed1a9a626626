#include "kernel/access.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "symbols/btf/catalog.h"
#include "tracer/own_filter.h"

/* Loads a program that would read the kernel's memory, which takes all the rights that the engine
 * needs. Returns 0 or an errno value. */
static int try_reading_kernel(void)
{
	static const struct bpf_insn program[] = {
	        {BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_10},
	        {BPF_ALU64 | BPF_ADD, .dst_reg = BPF_REG_1, .imm = -8},
	        {BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_2, .imm = 8},
	        {BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_3},
	        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_kernel},
	        {.code = BPF_JMP | BPF_EXIT},
	};
	int fd = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "GPL", program,
	                       ARRAY_SIZE(program), NULL);

	if (fd < 0)
		return -fd;
	close(fd);
	return 0;
}

static bool is_locked_down(void)
{
	struct buffer text = {0};

	file_read("/sys/kernel/security/lockdown", 4096, &text);
	bool is_locked = strstr(buffer_text(&text), "[confidentiality]");

	buffer_free(&text);
	return is_locked;
}

static bool refuse_old_kernel(struct error *err)
{
	struct utsname system = {0};

	uname(&system);
	return error_set(err, "Linux %s is too old for the kernel engine; boot 6.1 or later",
	                 system.release);
}

static bool check(struct error *err)
{
	const char *off = getenv("SONDE_NO_KERNEL");

	if (off && *off)
		return error_set(err, "the kernel engine is turned off; unset SONDE_NO_KERNEL");
	if (!own_filter_tolerates(SYS_bpf) || !own_filter_tolerates(SYS_perf_event_open))
		return error_set(err,
		                 "a seccomp filter would kill sonde for calling %s, which the "
		                 "kernel engine needs; run sonde outside that sandbox",
		                 own_filter_tolerates(SYS_bpf) ? "perf_event_open" : "bpf");
	int code = try_reading_kernel();

	if (code == EPERM && geteuid() != 0)
		return error_set(err, "the kernel engine needs root; run sonde with sudo, or with "
		                      "CAP_BPF and CAP_PERFMON");
	if (code == EPERM || code == EACCES)
		return error_set(err,
		                 "the kernel refuses BPF even to root here, as in a container; "
		                 "run sonde on the host, or with CAP_BPF and CAP_PERFMON");
	if (code == ENOSYS)
		return error_set(err, "there is no bpf system call here; boot a kernel built with "
		                      "CONFIG_BPF_SYSCALL, or leave the sandbox that hides it");
	if (!btf_catalog_open(err))
		return false;
	if (!btf_catalog_find("bpf_loop", BTF_KIND_FUNC).module)
		return refuse_old_kernel(err);
	/* Lockdown hides the helper that reads the kernel, and its own file may not be mounted. */
	if (code &&
	    (is_locked_down() || btf_catalog_find("bpf_probe_read_kernel", BTF_KIND_FUNC).module))
		return error_set(
		        err, "the kernel is locked down, and lets no one read its memory; boot it "
		             "with lockdown=integrity or none, which may need Secure Boot off");
	return !code || error_set(err, "this kernel cannot trace with BPF; boot one built with "
	                               "CONFIG_BPF_EVENTS");
}

bool kernel_check_access(struct error *err)
{
	if (check(err))
		return true;
	error_append(err, ". Without it, sonde still traces a process that is given by -p or "
	                  "launched: its functions, system calls, stacks, locks and heap");
	return false;
}
