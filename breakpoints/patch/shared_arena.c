#include "breakpoints/patch/shared_arena.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/strings.h"
#include "tracer/proc/files.h"
#include "tracer/proc/maps.h"

#define FILE_PREFIX ".sonde-arena-"

/* Pages cost nothing until they are used, but a limit on address space counts them all. A narrow
 * arena has room for each analysis once, and a wide one for several of each. */
#define WIDE_SIZE ((size_t)2 << 30)
#define NARROW_SIZE ((size_t)512 << 20)

enum {
	LEAST_ARENA_SIZE = 8 << 20,
	FILE_SPARE_BYTES = 8 << 20,
	MOST_CUTS = 1000,
};

static const char *const folders[] = {"/dev/shm", "/tmp", "/run", "/var/tmp"};
static struct shared_arena *moved; /* for the signal handler */

static size_t affordable_size(void)
{
	struct rlimit space = {.rlim_cur = RLIM_INFINITY}, file = space;
	size_t size = WIDE_SIZE;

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
	if (*shared->path) {
		moved = NULL;
		unlinkat(shared->folder, basename(shared->path), 0);
		close(shared->folder);
	}
	if (shared->arena.header)
		munmap(shared->arena.header, shared->mapped);
	if (shared->fd >= 0)
		close(shared->fd);
}

static uint64_t mask_to_hold(const struct arena *arena, uint64_t least_bytes)
{
	uint64_t size = LEAST_ARENA_SIZE;

	while (size <= arena->mask && size < least_bytes)
		size *= 2;
	return MIN_OF(arena->mask, size - sizeof(uint64_t));
}

void shared_arena_shrink(struct shared_arena *shared, uint64_t spare_bytes)
{
	shared->arena.mask = mask_to_hold(&shared->arena, shared->arena.header->used + spare_bytes);
}

void shared_arena_narrow(struct shared_arena *shared)
{
	shared->arena.mask =
	        mask_to_hold(&shared->arena, MAX_OF(shared->arena.header->used, NARROW_SIZE));
}

bool shared_arena_is_wide(const struct shared_arena *shared)
{
	return shared->arena.mask > NARROW_SIZE;
}

static size_t size_for(uint64_t mask)
{
	return mask + sizeof(uint64_t) + ARENA_SLACK;
}

bool shared_arena_mend(struct shared_arena *shared)
{
	return *shared->path && shared->cuts++ < MOST_CUTS &&
	       !fallocate(shared->fd, 0, 0, (off_t)size_for(shared->arena.mask));
}

/* If the file cannot be mended, we go on with memory of our own, so as to restore the targets. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
	int code = errno;

	(void)context;
	if (!moved || (uintptr_t)info->si_addr - (uintptr_t)moved->arena.header >= moved->mapped ||
	    (!shared_arena_mend(moved) &&
	     mmap(moved->arena.header, moved->mapped, PROT_READ | PROT_WRITE,
	          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED))
		signal(number, SIG_DFL);
	errno = code;
}

/* Opens a folder in the target's root. No symbolic link is followed, since the target could make
 * one that leads out of its root. */
static int open_folder(pid_t tid, const char *folder)
{
	char path[64];
	int fd = proc_open(proc_path(tid, "root"), O_PATH);

	snprintf(path, sizeof(path), "%s", folder);
	for (char *rest = path + 1, *name; fd >= 0 && (name = strsep(&rest, "/"));) {
		int inner = openat(fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

		close(fd);
		fd = inner;
	}
	return fd;
}

/* Wakes whoever waits on the old arena's doorbell, so that it goes on to wait on the new one. */
static void ring_last_time(int fd)
{
	struct arena_header *old =
	        mmap(NULL, sizeof(*old), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (old == MAP_FAILED)
		return;
	__atomic_fetch_add(&old->doorbell, 1, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, &old->doorbell, FUTEX_WAKE, INT32_MAX);
	munmap(old, sizeof(*old));
}

/* The space is taken now, since a file system that filled up later would fault the target. */
static bool move_into(struct shared_arena *shared, int folder, const char *name)
{
	struct arena *arena = &shared->arena;
	uint64_t mask = mask_to_hold(arena, arena->header->used + FILE_SPARE_BYTES);
	int fd = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return false;
	if (fallocate(fd, 0, 0, (off_t)size_for(mask)) ||
	    !file_write_all(fd, arena->header, MIN_OF(arena->header->used, mask))) {
		unlinkat(folder, name, 0);
		close(fd);
		return false;
	}
	moved = shared;
	sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
	          NULL);
	if (mmap(arena->header, size_for(mask), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
	         0) == MAP_FAILED)
		abort(); /* out of memory, and the arena may be gone */
	arena->mask = mask;
	ring_last_time(shared->fd);
	close(shared->fd);
	shared->fd = fd;
	shared->folder = folder;
	return true;
}

bool shared_arena_move(struct shared_arena *shared, pid_t tid)
{
	char name[48];

	snprintf(name, sizeof(name), FILE_PREFIX "%d-%" PRIx64, getpid(), clock_now_ns());
	for (size_t i = 0; !moved && i < ARRAY_SIZE(folders); i++) {
		int folder = open_folder(tid, folders[i]);

		if (folder >= 0 && move_into(shared, folder, name)) {
			snprintf(shared->path, sizeof(shared->path), "%s/%s", folders[i], name);
			return true;
		}
		if (folder >= 0)
			close(folder);
	}
	return false;
}

static bool is_file_name(const char *path)
{
	return starts_with(basename(path), FILE_PREFIX);
}

bool shared_arena_is_named(const char *path)
{
	return !strcmp(path, "/memfd:sonde") || !strcmp(path, "/memfd:sonde (deleted)") ||
	       is_file_name(path);
}

void shared_arena_unlink(pid_t tid, const struct mapping *mapping)
{
	for (size_t i = 0; is_file_name(mapping->path) && i < ARRAY_SIZE(folders); i++) {
		int folder = open_folder(tid, folders[i]);

		if (folder < 0)
			continue;
		unlinkat(folder, basename(mapping->path), 0);
		close(folder);
	}
}
