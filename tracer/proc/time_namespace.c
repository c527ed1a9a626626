#include "tracer/proc/time_namespace.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/macros.h"
#include "tracer/proc/status.h"

enum {
	PATH_SIZE = 64
};

static ino_t namespace_of(pid_t pid, const char *kind)
{
	char path[PATH_SIZE];
	struct stat file;

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kind);
	return stat(path, &file) ? 0 : file.st_ino;
}

/* The first line is the monotonic clock's name or number, then seconds and nanoseconds. */
static int64_t offset_for_children_ns(pid_t pid)
{
	char path[PATH_SIZE];
	struct buffer text = {0};
	int64_t offset_ns = 0;

	snprintf(path, sizeof(path), "/proc/%d/timens_offsets", pid);
	char *at = file_read(path, PAGE_BYTES, &text) ? strchr(buffer_text(&text), ' ') : NULL;

	if (at) {
		offset_ns = strtoll(at, &at, 10) * (int64_t)NS_PER_S;
		offset_ns += strtoll(at, NULL, 10);
	}
	buffer_free(&text);
	return offset_ns;
}

/* /proc gives the offsets of the namespace that a process's children will be in. Where that is not
 * its own, an ancestor's file has the answer. */
int64_t time_namespace_offset_ns(pid_t pid)
{
	ino_t own = namespace_of(pid, "time");
	struct status status;

	for (; own && pid > 0; pid = status_read(pid, &status) ? status.parent : 0)
		if (namespace_of(pid, "time_for_children") == own)
			return offset_for_children_ns(pid);
	return 0;
}
