#include "ui/top/processes.h"

#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/strings.h"
#include "tracer/proc/permission.h"
#include "tracer/proc/status.h"

enum {
	KERNEL_THREAD_FLAG = 0x00200000,
	WORKER_DEPTH_MOST = 8,
	LONGEST_COMMAND = 4095,
};

static const struct {
	const char *name, *remedy;
} obstacles[] = {
        [OBSTACLE_NONE] = {"", ""},
        [OBSTACLE_SONDE] = {"in a sonde", "Another sonde has this process. Enter shares it."},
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

static struct process_status read_status(pid_t pid)
{
	struct status status = {0};

	status_read(pid, &status);
	struct process_status out = {.dumpable =
	                                     permission_is_dumpable(pid, status.uids[ID_EFFECTIVE]),
	                             .traced = status.tracer};

	memcpy(out.uids, status.uids, sizeof(out.uids));
	memcpy(out.gids, status.gids, sizeof(out.gids));
	if (status.tracer) {
		char *name = process_name(status.tracer);

		out.traced_by_sonde = starts_with(name, "sonde");
		free(name);
	}
	return out;
}

/* Leaves out the program's folder, since the user looks for its name. */
static char *read_command(pid_t pid)
{
	char *line = process_command_line(pid);
	const char *slash = line[0] == '/' ? memrchr(line, '/', strcspn(line, " ")) : NULL;
	char *command = mem_printf("%.*s", LONGEST_COMMAND, slash ? slash + 1 : line);

	free(line);
	return command;
}

static uint64_t program_of(pid_t pid)
{
	struct stat file;

	if (stat(proc_path(status_live_thread(pid), "exe").text, &file) != 0)
		return 0;
	return map_hash(&file.st_ino, sizeof(file.st_ino), file.st_dev);
}

enum family process_family(pid_t pid)
{
	uint64_t program = program_of(pid);
	pid_vec descendants = {0};
	size_t workers = 0, strangers = 0;

	status_descendants(pid, &descendants);
	vec_foreach (child, &descendants) {
		if (!status_read_living(*child, &(struct status){0}))
			continue;
		if (*child == getpid()) /* so it is the user's shell or terminal */
			strangers += descendants.count;
		else if (program && program_of(*child) == program)
			workers++;
		else
			strangers++;
	}
	vec_free(&descendants);
	return workers < strangers ? FAMILY_STRANGERS : workers ? FAMILY_WORKERS : FAMILY_NONE;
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
	int64_t stat[STAT_FIELDS];

	if (!proc_stat(pid, stat) || stat[STAT_FLAGS] & KERNEL_THREAD_FLAG ||
	    (stat[STAT_STATE] == 'Z' && stat[STAT_THREADS] < 2))
		return false;

	struct process_status status = read_status(pid);
	const struct process *before = map_get(&scan->before, (uint64_t)pid);
	uint64_t cpu_ticks = (uint64_t)(stat[STAT_USER_TIME] + stat[STAT_SYSTEM_TIME]);
	double ticks = (double)cpu_ticks - (before ? (double)before->cpu_ticks : 0);
	double span_s = before ? scan->since_before_s
	                       : scan->uptime_s - (double)stat[STAT_START_TIME] / scan->ticks_per_s;

	*out = (struct process){
	        .pid = pid,
	        .user = user_name(scan, status.uids[ID_EFFECTIVE]),
	        .command = read_command(pid),
	        .parent = (pid_t)stat[STAT_PARENT],
	        .program = program_of(pid),
	        .cpu_ticks = cpu_ticks,
	        .cpu_percent = 100 * MAX_OF(ticks, 0) / scan->ticks_per_s / MAX_OF(span_s, 0.1),
	        .obstacle = obstacle_find(&scan->rights, &status),
	};
	return true;
}

/* A server is credited with its workers, so that it is listed above them. */
static void count_workers(struct processes *processes)
{
	struct map by_pid = {0};

	vec_foreach (process, &processes->list) {
		process->family_cpu_percent = process->cpu_percent;
		map_put(&by_pid, (uint64_t)process->pid, process);
	}
	vec_foreach (worker, &processes->list) {
		struct process *above = worker;

		/* The bound is for a pid that was reused during the scan. */
		for (size_t depth = 0; depth < WORKER_DEPTH_MOST; depth++) {
			above = map_get(&by_pid, (uint64_t)above->parent);
			if (!above || !worker->program || above->program != worker->program)
				break;
			above->workers++;
			above->family_cpu_percent += worker->cpu_percent;
		}
	}
	map_free(&by_pid);
}

static int compare_processes(const void *left, const void *right)
{
	const struct process *a = left, *b = right;
	int order = obstacle_is_certain(a->obstacle) - obstacle_is_certain(b->obstacle);

	if (!order)
		order = COMPARE(b->family_cpu_percent, a->family_cpu_percent)
		                ?: COMPARE(b->workers, a->workers);
	return order ? order : COMPARE(b->pid, a->pid);
}

void processes_scan(struct processes *processes)
{
	struct processes now = {.scanned_ns = clock_now_ns()};
	struct scan scan = {
	        .rights = {getuid(), getgid(), permission_is_capable(), permission_yama_scope()},
	        .ticks_per_s = (double)sysconf(_SC_CLK_TCK),
	        .since_before_s = (double)(now.scanned_ns - processes->scanned_ns) / NS_PER_S,
	        .uptime_s = (double)clock_read_ns(CLOCK_BOOTTIME) / NS_PER_S,
	};
	pid_vec pids = {0};
	struct process process;

	vec_foreach (before, &processes->list)
		map_put(&scan.before, (uint64_t)before->pid, before);
	proc_list_processes(&pids);
	vec_foreach (pid, &pids)
		if (*pid != getpid() && read_process(&scan, *pid, &process))
			vec_push(&now.list, process);
	vec_free(&pids);
	map_free_with_values(&scan.users);
	map_free(&scan.before);
	count_workers(&now);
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
