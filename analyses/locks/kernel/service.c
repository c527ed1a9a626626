/* The life of the analysis of the kernel's locks. */
#include "analyses/locks/service.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "analyses/locks/kernel/private.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "kernel/kernel.h"
#include "report/kinds/locks.h"
#include "symbols/btf/catalog.h"
#include "tracer/proc/activity.h"

KERNEL_OBJECT(locks_object);

static void take_episode(struct kernel_locks *locks, struct kernel_episode *episode)
{
	uint64_t duration_ns = __atomic_load_n(&episode->duration_ns, __ATOMIC_ACQUIRE);

	if (!duration_ns || duration_ns == KERNEL_EPISODE_CLAIMED)
		return;
	vec_push(&locks->episodes, *episode);
	__atomic_store_n(&episode->duration_ns, 0, __ATOMIC_RELEASE);
}

static int longest_first(const void *left, const void *right)
{
	return COMPARE(((const struct kernel_episode *)right)->duration_ns,
	               ((const struct kernel_episode *)left)->duration_ns);
}

static void read_episodes(struct kernel_locks *locks)
{
	for (size_t i = 0; i < MIN_OF(locks->tables->next_episode, KERNEL_EPISODES_MAX); i++)
		take_episode(locks, &locks->tables->episodes[i]);
	if (locks->episodes.count <= REPORT_EPISODES_KEPT)
		return;
	vec_sort(&locks->episodes, longest_first);
	locks->episodes.count = REPORT_EPISODES_KEPT;
	locks->tables->shortest_episode_ns = vec_last(&locks->episodes)->duration_ns;
}

/* One batch takes each bucket of the map once, however the others change meanwhile. */
static void read_waits(struct kernel_locks *locks)
{
	const struct bpf_map *map = kernel_library_map(locks->recorder.library, "sleepers");
	uint32_t count = KERNEL_SLEEPERS_MAX;
	uint64_t next;
	void *keys = mem_array(count, bpf_map__key_size(map));

	vec_reserve(&locks->waits, count);
	int result = bpf_map_lookup_batch(bpf_map__fd(map), NULL, &next, keys, locks->waits.items,
	                                  &count, NULL);

	locks->waits.count = result == 0 || result == -ENOENT ? count : 0;
	free(keys);
}

/* ---- Threads that may have been waiting since before the trace ---- */

static void find_blocked(struct kernel_locks *locks, struct kernel *kernel)
{
	pid_vec pids = {0}, tids = {0};

	kernel_processes(kernel, &pids);
	vec_foreach (pid, &pids) {
		tids.count = 0;
		proc_list(proc_path(*pid, "task"), &tids);
		vec_foreach (tid, &tids) {
			struct activity_switches now = activity_switches(*pid, *tid);

			if (now.state == 'D')
				vec_push(&locks->blocked,
				         (struct blocked_thread){*pid, *tid, now.departures});
		}
	}
	vec_free(&pids);
	vec_free(&tids);
}

static void drop_woken(struct kernel_locks *locks)
{
	for (size_t i = locks->blocked.count; i-- > 0;) {
		const struct blocked_thread *thread = &locks->blocked.items[i];
		struct activity_switches now = activity_switches(thread->pid, thread->tid);

		if (now.state != 'D' || now.departures != thread->departures)
			vec_swap_remove(&locks->blocked, i);
	}
}

/* ---- The service ---- */

static bool attach(struct kernel_locks *locks, struct error *err)
{
	struct kernel_probes *probes = recorder_add_probes(&locks->recorder);
	struct kernel_site sites[] = {
	        {KERNEL_TRACEPOINT, "contention_end", "on_end", .arguments = 2},
	        {KERNEL_TRACEPOINT, "contention_begin", "on_begin", .arguments = 2},
	};
	const struct kernel_site releases[] = {
	        {KERNEL_ENTRY, "__mutex_unlock_slowpath", "on_release", 1,
	         .cookie = KERNEL_LOCK_MUTEX},
	        {KERNEL_ENTRY, "rwsem_wake", "on_release", 1, .cookie = KERNEL_LOCK_RWSEM},
	};

	if (!btf_catalog_tracepoint(sites->name).module)
		return error_set(err, "this kernel does not report its contended locks; that takes "
		                      "Linux 5.19 or later");
	return kernel_probes_require(probes, sites, ARRAY_SIZE(sites), err) &&
	       recorder_attach_function(probes, releases[0], err) &&
	       recorder_attach_function(probes, releases[1], err);
}

static void locks_close(void *self)
{
	struct kernel_locks *locks = self;

	recorder_close(&locks->recorder);
	vec_free(&locks->episodes);
	vec_free(&locks->waits);
	vec_free(&locks->blocked);
	free(locks);
}

static bool start(struct kernel_locks *locks, struct kernel *kernel, struct error *err)
{
	if (!recorder_open(&locks->recorder, kernel, locks_object, err) ||
	    !recorder_load(&locks->recorder, err))
		return false;
	locks->tables = locks->recorder.tables;
	if (!attach(locks, err))
		return false;
	find_blocked(locks, kernel);
	locks->start_unix_ns = clock_read_ns(CLOCK_REALTIME);
	locks->tables->start_ns = locks->start_ns = kernel_now_ns();
	__atomic_store_n(&locks->tables->is_recording, true, __ATOMIC_RELEASE);
	return true;
}

static void *locks_open(struct host *host, const void *config, struct error *err)
{
	const struct locks_config *options = config;

	if (options->all || options->acquire.count) {
		error_set(err, "--all and --acquire are for a program's own locks; leave out "
		               "--kernel or --system to use them");
		return NULL;
	}
	struct kernel_locks *locks = mem_zalloc(sizeof(*locks));

	locks->host = host;
	if (start(locks, host_kernel(host, err), err))
		return locks;
	locks_close(locks);
	return NULL;
}

static bool locks_armed(void *self, struct buffer *summary, struct error *err)
{
	(void)self, (void)err;
	buffer_printf(summary, "the kernel's locks");
	return true;
}

static void locks_tick(void *self)
{
	read_episodes(self);
}

static void locks_detaching(void *self)
{
	struct kernel_locks *locks = self;

	__atomic_store_n(&locks->tables->is_recording, false, __ATOMIC_SEQ_CST);
	locks->stop_ns = kernel_now_ns() - locks->start_ns;
	drop_woken(locks);
	recorder_stop(&locks->recorder);
}

static void report_on_locks(void *self, const json_t *params, struct report *report)
{
	struct kernel_locks *locks = self;

	if (!locks->stop_ns)
		drop_woken(locks);
	read_episodes(locks);
	read_waits(locks);
	kernel_locks_report(locks, json_is_true(json_object_get(params, "brief")), report);
}

const struct service kernel_locks_service = {
        .name = "locks",
        .command = &locks_command,
        .kind = &report_kind_locks,
        .open = locks_open,
        .armed = locks_armed,
        .tick = locks_tick,
        .detaching = locks_detaching,
        .report = report_on_locks,
        .close = locks_close,
};
