/* Preloaded into sonde, so that another can get to its target first. Before the daemon attaches
 * to LATE_ATTACH_PID, it makes the file "attaching", and waits until the file "go" exists. */
#include "check.h"
#include <linux/ptrace.h>

long ptrace(int request, pid_t tid, void *addr, void *data)
{
	const char *path = "go";

	if (request == PTRACE_SEIZE && tid == atoi(getenv("LATE_ATTACH_PID") ?: "0") &&
	    access(path, F_OK)) {
		fclose(fopen("attaching", "w"));
		while (access(path, F_OK))
			sleep_us(1000);
	}
	return syscall(SYS_ptrace, request, tid, addr, data);
}
