/* Preloaded into sonde. Once the file "fail" exists, every way that it has to change a target's
 * code fails: its own writes, and the system calls that it would have the target make. */
#include "check.h"

static char trigger[4096];

__attribute__((constructor)) static void find_trigger(void)
{
	CHECK(getcwd(trigger, sizeof trigger - sizeof "/fail"));
	memcpy(trigger + strlen(trigger), "/fail", sizeof "/fail");
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
	char link[64], path[64] = "";

	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	if (access(trigger, F_OK) || readlink(link, path, sizeof path - 1) < 0 ||
	    !strstr(path, "/mem") || strstr(path, "memfd"))
		return syscall(SYS_pwrite64, fd, bytes, size, offset);
	errno = EIO;
	return -1;
}
