#include "tracer/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tracer/status.h"

enum {
	PIDFD_OF_THREAD = O_EXCL
};

int descriptor_copy(pid_t tid, int fd)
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
