/* Names that come from text files: a JIT compiler's perf map, and /proc/kallsyms. */
#include "stacks/frame_names.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/vec.h"
#include "tracer/proc/status.h"

enum {
	LIST_SIZE_MAX = 256 << 20,
	PERF_MAPS_KEPT = 64,
	OVERLAPS_CHECKED = 16,
};

struct listed {
	uint64_t start, size;
	const char *name; /* in the list's text, so that a later line has a higher address */
};

struct name_list {
	struct buffer text;
	VEC(struct listed) entries; /* sorted */
};

struct perf_map {
	pid_t pid, inner_pid; /* the latter in the process's own namespace */
	uid_t owner;
	struct stat status; /* of the file when it was read */
	struct name_list list;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct perf_map perf_maps[PERF_MAPS_KEPT];
static size_t oldest_perf_map;
static struct name_list kernel;

static int compare_listed(const void *left, const void *right)
{
	const struct listed *a = left, *b = right;

	return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a->name, b->name);
}

static void list_free(struct name_list *list)
{
	buffer_free(&list->text);
	vec_free(&list->entries);
}

static void list_read(struct name_list *list, int fd, bool parse(char *line, struct listed *out))
{
	struct listed entry;

	list_free(list);
	file_read_fd(fd, LIST_SIZE_MAX, &list->text);
	/* A last line with no newline is still being written. */
	for (char *line = list->text.data, *end; line && (end = strchr(line, '\n'));
	     line = end + 1) {
		*end = 0;
		if (parse(line, &entry))
			vec_push(&list->entries, entry);
	}
	vec_sort(&list->entries, compare_listed);
}

/* START SIZE NAME */
static bool parse_perf_line(char *line, struct listed *out)
{
	out->start = strtoull(line, &line, 16);
	out->size = strtoull(line, &line, 16);
	out->name = line + strspn(line, " \t");
	return out->size && *out->name;
}

/* START TYPE NAME [MODULE] */
static bool parse_kernel_line(char *line, struct listed *out)
{
	out->start = strtoull(line, &line, 16);
	if (!out->start || strnlen(line, 4) < 4 || !strchr("tTwW", line[1]))
		return false;
	line[strcspn(line, "\t")] = 0;
	out->name = line + 3;
	return true;
}

static struct perf_map *perf_map_of(pid_t pid)
{
	struct status status = {.own_tid = pid, .uids[ID_FILES] = geteuid()};

	for (size_t i = 0; i < PERF_MAPS_KEPT; i++)
		if (perf_maps[i].pid == pid)
			return &perf_maps[i];
	struct perf_map *map = &perf_maps[oldest_perf_map++ % PERF_MAPS_KEPT];

	list_free(&map->list);
	status_read(pid, &status);
	*map = (struct perf_map){
	        .pid = pid, .inner_pid = status.own_tid, .owner = status.uids[ID_FILES]};
	return map;
}

/* Anyone can put a file in /tmp, so only one that the process's user or root owns is believed. */
static void perf_map_refresh(struct perf_map *map)
{
	const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY;
	struct stat status;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/root/tmp/perf-%d.map", map->pid, map->inner_pid);
	int fd = open(path, flags);

	if (fd < 0 && map->pid == map->inner_pid)
		fd = open(strstr(path, "/tmp"), flags);
	if (fd < 0)
		return;
	if (!fstat(fd, &status) && S_ISREG(status.st_mode) &&
	    (status.st_uid == map->owner || !status.st_uid) &&
	    (status.st_ino != map->status.st_ino || status.st_size != map->status.st_size)) {
		map->status = status;
		list_read(&map->list, fd, parse_perf_line);
	}
	close(fd);
}

char *frame_name_in_perf_map(pid_t pid, uint64_t addr)
{
	const char *latest = NULL;

	pthread_mutex_lock(&lock);
	struct perf_map *map = perf_map_of(pid);

	perf_map_refresh(map);
	const struct listed *floor = vec_floor(&map->list.entries, start, addr);
	size_t end = floor ? (size_t)(floor - map->list.entries.items) + 1 : 0;

	/* When new code replaces old code, the old line stays in the file, so the last one wins. */
	for (size_t i = end - MIN_OF(end, (size_t)OVERLAPS_CHECKED); i < end; i++) {
		const struct listed *entry = &map->list.entries.items[i];

		if (addr - entry->start < entry->size && (!latest || entry->name > latest))
			latest = entry->name;
	}
	char *name = latest ? mem_strdup(latest) : NULL;

	pthread_mutex_unlock(&lock);
	return name;
}

static void read_kernel_list(void)
{
	int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);

	if (fd >= 0) {
		list_read(&kernel, fd, parse_kernel_line);
		close(fd);
	}
}

static const struct listed *kernel_function_at(uint64_t addr)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_kernel_list);
	return vec_floor(&kernel.entries, start, addr);
}

char *frame_name_in_kernel(uint64_t addr)
{
	const struct listed *function = kernel_function_at(addr);

	return function ? mem_strdup(function->name) : NULL;
}

uint64_t frame_function_in_kernel(uint64_t addr)
{
	const struct listed *function = kernel_function_at(addr);

	return function ? function->start : 0;
}
