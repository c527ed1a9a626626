#include "kernel/perf_events.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "tracer/own_filter.h"

enum {
	RETURN_BIT = 1,       /* in the config of a kprobe */
	SEMAPHORE_SHIFT = 32, /* in that of a uprobe */
};

/* The numbers that this kernel has given these kinds of event. */
static uint32_t kprobe_type, uprobe_type;

static uint32_t read_type(const char *path)
{
	struct buffer text = {0};
	uint32_t type = file_read(path, 64, &text) ? (uint32_t)strtoul(buffer_text(&text), NULL, 10)
	                                           : UINT32_MAX;

	buffer_free(&text);
	return type;
}

static void read_types(void)
{
	kprobe_type = read_type("/sys/bus/event_source/devices/kprobe/type");
	uprobe_type = read_type("/sys/bus/event_source/devices/uprobe/type");
}

static int open_event(const uint32_t *type, struct perf_event_attr attributes, pid_t pid, int cpu)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!own_filter_tolerates(SYS_perf_event_open))
		return -EPERM;
	pthread_once(&once, read_types);
	if (*type == UINT32_MAX)
		return -EOPNOTSUPP;
	attributes.type = *type;
	attributes.size = sizeof(attributes);
	int fd = (int)syscall(SYS_perf_event_open, &attributes, pid ?: -1, pid ? -1 : cpu, -1,
	                      PERF_FLAG_FD_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int perf_events_open_kprobe(const char *symbol, uint64_t offset, bool is_return)
{
	const char *off = getenv("SONDE_NO_KERNEL");

	if (off && *off)
		return -EPERM;
	return open_event(&kprobe_type,
	                  (struct perf_event_attr){.config = is_return ? RETURN_BIT : 0,
	                                           .kprobe_func = (uintptr_t)symbol,
	                                           .probe_offset = offset},
	                  0, 0);
}

int perf_events_open_uprobe(const char *path, uint64_t offset, uint64_t semaphore, pid_t pid)
{
	return open_event(&uprobe_type,
	                  (struct perf_event_attr){.config = semaphore << SEMAPHORE_SHIFT,
	                                           .uprobe_path = (uintptr_t)path,
	                                           .probe_offset = offset},
	                  pid, 0);
}

int perf_events_open_timer(uint64_t period_ns, int cpu)
{
	return open_event(&(uint32_t){PERF_TYPE_SOFTWARE},
	                  (struct perf_event_attr){.config = PERF_COUNT_SW_CPU_CLOCK,
	                                           .sample_period = period_ns},
	                  0, cpu);
}
