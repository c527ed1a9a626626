#include "tracer/wait_target.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <seccomp.h>
#include <string.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "tracer/memory.h"
#include "tracer/proc/files.h"
#include "tracer/sockets.h"

enum {
	DESCRIPTORS_READ = 64,
};

/* The calls by where they have their target. */
static const long with_descriptor[] = {
        SYS_read,      SYS_readv,        SYS_pread64,         SYS_preadv,     SYS_preadv2,
        SYS_write,     SYS_writev,       SYS_pwrite64,        SYS_pwritev,    SYS_pwritev2,
        SYS_recvfrom,  SYS_recvmsg,      SYS_recvmmsg,        SYS_sendto,     SYS_sendmsg,
        SYS_sendmmsg,  SYS_accept,       SYS_accept4,         SYS_connect,    SYS_fsync,
        SYS_fdatasync, SYS_syncfs,       SYS_sync_file_range, SYS_fallocate,  SYS_ftruncate,
        SYS_flock,     SYS_fcntl,        SYS_ioctl,           SYS_getdents64, SYS_fstat,
        SYS_readahead, SYS_fadvise64,    SYS_vmsplice,        SYS_lseek,      SYS_io_uring_enter,
        SYS_fchmod,    SYS_mq_timedsend, SYS_mq_timedreceive};
static const long with_path[] = {SYS_open,   SYS_creat,  SYS_stat,     SYS_lstat, SYS_access,
                                 SYS_unlink, SYS_rename, SYS_mkdir,    SYS_rmdir, SYS_truncate,
                                 SYS_statfs, SYS_chdir,  SYS_readlink, SYS_execve};
static const long with_folder_and_path[] = {
        SYS_openat,   SYS_openat2,   SYS_newfstatat, SYS_statx,      SYS_faccessat, SYS_unlinkat,
        SYS_renameat, SYS_renameat2, SYS_mkdirat,    SYS_readlinkat, SYS_linkat};

static bool is_listed(long number, const long *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (list[i] == number)
			return true;
	return false;
}

#define IS_LISTED(number, list) is_listed(number, list, ARRAY_SIZE(list))

/* Takes over the text, which may be NULL. */
static struct wait_target plain(char *text)
{
	return (struct wait_target){.parts[0].text = text};
}

static struct wait_target_part read_descriptor(pid_t tid, int fd)
{
	static const char socket_prefix[] = "socket:[", anonymous_prefix[] = "anon_inode:";
	char link[PATH_MAX];
	ssize_t length = readlink(proc_descriptor_path(tid, fd).text, link, sizeof(link) - 1);

	if (length <= 0)
		return (struct wait_target_part){0};
	link[length] = '\0';
	if (starts_with(link, socket_prefix))
		return (struct wait_target_part){socket_protocol(tid, fd),
		                                 strtoull(link + strlen(socket_prefix), NULL, 10)};
	if (!starts_with(link, anonymous_prefix))
		return (struct wait_target_part){.text = mem_strdup(link)};
	const char *kind = link + strlen(anonymous_prefix);

	kind += *kind == '[';
	return (struct wait_target_part){.text = mem_strndup(kind, strcspn(kind, "]"))};
}

static char *name_path(pid_t tid, int folder_fd, uint64_t addr)
{
	char path[PATH_MAX];
	size_t size = memory_peek(tid, addr, path, sizeof(path));

	if (!size || !memchr(path, '\0', size))
		return NULL;
	char *folder = *path == '/' ? NULL : read_descriptor(tid, folder_fd).text;
	char *name = folder ? mem_printf("%s%s%s", folder,
	                                 *path && strcmp(folder, "/") != 0 ? "/" : "", path)
	                    : mem_strdup(path);

	free(folder);
	return name;
}

/* The descriptors of a call that waits for any one of them. */
struct descriptor_set {
	int first[WAIT_TARGET_PARTS];
	size_t count;
};

static void add_to_set(struct descriptor_set *set, int fd)
{
	if (set->count < WAIT_TARGET_PARTS)
		set->first[set->count] = fd;
	set->count++;
}

/* A larger set is not named: the thread waits for whichever is first, and we cannot tell which. */
static struct wait_target read_set(pid_t tid, const struct descriptor_set *set)
{
	struct wait_target target = {0};

	if (!set->count)
		return plain(mem_strdup("sleep"));
	if (set->count > WAIT_TARGET_PARTS)
		return plain(mem_strdup("several descriptors"));
	for (size_t i = 0; i < set->count; i++)
		target.parts[i] = read_descriptor(tid, set->first[i]);
	return target;
}

static struct wait_target read_polled(pid_t tid, uint64_t addr, uint32_t count)
{
	struct pollfd polled[DESCRIPTORS_READ];
	size_t read_count = MIN_OF(count, ARRAY_SIZE(polled));
	struct descriptor_set set = {.count = count > read_count ? count : 0};

	if (count && memory_peek(tid, addr, polled, read_count * sizeof(*polled)) !=
	                     read_count * sizeof(*polled))
		return plain(NULL);
	for (size_t i = 0; i < read_count; i++)
		if (polled[i].fd >= 0)
			add_to_set(&set, polled[i].fd);
	return read_set(tid, &set);
}

static struct wait_target read_selected(pid_t tid, const uint64_t *args)
{
	uint8_t any[FD_SETSIZE / CHAR_BIT] = {0}, bits[sizeof(any)];
	uint32_t limit = (uint32_t)args[0];
	size_t size = ALIGN_UP((size_t)limit, CHAR_BIT) / CHAR_BIT;
	struct descriptor_set set = {0};

	if (limit > FD_SETSIZE)
		return plain(NULL);
	for (size_t kind = 1; size && kind <= 3; kind++) {
		if (args[kind] && memory_peek(tid, args[kind], bits, size) != size)
			return plain(NULL);
		for (size_t i = 0; args[kind] && i < size; i++)
			any[i] |= bits[i];
	}
	for (uint32_t fd = 0; fd < limit; fd++)
		if (any[fd / CHAR_BIT] >> fd % CHAR_BIT & 1)
			add_to_set(&set, (int)fd);
	return read_set(tid, &set);
}

static char *name_child(uint64_t pid)
{
	return (pid_t)pid > 0 ? mem_printf("process %d", (pid_t)pid)
	                      : mem_strdup("a child process");
}

/* Outside system calls, the kernel makes a thread wait at a fault, or on its way back from an
 * interrupt. */
static char *name_fault(pid_t tid)
{
	char function[128];

	proc_read(proc_path(tid, "wchan"), function, sizeof(function));
	if (strstr(function, "refrigerator") || strstr(function, "freez"))
		return mem_strdup("frozen cgroup");
	if (strstr(function, "over_high"))
		return mem_strdup("the cgroup's memory limit");
	return strstr(function, "signal") || strstr(function, "ptrace") ? NULL
	                                                                : mem_strdup("page fault");
}

struct wait_target wait_target_read(pid_t tid, const struct activity_wait *wait)
{
	const uint64_t *args = wait->args;
	long number = wait->system_call;

	if (number < 0)
		return plain(name_fault(tid));
	if (IS_LISTED(number, with_descriptor))
		return (struct wait_target){{read_descriptor(tid, (int)args[0])}};
	if (IS_LISTED(number, with_path))
		return plain(name_path(tid, AT_FDCWD, args[0]));
	if (IS_LISTED(number, with_folder_and_path))
		return plain(name_path(tid, (int)args[0], args[1]));
	switch (number) {
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
		return plain(mem_strdup("sleep"));
	case SYS_poll:
	case SYS_ppoll:
		return read_polled(tid, args[0], (uint32_t)args[1]);
	case SYS_select:
	case SYS_pselect6:
		return read_selected(tid, args);
	case SYS_sendfile:
		return read_set(tid, &(struct descriptor_set){{(int)args[1], (int)args[0]}, 2});
	case SYS_splice:
	case SYS_copy_file_range:
		return read_set(tid, &(struct descriptor_set){{(int)args[0], (int)args[2]}, 2});
	case SYS_wait4:
		return plain(name_child(args[0]));
	case SYS_waitid:
		return plain(name_child(args[0] == P_PID ? args[1] : 0));
	case SYS_pause:
	case SYS_rt_sigsuspend:
	case SYS_rt_sigtimedwait:
		return plain(mem_strdup("signals"));
	default:
		/* An epoll set is not read. The kernel would hold its lock while it lists every
		 * member, which keeps a busy server waiting. */
		return plain(NULL);
	}
}

void wait_target_free(struct wait_target *target)
{
	for (size_t i = 0; i < WAIT_TARGET_PARTS; i++)
		free(target->parts[i].text);
	*target = (struct wait_target){0};
}

char *wait_target_name(pid_t tid, struct wait_target *target)
{
	struct buffer text = {0};

	for (size_t i = 0; i < WAIT_TARGET_PARTS && target->parts[i].text; i++) {
		const struct wait_target_part *part = &target->parts[i];
		char *socket = part->socket ? socket_name(tid, part->text, part->socket) : NULL;

		buffer_printf(&text, "%s%s", i ? " or " : "", socket ?: part->text);
		free(socket);
	}
	wait_target_free(target);
	return text.data;
}

char *wait_target_describe(pid_t tid, const struct activity_wait *wait)
{
	struct wait_target target = wait_target_read(tid, wait);

	return wait_target_name(tid, &target);
}

char *system_call_name(long number)
{
	if (number < 0)
		return NULL;
	return seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)number)
	               ?: mem_printf("syscall_%ld", number);
}
