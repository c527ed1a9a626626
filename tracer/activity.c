#include "tracer/activity.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"

enum {
	LINE_SIZE = 256
};

static bool read_line(pid_t pid, pid_t tid, const char *file, char line[LINE_SIZE])
{
	snprintf(line, LINE_SIZE, "/proc/%d/task/%d/%s", pid, tid, file);
	int fd = open(line, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	ssize_t length = read(fd, line, LINE_SIZE - 1);

	close(fd);
	line[MAX_OF(length, 0)] = 0;
	return length > 0;
}

/* The line is "running", or the call's number, its arguments if it is in one, sp and pc. */
enum activity activity_read(pid_t pid, pid_t tid, struct activity_wait *wait)
{
	char line[LINE_SIZE], *at = line;

	*wait = (struct activity_wait){0};
	if (!read_line(pid, tid, "syscall", line))
		return THREAD_GONE;
	if (line[0] == 'r')
		return THREAD_RUNNING;
	wait->system_call = strtol(at, &at, 10);
	for (size_t i = 0; wait->system_call >= 0 && i < ARRAY_SIZE(wait->args); i++)
		wait->args[i] = strtoull(at, &at, 16);
	wait->sp = strtoull(at, &at, 16);
	wait->pc = strtoull(at, &at, 16);
	if (wait->pc)
		return THREAD_WAITING;
	*wait = (struct activity_wait){0};
	return THREAD_GONE;
}

uint64_t activity_run_ns(pid_t pid, pid_t tid)
{
	char line[LINE_SIZE];

	return read_line(pid, tid, "schedstat", line) ? strtoull(line, NULL, 10) : 0;
}
