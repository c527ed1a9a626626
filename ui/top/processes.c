#include "ui/top/processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"

enum {
	KERNEL_THREAD_FLAG = 0x00200000,
	TEXT_SIZE = 4096,
};

static const struct {
	const char *name, *remedy;
} obstacles[] = {
        [OBSTACLE_NONE] = {"", ""},
        [OBSTACLE_SONDE] = {"in a sonde", "Enter joins the trace, if it runs in the background."},
        [OBSTACLE_YAMA] = {"Yama",
                           "Yama lets only a process's ancestors trace it. Use sudo, launch "
                           "it with 'sonde top -- COMMAND', or set "
                           "kernel.yama.ptrace_scope to 0."},
        [OBSTACLE_TRACED] = {"already traced",
                             "A process can have one tracer. End its debugger or strace first."},
        [OBSTACLE_PROTECTED] = {"protected", "It is not dumpable, as after a change of user or "
                                             "capabilities. Run sonde with sudo."},
        [OBSTACLE_USER] = {"other user", "It belongs to another user or group. Run sonde as that "
                                         "user, or with sudo."},
        [OBSTACLE_FORBIDDEN] = {"Yama", "kernel.yama.ptrace_scope forbids attaching: 2 needs sudo, "
                                        "and 3 lasts until the next boot."},
};

const char *obstacle_name(enum obstacle obstacle)
{
	return obstacles[obstacle].name;
}

const char *obstacle_remedy(enum obstacle obstacle)
{
	return obstacles[obstacle].remedy;
}

enum obstacle obstacle_find(const struct tracing_rights *rights,
                            const struct process_status *status)
{
	for (size_t i = 0; i < ARRAY_SIZE(status->uids) && !rights->privileged; i++)
		if (status->uids[i] != rights->uid || status->gids[i] != rights->gid)
			return OBSTACLE_USER;
	if (status->traced)
		return status->traced_by_sonde ? OBSTACLE_SONDE : OBSTACLE_TRACED;
	if (rights->yama_scope >= 2 + rights->privileged)
		return OBSTACLE_FORBIDDEN;
	if (rights->privileged)
		return OBSTACLE_NONE;
	if (!status->dumpable)
		return OBSTACLE_PROTECTED;
	return rights->yama_scope == 1 ? OBSTACLE_YAMA : OBSTACLE_NONE;
}

/* The start of a file in /proc. */
struct text {
	char bytes[TEXT_SIZE];
	size_t size;
	uid_t owner;
};

static bool read_text(const char *path, struct text *out)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, out->bytes, sizeof(out->bytes) - 1);
	struct stat facts;

	out->size = size > 0 ? (size_t)size : 0;
	out->bytes[out->size] = '\0';
	out->owner = fd >= 0 && fstat(fd, &facts) == 0 ? facts.st_uid : 0;
	if (fd >= 0)
		close(fd);
	return size > 0;
}

static bool read_of(pid_t pid, const char *name, struct text *out)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return read_text(path, out);
}

/* What follows a label such as "\nUid:". */
static const char *field(const struct text *status, const char *label)
{
	const char *at = strstr(status->bytes, label);

	return at ? at + strlen(label) : "";
}

static struct tracing_rights own_rights(void)
{
	struct tracing_rights rights = {.uid = getuid(), .gid = getgid()};
	struct text text;

	read_of(getpid(), "status", &text);
	rights.privileged = strtoull(field(&text, "\nCapEff:"), NULL, 16) >> CAP_SYS_PTRACE & 1;
	read_text("/proc/sys/kernel/yama/ptrace_scope", &text);
	rights.yama_scope = (int)strtol(text.bytes, NULL, 10);
	return rights;
}

static struct process_status read_status(pid_t pid)
{
	struct process_status status = {0};
	struct text text;

	read_of(pid, "status", &text);
	sscanf(field(&text, "\nUid:"), "%u %u %u", status.uids, status.uids + 1, status.uids + 2);
	sscanf(field(&text, "\nGid:"), "%u %u %u", status.gids, status.gids + 1, status.gids + 2);
	status.dumpable = text.owner == status.uids[1];

	pid_t tracer = (pid_t)strtol(field(&text, "\nTracerPid:"), NULL, 10);

	status.traced = tracer;
	status.traced_by_sonde = tracer && read_of(tracer, "comm", &text) &&
	                         strncmp(text.bytes, "sonde", strlen("sonde")) == 0;
	return status;
}

/* With the program's folder left out, since its name is what one looks for. */
static char *read_command(pid_t pid)
{
	struct text text;

	if (!read_of(pid, "cmdline", &text) && read_of(pid, "comm", &text))
		text.bytes[--text.size] = '\0';
	while (text.size && !text.bytes[text.size - 1])
		text.size--;

	const char *slash =
	        text.bytes[0] == '/' ? memrchr(text.bytes, '/', strcspn(text.bytes, " ")) : NULL;

	for (size_t i = 0; i < text.size; i++)
		if (!text.bytes[i])
			text.bytes[i] = ' ';
	return mem_strdup(slash ? slash + 1 : text.bytes);
}

struct scan {
	struct tracing_rights rights;
	struct map before; /* processes, by pid */
	struct map users;  /* names, by uid */
	double ticks_per_s, since_before_s, uptime_s;
};

static char *user_name(struct scan *scan, uid_t uid)
{
	char *name = map_get(&scan->users, uid);

	if (!name) {
		const struct passwd *user = getpwuid(uid);

		name = user ? mem_strdup(user->pw_name) : mem_printf("%u", uid);
		map_put(&scan->users, uid, name);
	}
	return mem_strdup(name);
}

static bool read_process(struct scan *scan, pid_t pid, struct process *out)
{
	struct text text;
	const char *fields = read_of(pid, "stat", &text) ? strrchr(text.bytes, ')') : NULL;
	unsigned long long user, system, started;
	unsigned flags, threads;
	char state;

	if (!fields ||
	    sscanf(fields,
	           ") %c %*s %*s %*s %*s %*s %u %*s %*s %*s %*s %llu %llu %*s %*s %*s %*s "
	           "%u %*s %llu",
	           &state, &flags, &user, &system, &threads, &started) != 6 ||
	    flags & KERNEL_THREAD_FLAG || (state == 'Z' && threads < 2))
		return false;

	struct process_status status = read_status(pid);
	const struct process *before = map_get(&scan->before, (uint64_t)pid);
	double ticks = (double)(user + system) - (before ? (double)before->cpu_ticks : 0);
	double span_s = before ? scan->since_before_s
	                       : scan->uptime_s - (double)started / scan->ticks_per_s;

	*out = (struct process){
	        .pid = pid,
	        .user = user_name(scan, status.uids[1]),
	        .command = read_command(pid),
	        .cpu_ticks = user + system,
	        .cpu_percent = 100 * MAX_OF(ticks, 0) / scan->ticks_per_s / MAX_OF(span_s, 0.1),
	        .obstacle = obstacle_find(&scan->rights, &status),
	};
	return true;
}

static int compare_processes(const void *left, const void *right)
{
	const struct process *a = left, *b = right;
	int order = obstacle_is_certain(a->obstacle) - obstacle_is_certain(b->obstacle);

	if (!order)
		order = COMPARE(b->cpu_percent, a->cpu_percent);
	return order ? order : COMPARE(b->pid, a->pid);
}

void processes_scan(struct processes *processes)
{
	struct processes now = {.scanned_ns = clock_now_ns()};
	struct scan scan = {
	        .rights = own_rights(),
	        .ticks_per_s = (double)sysconf(_SC_CLK_TCK),
	        .since_before_s = (double)(now.scanned_ns - processes->scanned_ns) / NS_PER_S,
	        .uptime_s = (double)clock_read_ns(CLOCK_BOOTTIME) / NS_PER_S,
	};
	DIR *proc = opendir("/proc");
	struct process process;

	vec_foreach (before, &processes->list)
		map_put(&scan.before, (uint64_t)before->pid, before);
	for (const struct dirent *entry; proc && (entry = readdir(proc));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && pid != getpid() && read_process(&scan, pid, &process))
			vec_push(&now.list, process);
	}
	if (proc)
		closedir(proc);
	map_foreach (entry, &scan.users)
		free(entry->value);
	map_free(&scan.users);
	map_free(&scan.before);
	vec_sort(&now.list, compare_processes);
	processes_free(processes);
	*processes = now;
}

void processes_free(struct processes *processes)
{
	vec_foreach (process, &processes->list) {
		free(process->user);
		free(process->command);
	}
	vec_free(&processes->list);
}
