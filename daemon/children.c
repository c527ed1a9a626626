#include "daemon/children.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "tracer/proc/process.h"
#include "tracer/proc/status.h"

#define FIRST_LOOK_NS (300 * NS_PER_MS)
#define LOOKS_APART_MOST_NS (30 * NS_PER_S)
#define WORK_LEAST_NS (2 * NS_PER_MS)

enum {
	BUSIER = 4, /* how many times the targets' CPU time the children must use */
	REST_PER_COST = 200,
	DEPTH_MOST = 64,
};

static const char advice[] = "-f (in a D script, --follow) traces children too";

struct usage {
	pid_t parent;
	uint64_t reaped_ns; /* the CPU time of the children that it has waited for */
	uint64_t own_ns;
};

struct children {
	struct host *host;
	struct map targets;
	struct map usages; /* by pid: the targets and their descendants, at the last look */
	uint64_t targets_ns, others_ns, began_ns, due_ns;
	atomic_int newest_child;
	bool had_children; /* at the start */
	bool has_warned;
};

static bool read_usage(pid_t pid, struct usage *usage)
{
	uint64_t tick_ns = NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK);
	int64_t stat[STAT_FIELDS];

	if (!proc_stat(pid, stat))
		return false;
	*usage = (struct usage){.parent = (pid_t)stat[STAT_PARENT],
	                        .reaped_ns = (uint64_t)(stat[STAT_REAPED_USER_TIME] +
	                                                stat[STAT_REAPED_SYSTEM_TIME]) *
	                                     tick_ns};
	return true;
}

static uint64_t cpu_time_ns(pid_t pid)
{
	struct timespec used = {0};
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) == 0)
		clock_gettime(clock, &used);
	return (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec;
}

/* Whether the process is a target or descends from one. sonde's own processes do not count, though
 * they descend from a target that is the shell they were started from. */
static bool is_of_family(const struct children *children, const struct map *all, pid_t pid)
{
	for (int depth = 0; depth < DEPTH_MOST; depth++) {
		const struct usage *usage = map_get(all, (uint64_t)pid);

		if (map_get(&children->targets, (uint64_t)pid))
			return true;
		if (!usage || pid == getppid())
			return false;
		pid = usage->parent;
	}
	return false;
}

static struct map read_family(const struct children *children)
{
	struct map all = {0}, family = {0};
	pid_vec pids = {0};
	struct usage usage;

	proc_list_processes(&pids);
	vec_foreach (pid, &pids)
		if (read_usage(*pid, &usage))
			map_put(&all, (uint64_t)*pid, mem_dup(&usage, sizeof(usage)));
	vec_free(&pids);
	map_foreach (entry, &all) {
		if (!is_of_family(children, &all, (pid_t)entry->key))
			continue;
		usage = *(const struct usage *)entry->value;
		usage.own_ns = cpu_time_ns((pid_t)entry->key);
		map_put(&family, entry->key, mem_dup(&usage, sizeof(usage)));
	}
	map_free_with_values(&all);
	return family;
}

/* Adds the CPU time that has been used since the last look. When a process ends, the kernel adds
 * all its time to its parent's reaped time, so the part that was counted earlier is taken off
 * again. */
static void count_gains(struct children *children, const struct map *family)
{
	uint64_t reaped_ns = 0;

	map_foreach (entry, family) {
		const struct usage *now = entry->value,
		                   *then = map_get(&children->usages, entry->key)
		                                   ?: &(struct usage){0};

		*(map_get(&children->targets, entry->key) ? &children->targets_ns
		                                          : &children->others_ns) +=
		        count_subtract(now->own_ns, then->own_ns);
		reaped_ns += count_subtract(now->reaped_ns, then->reaped_ns);
	}
	map_foreach (entry, &children->usages) {
		const struct usage *then = entry->value;

		if (map_get(family, entry->key))
			continue;
		reaped_ns = map_get(&children->targets, entry->key)
		                    ? 0 /* there is no telling how much of it was the target's */
		                    : count_subtract(reaped_ns, then->own_ns + then->reaped_ns);
	}
	children->others_ns += reaped_ns;
}

static void look(struct children *children)
{
	if (!children->had_children && !children->newest_child)
		return;
	uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID), now_ns = clock_now_ns();
	struct map family = read_family(children);

	count_gains(children, &family);
	map_free_with_values(&children->usages);
	children->usages = family;
	children->has_warned = children->others_ns >= WORK_LEAST_NS &&
	                       children->others_ns / BUSIER > children->targets_ns;
	if (children->has_warned) {
		host_warn(children->host,
		          "the target was nearly idle while its child processes did the work; %s",
		          advice);
		host_save_soon(children->host);
	}
	cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	children->due_ns = now_ns + MAX_OF(MIN_OF(now_ns - children->began_ns, LOOKS_APART_MOST_NS),
	                                   REST_PER_COST * cpu_ns);
}

static void on_life(void *context, struct tracee *tracee, enum life_event event, long detail)
{
	(void)tracee;
	if (event == LIFE_FORKED)
		((struct children *)context)->newest_child = (int)detail;
}

static void *children_open(struct host *host, const void *config, struct error *err)
{
	struct children *children = mem_zalloc(sizeof(*children));

	(void)err;
	children->host = host;
	vec_foreach (pid, (const pid_vec *)config)
		map_put(&children->targets, (uint64_t)*pid, children);
	engine_add_analysis(host_engine(host),
	                    &(struct analysis){.context = children, .life = on_life});
	if (!host_launched(host))
		children->usages = read_family(children);
	map_foreach (entry, &children->usages)
		children->had_children |= !map_get(&children->targets, entry->key);
	children->began_ns = clock_now_ns();
	children->due_ns = children->began_ns + FIRST_LOOK_NS;
	return children;
}

static void children_tick(void *self)
{
	struct children *children = self;

	if (!children->has_warned && host_tracing(children->host) &&
	    clock_now_ns() >= children->due_ns)
		look(children);
}

/* A server that makes itself a daemon exits and leaves a child behind. That child is no longer
 * among the target's descendants, so it gets a warning of its own. */
static void children_detached(void *self)
{
	struct children *children = self;
	struct status status;

	if (!children->has_warned)
		look(children);
	pid_t child = children->newest_child;

	if (!children->has_warned && child && !map_get(&children->usages, (uint64_t)child) &&
	    status_read_living(child, &status))
		host_warn(children->host, "the target has ended, and its child %d runs on; %s",
		          child, advice);
}

static void children_close(void *self)
{
	struct children *children = self;

	map_free_with_values(&children->usages);
	map_free(&children->targets);
	free(children);
}

const struct service children_service = {
        .name = "children",
        .open = children_open,
        .tick = children_tick,
        .detached = children_detached,
        .close = children_close,
};
