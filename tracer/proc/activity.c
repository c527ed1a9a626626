#include "tracer/proc/activity.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

enum {
	LINE_SIZE = 256,
	STATUS_SIZE = 16 << 10, /* enough for a user in a thousand groups */

	/* The low bits of the id of a process's clock choose what it counts. */
	CLOCK_KIND_MASK = 3,
	CLOCK_KIND_TICKED = 0,
	CLOCK_KIND_TICKED_USER = 1,
};

static int open_file(pid_t pid, pid_t tid, const char *file)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", pid, tid, file);
	return open(path, O_RDONLY | O_CLOEXEC);
}

/* Reads as much of the file's start as fits, and closes it. Accepts -1. */
static bool read_and_close(int fd, char *text, size_t size)
{
	ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

	if (fd >= 0)
		close(fd);
	text[MAX_OF(length, 0)] = 0;
	return length > 0;
}

/* The line is "running", or the call's number, its arguments if it is in one, sp and pc. */
enum activity activity_read(pid_t pid, pid_t tid, struct activity_wait *wait)
{
	char line[LINE_SIZE], *at = line;

	*wait = (struct activity_wait){0};
	if (!read_and_close(open_file(pid, tid, "syscall"), line, sizeof(line)))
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
	return activity_turns(pid, tid).run_ns;
}

/* The line has the time on a CPU, the time spent waiting for one, and the arrivals. */
static struct activity_turns read_turns(int fd)
{
	char line[LINE_SIZE];

	if (!read_and_close(fd, line, sizeof(line)) || !strchr(line, ' '))
		return (struct activity_turns){0};
	return (struct activity_turns){strtoull(line, NULL, 10),
	                               strtoull(strrchr(line, ' '), NULL, 10),
	                               strtoull(strchr(line, ' '), NULL, 10)};
}

struct activity_turns activity_turns(pid_t pid, pid_t tid)
{
	return read_turns(open_file(pid, tid, "schedstat"));
}

static uint64_t number_after(const char *text, const char *label)
{
	const char *at = strstr(text, label);

	return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

struct activity_switches activity_switches(pid_t pid, pid_t tid)
{
	int turns_fd =
	        open_file(pid, tid, "schedstat"); /* first, to read both at nearly one moment */
	char text[STATUS_SIZE];

	read_and_close(open_file(pid, tid, "status"), text, sizeof(text));

	uint64_t sleeps = number_after(text, "\nvoluntary_ctxt_switches:");
	struct activity_switches switches = {
	        .is_runnable = strstr(text, "\nState:\tR"),
	        .departures = sleeps + number_after(text, "\nnonvoluntary_ctxt_switches:"),
	        .sleeps = sleeps};

	switches.arrivals = read_turns(turns_fd).arrivals;
	return switches;
}

/* The line is "se.exec_start : MILLISECONDS.NANOSECONDS", after one with the thread's name. */
uint64_t activity_last_ran_ns(pid_t pid, pid_t tid)
{
	char text[LINE_SIZE], *at;

	if (!read_and_close(open_file(pid, tid, "sched"), text, sizeof(text)) ||
	    !(at = strstr(text, "\nse.exec_start    ")) || !(at = strchr(at, ':')))
		return 0;
	uint64_t ms = strtoull(at + 1, &at, 10);

	return ms * NS_PER_MS + number_after(at, ".");
}

static bool read_clock(clockid_t clock, uint64_t *ns)
{
	struct timespec time;

	if (clock_gettime(clock, &time))
		return false;
	*ns = (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
	return true;
}

bool activity_usage(pid_t pid, struct activity_usage *out)
{
	clockid_t clock;

	return !clock_getcpuclockid(pid, &clock) && read_clock(clock, &out->run_ns) &&
	       read_clock((clock & ~CLOCK_KIND_MASK) | CLOCK_KIND_TICKED_USER,
	                  &out->ticked_user_ns) &&
	       read_clock((clock & ~CLOCK_KIND_MASK) | CLOCK_KIND_TICKED, &out->ticked_ns);
}
