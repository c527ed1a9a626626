#include "tracer/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

bool memory_open(struct memory *memory, pid_t tid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/mem", tid);
	memory->fd = open(path, O_RDWR | O_CLOEXEC);
	return memory->fd >= 0;
}

void memory_close(struct memory *memory)
{
	if (memory->fd >= 0)
		close(memory->fd);
	memory->fd = -1;
}

bool memory_read(const struct memory *memory, uint64_t addr, void *out, size_t size)
{
	return pread(memory->fd, out, size, (off_t)addr) == (ssize_t)size;
}

bool memory_write(const struct memory *memory, uint64_t addr, const void *bytes, size_t size)
{
	return pwrite(memory->fd, bytes, size, (off_t)addr) == (ssize_t)size;
}

/* The file goes on working when the process changes its user, or a filter forbids us the call. */
static bool must_use_file(ssize_t result)
{
	return result < 0 && (errno == EPERM || errno == ENOSYS);
}

size_t memory_read_as(const struct memory *memory, pid_t tid, uint64_t addr, void *out, size_t size)
{
	ssize_t done = process_vm_readv(tid, &(struct iovec){out, size}, 1,
	                                &(struct iovec){(void *)addr, size}, 1, 0);

	if (must_use_file(done))
		done = pread(memory->fd, out, size, (off_t)addr);
	return done > 0 ? (size_t)done : 0;
}

bool memory_write_as(const struct memory *memory, pid_t tid, uint64_t addr, const void *bytes,
                     size_t size)
{
	ssize_t done = process_vm_writev(tid, &(struct iovec){(void *)bytes, size}, 1,
	                                 &(struct iovec){(void *)addr, size}, 1, 0);

	return must_use_file(done) ? memory_write(memory, addr, bytes, size)
	                           : done == (ssize_t)size;
}
