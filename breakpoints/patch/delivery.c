#include "breakpoints/patch/delivery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "tracer/descriptor.h"
#include "tracer/inject.h"
#include "tracer/proc/files.h"

enum {
	SPARE_DESCRIPTORS = 64
};

static bool same_file(const char *path, const char *other)
{
	struct stat a, b;

	return !stat(path, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* This needs only system calls that the loader makes too, so filters allow it. But the path must
 * lead the target to our file. */
static int64_t open_by_path(struct injection *injection, int fd, const char *path)
{
	char ours[64], seen[128];

	snprintf(ours, sizeof(ours), "/proc/self/fd/%d", fd);
	snprintf(seen, sizeof(seen), "/proc/%d/root%s", injection->tid, path);
	if (!same_file(ours, seen) ||
	    !memory_write(injection->memory, injection->scratch, path, strlen(path) + 1))
		return -ENOENT;
	return inject(injection, SYS_openat, (uint64_t)AT_FDCWD, injection->scratch,
	              O_RDWR | O_CLOEXEC);
}

static int64_t open_through_proc(struct injection *injection, int fd)
{
	return open_by_path(injection, fd, proc_descriptor_path(getpid(), fd).text);
}

/* In a container, the target may be a user to whom we cannot give the file, so it is opened to all
 * for a moment. */
static int64_t open_file(struct injection *injection, const struct shared_arena *shared)
{
	int64_t fd = open_by_path(injection, shared->fd, shared->path);

	if (fd == -EACCES && !fchmod(shared->fd, 0666)) {
		fd = open_by_path(injection, shared->fd, shared->path);
		fchmod(shared->fd, 0600);
	}
	return fd;
}

struct rights {
	struct msghdr message;
	struct iovec vector;
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control;
};
_Static_assert(sizeof(struct rights) <= INJECTION_SCRATCH_SIZE, "it is written there");

/* A message of one byte and one descriptor, for a copy of it that will be at `base`. */
static struct rights rights_at(uintptr_t base, int fd)
{
	struct rights rights = {
	        .message = {.msg_iov = (void *)(base + offsetof(struct rights, vector)),
	                    .msg_iovlen = 1,
	                    .msg_control = (void *)(base + offsetof(struct rights, control)),
	                    .msg_controllen = sizeof(rights.control)},
	        .vector = {(void *)(base + offsetof(struct rights, vector)), 1},
	        .control.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS},
	};

	memcpy(rights.control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
	return rights;
}

static int64_t receive(struct injection *injection, int socket)
{
	struct rights rights = rights_at(injection->scratch, -1);
	int fd;

	memory_write(injection->memory, injection->scratch, &rights, sizeof(rights));
	int64_t result = inject(injection, SYS_recvmsg, (uint64_t)socket, injection->scratch,
	                        MSG_CMSG_CLOEXEC | MSG_DONTWAIT);

	if (result < 0)
		return result;
	memory_read(injection->memory, injection->scratch, &rights, sizeof(rights));
	memcpy(&fd, rights.control.bytes + CMSG_LEN(0), sizeof(fd));
	return fd < 0 ? -EMFILE : fd;
}

static int64_t pass_through_socket(struct injection *injection, int fd)
{
	int pair[2];
	int64_t result = inject(injection, SYS_socketpair, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0,
	                        injection->scratch);

	if (result < 0 || !memory_read(injection->memory, injection->scratch, pair, sizeof(pair)))
		return result < 0 ? result : -ESRCH;
	int ours = descriptor_copy(injection->tid, pair[0]);
	struct rights rights;

	rights = rights_at((uintptr_t)&rights, fd);
	inject(injection, SYS_close, (uint64_t)pair[0]);
	if (ours < 0)
		result = ours;
	else if (sendmsg(ours, &rights.message, MSG_NOSIGNAL) < 0)
		result = -errno;
	else
		result = receive(injection, pair[1]);
	if (ours >= 0)
		close(ours);
	inject(injection, SYS_close, (uint64_t)pair[1]);
	return result;
}

/* Whether there is no point in trying another way. */
static bool is_final(int64_t fd)
{
	return fd >= 0 || fd == -EMFILE || fd == -ESRCH;
}

static int64_t try_each_way(struct injection *injection, struct shared_arena *shared, bool may_move)
{
	int64_t fd = open_through_proc(injection, shared->fd);

	if (!is_final(fd) && injection_allows(injection, SYS_socketpair) &&
	    injection_allows(injection, SYS_recvmsg))
		fd = pass_through_socket(injection, shared->fd);
	if (!is_final(fd) &&
	    (*shared->path || (may_move && shared_arena_move(shared, injection->tid))))
		fd = open_file(injection, shared);
	return fd;
}

/* The threads are all stopped, so none sees the higher limit. */
static int64_t open_past_limit(struct injection *injection, struct shared_arena *shared,
                               bool may_move)
{
	struct rlimit limit;

	if (prlimit(injection->tid, RLIMIT_NOFILE, NULL, &limit))
		return -EMFILE;
	rlim_t roomy = MAX_OF(limit.rlim_max, limit.rlim_cur + SPARE_DESCRIPTORS);

	if (prlimit(injection->tid, RLIMIT_NOFILE, &(struct rlimit){roomy, roomy}, NULL) &&
	    prlimit(injection->tid, RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max},
	            NULL))
		return -EMFILE;
	int64_t fd = try_each_way(injection, shared, may_move);

	prlimit(injection->tid, RLIMIT_NOFILE, &limit, NULL);
	return fd;
}

int delivery_open(struct injection *injection, struct shared_arena *shared, bool may_move,
                  struct error *err)
{
	int64_t fd = try_each_way(injection, shared, may_move);

	if (fd == -EMFILE)
		fd = open_past_limit(injection, shared, may_move);
	if (fd >= 0)
		return (int)fd;
	error_set_errno(err, (int)-fd, "thread %d cannot open sonde's shared memory",
	                injection->tid);
	return -1;
}
