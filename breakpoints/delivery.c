#include "breakpoints/delivery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "tracer/inject.h"
#include "tracer/maps.h"
#include "tracer/status.h"

enum {
	ARENA_SIZE = 512 << 20,
	LEAST_ARENA_SIZE = 8 << 20,
	PIDFD_OF_THREAD = O_EXCL,
};

static size_t affordable_size(void)
{
	struct rlimit space = {.rlim_cur = RLIM_INFINITY}, file = space;
	size_t size = ARENA_SIZE;

	getrlimit(RLIMIT_AS, &space);
	getrlimit(RLIMIT_FSIZE, &file);
	while (size > LEAST_ARENA_SIZE && (size > space.rlim_cur / 8 || size > file.rlim_cur / 2))
		size /= 2;
	return size;
}

bool shared_arena_create(struct shared_arena *shared, struct error *err)
{
	size_t size = affordable_size();
	void *start = MAP_FAILED;

	*shared = (struct shared_arena){.mapped = size + ARENA_SLACK};
	shared->fd = memfd_create("sonde", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	/* Sealed, or a target could cut it short and so kill the daemon. */
	if (shared->fd >= 0 && !ftruncate(shared->fd, (off_t)shared->mapped) &&
	    !fcntl(shared->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		start = mmap(NULL, shared->mapped, PROT_READ | PROT_WRITE, MAP_SHARED, shared->fd,
		             0);
	if (start == MAP_FAILED)
		return error_set_errno(err, errno, "cannot make %zu MB of shared memory",
		                       size >> 20);
	madvise(start, shared->mapped, MADV_DONTDUMP);
	shared->arena = (struct arena){start, size - sizeof(uint64_t)};
	shared->arena.header->used = ALIGN_UP(sizeof(struct arena_header), ARENA_ALIGNMENT);
	return true;
}

void shared_arena_destroy(struct shared_arena *shared)
{
	if (shared->arena.header)
		munmap(shared->arena.header, shared->mapped);
	if (shared->fd >= 0)
		close(shared->fd);
}

bool mapping_is_arena(const struct mapping *mapping)
{
	return mapping->shared && !mapping->offset && !strcmp(mapping->path, "/memfd:sonde");
}

static bool same_file(const char *path, const char *other)
{
	struct stat a, b;

	return !stat(path, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Takes only calls that the loader makes, but the target must be allowed to see our files. */
static int64_t open_through_proc(struct injection *injection, int fd)
{
	char path[64], seen[128];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), fd);
	snprintf(seen, sizeof(seen), "/proc/%d/root%s", injection->tid, path);
	if (!same_file(path, seen) ||
	    !memory_write(injection->memory, injection->scratch, path, sizeof(path)))
		return -ENOENT;
	return inject(injection, SYS_openat, (uint64_t)AT_FDCWD, injection->scratch,
	              O_RDWR | O_CLOEXEC);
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

static int copy_descriptor(pid_t tid, int fd)
{
	struct status status = {.pid = tid};
	int process = (int)syscall(SYS_pidfd_open, tid, PIDFD_OF_THREAD);

	if (process < 0 && status_read(tid, &status))
		process = (int)syscall(SYS_pidfd_open, status.pid, 0);
	if (process < 0)
		return -errno;
	int copy = (int)syscall(SYS_pidfd_getfd, process, fd, 0), code = errno;

	close(process);
	return copy < 0 ? -code : copy;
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
	int ours = copy_descriptor(injection->tid, pair[0]);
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

bool delivery_map_arena(struct injection *injection, const struct shared_arena *shared,
                        uint64_t addr, struct error *err)
{
	int64_t fd = open_through_proc(injection, shared->fd);

	if (fd < 0 && injection->filtered)
		return error_set(
		        err,
		        "thread %d cannot open sonde's shared memory through /proc, and its "
		        "seccomp filter might kill it for any other way; run sonde as its user "
		        "inside its container, or as root with CAP_SYS_ADMIN",
		        injection->tid);
	if (fd < 0)
		fd = pass_through_socket(injection, shared->fd);
	if (fd < 0)
		return error_set_errno(err, (int)-fd, "cannot pass shared memory to thread %d",
		                       injection->tid);
	int64_t result = inject(injection, SYS_mmap, addr,
	                        shared->arena.mask + sizeof(uint64_t) + ARENA_SLACK,
	                        PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, (uint64_t)fd);

	inject(injection, SYS_close, (uint64_t)fd);
	return result >= 0 ||
	       error_set_errno(err, (int)-result, "cannot map shared memory in thread %d",
	                       injection->tid);
}
