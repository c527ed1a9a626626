#include "tracer/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "tracer/inject.h"
#include "tracer/own_filter.h"
#include "tracer/proc/status.h"

enum {
	PIDFD_OF_THREAD = O_EXCL
};

int descriptor_copy(pid_t tid, int fd)
{
	struct status status = {.pid = tid};

	if (!own_filter_tolerates(SYS_pidfd_open) || !own_filter_tolerates(SYS_pidfd_getfd))
		return -EPERM;
	int process = (int)syscall(SYS_pidfd_open, tid, PIDFD_OF_THREAD);

	if (process < 0 && status_read(tid, &status))
		process = (int)syscall(SYS_pidfd_open, status.pid, 0);
	if (process < 0)
		return -errno;
	int copy = (int)syscall(SYS_pidfd_getfd, process, fd, 0), code = errno;

	close(process);
	return copy < 0 ? -code : copy;
}

/* Makes system calls on a descriptor: on sonde's copy or, by an injection, in the target. */
struct asker {
	int fd;
	struct injection *injection;
	union {
		struct {
			union {
				struct timeval timeout;
				int type;
			};
			socklen_t size;
		} option;
		struct pollfd poll;
		char terminal[64];
	} data;
};
_Static_assert(sizeof(((struct asker *)0)->data) <= INJECTION_SCRATCH_SIZE, "it is written there");

static uint64_t address_of(const struct asker *asker, const void *field)
{
	return asker->injection
	               ? asker->injection->scratch + ((uintptr_t)field - (uintptr_t)&asker->data)
	               : (uintptr_t)field;
}

static bool ask(struct asker *asker, long number, const uint64_t args[SYSCALL_ARGUMENTS])
{
	struct injection *injection = asker->injection;

	if (!injection)
		return syscall(number, args[0], args[1], args[2], args[3], args[4]) >= 0;
	return memory_write(injection->memory, injection->scratch, &asker->data,
	                    sizeof(asker->data)) &&
	       injection_call(injection, number, args) >= 0 &&
	       memory_read(injection->memory, injection->scratch, &asker->data,
	                   sizeof(asker->data));
}

static bool ask_option(struct asker *asker, int option)
{
	asker->data.option.size = sizeof(asker->data.option.timeout);
	return ask(asker, SYS_getsockopt,
	           (uint64_t[SYSCALL_ARGUMENTS]){(uint64_t)asker->fd, SOL_SOCKET, (uint64_t)option,
	                                         address_of(asker, &asker->data.option),
	                                         address_of(asker, &asker->data.option.size)});
}

static uint64_t ask_timeout_ns(struct asker *asker, int option)
{
	const struct timeval *timeout = &asker->data.option.timeout;

	if (!ask_option(asker, option) || timeout->tv_sec > INT32_MAX)
		return 0;
	return (uint64_t)timeout->tv_sec * NS_PER_S + (uint64_t)timeout->tv_usec * NS_PER_US;
}

static void ask_all(struct asker *asker, struct descriptor *descriptor)
{
	uint64_t data = address_of(asker, &asker->data);

	if (descriptor->type == S_IFSOCK) {
		if (ask_option(asker, SO_TYPE))
			descriptor->is_stream = asker->data.option.type == SOCK_STREAM;
		descriptor->receive_timeout_ns = ask_timeout_ns(asker, SO_RCVTIMEO);
		descriptor->send_timeout_ns = ask_timeout_ns(asker, SO_SNDTIMEO);
	} else if (descriptor->type == S_IFCHR) {
		descriptor->is_stream =
		        ask(asker, SYS_ioctl,
		            (uint64_t[SYSCALL_ARGUMENTS]){(uint64_t)asker->fd, TCGETS, data});
	}
	asker->data.poll = (struct pollfd){.fd = asker->fd};
	if (descriptor->is_stream && ask(asker, SYS_poll, (uint64_t[SYSCALL_ARGUMENTS]){data, 1}))
		descriptor->poll_errors = asker->data.poll.revents;
}

static void set_type(struct descriptor *descriptor, int flags, mode_t mode)
{
	if (!(flags & O_NONBLOCK) && (S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode)))
		descriptor->type = mode & S_IFMT;
	descriptor->is_stream = descriptor->type == S_IFIFO;
}

static void describe_from_proc(struct descriptor *descriptor, pid_t tid)
{
	struct proc_path path = proc_descriptor_path(tid, descriptor->fd);
	char protocol[32] = "";
	struct stat file;

	if (stat(path.text, &file))
		return;
	set_type(descriptor, (int)proc_descriptor_number(tid, descriptor->fd, "flags:"),
	         file.st_mode);
	if (descriptor->type == S_IFSOCK &&
	    getxattr(path.text, "system.sockprotoname", protocol, sizeof(protocol) - 1) > 0)
		descriptor->is_stream = strstr(protocol, "TCP") || strstr(protocol, "STREAM");
}

bool descriptor_describe(struct descriptor *descriptor, pid_t tid, int fd)
{
	if (descriptor->is_answered && descriptor->fd == fd)
		return true;
	struct asker asker = {.fd = descriptor_copy(tid, fd)};
	struct stat file;

	*descriptor = (struct descriptor){.fd = fd, .may_ask = descriptor->may_ask};
	if (asker.fd < 0) {
		describe_from_proc(descriptor, tid);
		descriptor->must_ask = descriptor->may_ask && descriptor->type;
		return !descriptor->must_ask;
	}
	if (!fstat(asker.fd, &file))
		set_type(descriptor, fcntl(asker.fd, F_GETFL), file.st_mode);
	ask_all(&asker, descriptor);
	close(asker.fd);
	return true;
}

void descriptor_ask(struct descriptor *descriptor, struct injection *injection)
{
	if (injection)
		ask_all(&(struct asker){.fd = descriptor->fd, .injection = injection}, descriptor);
	descriptor->is_answered = true;
}
