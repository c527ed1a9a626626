#include "tracer/proc/time_namespace.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tracer/proc/status.h"

/* The first line is the monotonic clock's name or number, then seconds and nanoseconds. */
static int64_t offset_for_children_ns(pid_t pid)
{
	char text[256];

	proc_read(proc_path(pid, "timens_offsets"), text, sizeof(text));
	char *at = text + strcspn(text, " ");
	int64_t seconds = strtoll(at, &at, 10);

	return seconds * (int64_t)NS_PER_S + strtoll(at, NULL, 10);
}

/* /proc gives the offsets of the namespace that a process's children will be in. Where that is not
 * its own, an ancestor's file has the answer. */
int64_t time_namespace_offset_ns(pid_t pid)
{
	ino_t own = proc_namespace(pid, "ns/time");
	struct status status;

	for (; own && pid > 0; pid = status_read(pid, &status) ? status.parent : 0)
		if (proc_namespace(pid, "ns/time_for_children") == own)
			return offset_for_children_ns(pid);
	return 0;
}
