#include "stacks/perf_map.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "stacks/perf_map_index.h"
#include "stacks/runtime.h"
#include "tracer/proc/files.h"
#include "tracer/proc/status.h"

#define FOLDER "/tmp/"
#define RECHECK_NS (100 * NS_PER_MS) /* until a process with no map is identified again */

enum {
	MAPS_KEPT = 64,
	GROWTHS_KEPT = 32,
	TAIL_SIZE = 256,
	QUICK_SIZE = 256 << 10,
	CLOCK_SLACK_S = 2,
};

/* Some time after from_ns the map went past from_mark, and at to_ns it reached to_mark. */
struct growth {
	uint64_t from_ns, to_ns, from_mark, to_mark;
};

struct perf_map {
	pid_t pid, inner_pid; /* the latter in the process's own namespace */
	uid_t owner;
	time_t started;
	int folder;    /* its /tmp, or -1 if that is ours */
	int file;      /* or -1 */
	bool has_code; /* a stack has shown generated code */
	bool was_refused;
	uint64_t used_ns, looked_ns, identified_ns;

	struct stat status;  /* of the file, at the last look */
	uint64_t tail;       /* a hash of its last bytes then */
	uint64_t first_mark; /* a mark is this plus a size, so it grows even past a rewrite */
	struct growth growths[GROWTHS_KEPT];
	size_t growth_count;
	struct perf_map_index index;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct perf_map maps[MAPS_KEPT];

/* ---- Finding the file ---- */

static void replace_descriptor(int *kept, int fd)
{
	if (*kept >= 0)
		close(*kept);
	*kept = fd;
}

static void close_map(struct perf_map *map)
{
	replace_descriptor(&map->folder, -1);
	replace_descriptor(&map->file, -1);
	perf_map_index_free(&map->index);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

static bool is_our_folder(int folder)
{
	struct stat theirs, ours;

	return !fstat(folder, &theirs) && !stat(FOLDER, &ours) && is_same_file(&theirs, &ours);
}

/* Until it has a map, a process may still change its user or its root. */
static void identify(struct perf_map *map)
{
	pid_t tid = status_live_thread(map->pid);
	int folder = proc_open(proc_path(tid, "root/tmp"), O_PATH | O_DIRECTORY);
	int64_t fields[STAT_FIELDS];
	struct status status;

	map->identified_ns = map->looked_ns;
	if (folder >= 0)
		replace_descriptor(&map->folder, folder);
	if (folder >= 0 && is_our_folder(folder))
		replace_descriptor(&map->folder, -1);
	if (!status_read(map->pid, &status) || !proc_stat(map->pid, fields))
		return;
	map->inner_pid = status.own_tid;
	map->owner = status.uids[ID_FILES];
	map->started = time(NULL) - (time_t)(clock_read_ns(CLOCK_BOOTTIME) / NS_PER_S) +
	               fields[STAT_START_TIME] / sysconf(_SC_CLK_TCK);
}

/* Anyone can put a file in /tmp, and a link there can lead to one that its maker may not read. */
static const char *objection_to(const struct perf_map *map, const struct stat *status)
{
	if (S_ISLNK(status->st_mode) || (S_ISREG(status->st_mode) && status->st_nlink > 1))
		return "is a link";
	if (!S_ISREG(status->st_mode))
		return "is not a plain file";
	return status->st_uid && status->st_uid != map->owner ? "belongs to another user" : NULL;
}

static void refuse(struct perf_map *map, const char *path, const char *objection)
{
	char *sentence = mem_printf("%s %s, so it is not used to name generated code: remove it, "
	                            "and let the program write its own",
	                            path, objection);

	if (!map->was_refused)
		runtime_tell(sentence);
	map->was_refused = true;
	free(sentence);
}

/* Opens the file that has the map's name, if that is a new one. One that was deleted stays open. */
static void find_file(struct perf_map *map)
{
	struct stat named, opened;
	char path[32];

	if (!map->identified_ns ||
	    (map->file < 0 && map->looked_ns - map->identified_ns > RECHECK_NS))
		identify(map);
	snprintf(path, sizeof(path), FOLDER "perf-%d.map", map->inner_pid);
	const char *name = path + (map->folder < 0 ? 0 : strlen(FOLDER));

	if (fstatat(map->folder, name, &named, AT_SYMLINK_NOFOLLOW) ||
	    (map->file >= 0 && is_same_file(&named, &map->status)))
		return;
	if (named.st_uid != map->owner && !map->was_refused)
		identify(map);
	const char *objection = objection_to(map, &named);

	if (objection) {
		refuse(map, path, objection);
		return;
	}
	if (named.st_mtime + CLOCK_SLACK_S < map->started) /* an earlier process had that pid */
		return;
	int file = openat(map->folder, name,
	                  O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);

	if (file < 0 && errno == EACCES)
		refuse(map, path, "cannot be read");
	else if (file >= 0 && !fstat(file, &opened) && is_same_file(&opened, &named))
		replace_descriptor(&map->file, file);
	else if (file >= 0)
		close(file);
}

/* ---- Following its growth ---- */

static uint64_t latest_mark(const struct perf_map *map)
{
	return map->first_mark + (uint64_t)map->status.st_size;
}

static uint64_t tail_of(int file, off_t size)
{
	char bytes[TAIL_SIZE];
	off_t from = size - MIN_OF(size, (off_t)sizeof(bytes));
	ssize_t got = pread(file, bytes, (size_t)(size - from), from);

	return map_hash(bytes, (size_t)MAX_OF(got, 0), 0);
}

static uint64_t modified_ns(const struct stat *status)
{
	return (uint64_t)status->st_mtim.tv_sec * NS_PER_S + (uint64_t)status->st_mtim.tv_nsec;
}

static void look(struct perf_map *map)
{
	struct growth growth = {.from_ns = map->looked_ns, .from_mark = latest_mark(map)};
	const struct stat *old = &map->status;
	struct stat status;

	map->looked_ns = clock_now_ns();
	find_file(map);
	if (map->file < 0 || fstat(map->file, &status) ||
	    (is_same_file(&status, old) && status.st_size == old->st_size &&
	     modified_ns(&status) == modified_ns(old)))
		return;
	if (!is_same_file(&status, old) || status.st_size <= old->st_size ||
	    tail_of(map->file, old->st_size) != map->tail) {
		map->first_mark = latest_mark(map);
		perf_map_index_free(&map->index);
	}
	map->status = status;
	map->tail = tail_of(map->file, status.st_size);

	uint64_t real_ns = clock_read_ns(CLOCK_REALTIME);
	uint64_t lived_ns = real_ns - MIN_OF(real_ns, (uint64_t)map->started * NS_PER_S);
	uint64_t age_ns = real_ns - MIN_OF(real_ns, modified_ns(&status));

	if (!growth.from_ns)
		growth.from_ns = map->looked_ns - MIN_OF(map->looked_ns, lived_ns);
	growth.to_ns = map->looked_ns - MIN_OF(age_ns, map->looked_ns - growth.from_ns);
	growth.to_mark = latest_mark(map);
	map->growths[map->growth_count++ % GROWTHS_KEPT] = growth;
}

/* Only the last write's time is known. The lines before it are taken to have come evenly since the
 * look before. */
static uint64_t mark_at(const struct perf_map *map, uint64_t time_ns)
{
	uint64_t mark = latest_mark(map);

	for (size_t i = map->growth_count; i-- && map->growth_count - i <= GROWTHS_KEPT;) {
		const struct growth *growth = &map->growths[i % GROWTHS_KEPT];

		if (time_ns >= growth->to_ns)
			break;
		mark = growth->from_mark;
		if (time_ns > growth->from_ns)
			return mark + (uint64_t)((double)(growth->to_mark - mark) *
			                         (double)(time_ns - growth->from_ns) /
			                         (double)(growth->to_ns - growth->from_ns));
	}
	return mark;
}

/* ---- The maps that are kept ---- */

static struct perf_map *find_map(pid_t pid)
{
	for (size_t i = 0; i < MAPS_KEPT; i++) {
		if (maps[i].pid == pid) {
			maps[i].used_ns = clock_now_ns();
			return &maps[i];
		}
	}
	return NULL;
}

/* Most processes generate no code, and must not push out those that do. */
static bool is_less_needed(const struct perf_map *a, const struct perf_map *b)
{
	bool a_is_used = a->has_code || a->status.st_size,
	     b_is_used = b->has_code || b->status.st_size;

	return a_is_used != b_is_used ? b_is_used : a->used_ns < b->used_ns;
}

static struct perf_map *obtain_map(pid_t pid)
{
	struct perf_map *map = find_map(pid);

	if (map)
		return map;
	map = maps;
	for (size_t i = 1; i < MAPS_KEPT; i++)
		if (is_less_needed(&maps[i], map))
			map = &maps[i];
	if (map->pid)
		close_map(map);
	*map = (struct perf_map){.pid = pid,
	                         .inner_pid = pid,
	                         .owner = geteuid(),
	                         .folder = -1,
	                         .file = -1,
	                         .used_ns = clock_now_ns(),
	                         .first_mark = PERF_MAP_FIRST_MARK};
	return map;
}

uint64_t perf_map_mark_now(pid_t pid)
{
	if (pthread_mutex_trylock(&lock))
		return PERF_MAP_NO_MARK;
	struct perf_map *map = obtain_map(pid);

	look(map);
	uint64_t mark = latest_mark(map);

	pthread_mutex_unlock(&lock);
	return mark;
}

uint64_t perf_map_mark_at(pid_t pid, uint64_t mark, uint64_t time_ns)
{
	if (pthread_mutex_trylock(&lock))
		return mark;
	struct perf_map *map = obtain_map(pid);

	map->has_code = true;
	if (!mark && !time_ns)
		time_ns = clock_now_ns();
	if (time_ns >= map->looked_ns)
		look(map);
	mark = mark ?: mark_at(map, time_ns);
	pthread_mutex_unlock(&lock);
	return mark;
}

static char *find_name(struct perf_map *map, uint64_t addr, uint64_t mark, uint64_t read_max)
{
	if (map->file < 0)
		return NULL;
	uint64_t size = (uint64_t)map->status.st_size;
	uint64_t end = map->index.read_size + MIN_OF(size - map->index.read_size, read_max);

	perf_map_index_extend(&map->index, map->file, end);
	return end < size ? NULL
	                  : perf_map_index_name(&map->index, map->file, addr,
	                                        mark ? mark - MIN_OF(mark, map->first_mark) : size);
}

char *perf_map_name(pid_t pid, uint64_t addr, uint64_t mark)
{
	pthread_mutex_lock(&lock);
	struct perf_map *map = obtain_map(pid);

	look(map);
	char *name = find_name(map, addr, mark, UINT64_MAX);

	pthread_mutex_unlock(&lock);
	return name;
}

char *perf_map_name_quickly(pid_t pid, uint64_t addr, uint64_t mark)
{
	if (pthread_mutex_trylock(&lock))
		return NULL;
	char *name = find_name(obtain_map(pid), addr, mark, QUICK_SIZE);

	pthread_mutex_unlock(&lock);
	return name;
}
