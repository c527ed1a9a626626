#include "kernel/kernel.h"

#include <bpf/bpf.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/mem.h"
#include "kernel/access.h"
#include "kernel/library.h"
#include "kernel/private.h"
#include "kernel/probes.h"
#include "kernel/programs/scope_data.h"
#include "tracer/proc/files.h"
#include "tracer/proc/status.h"
#include "tracer/proc/time_namespace.h"

#define FIRST_PID_NAMESPACE 0xeffffffcU /* the kernel gives it this inode at every boot */

KERNEL_OBJECT(scope_object);

static const char *const shared_maps[] = {"scope_state", "scope_targets"};

struct kernel {
	struct kernel_options options;
	struct scope_settings settings;
	struct kernel_library *library; /* NULL if there is no target to keep track of */
	struct kernel_probes *probes;
};

void kernel_share_scope(const struct kernel *kernel, struct kernel_library *library)
{
	struct bpf_map *targets = kernel_library_map(library, "scope_targets");

	kernel_library_set(library, "scope", &kernel->settings, sizeof(kernel->settings));
	if (targets && kernel->options.is_system)
		bpf_map__set_max_entries(targets, 1);
	for (size_t i = 0; targets && kernel->library && i < 2; i++)
		bpf_map__reuse_fd(kernel_library_map(library, shared_maps[i]),
		                  kernel_library_map_fd(kernel->library, shared_maps[i]));
}

static uint32_t own_pid_namespace(void)
{
	struct stat file;

	return stat("/proc/self/ns/pid", &file) < 0 || file.st_ino == FIRST_PID_NAMESPACE
	               ? 0
	               : (uint32_t)file.st_ino;
}

static bool is_alive(pid_t pid)
{
	struct status status;

	return status_read_living(status_live_thread(pid), &status);
}

static bool add_target(struct kernel *kernel, pid_t pid, struct error *err)
{
	return bpf_map_update_elem(kernel_library_map_fd(kernel->library, "scope_targets"), &pid,
	                           &pid, BPF_ANY) == 0 ||
	       error_set(err, "the kernel engine takes at most %d processes; use --system",
	                 SCOPE_TARGETS_MAX);
}

/* The forks are watched first, so that no child slips through while the others are listed. One that
 * is forked by a child which is not in the table yet is found by the second listing. */
static bool add_targets(struct kernel *kernel, struct error *err)
{
	const struct kernel_options *options = &kernel->options;
	pid_vec children = {0};
	bool ok = true;

	vec_foreach (pid, &options->pids)
		ok = ok && add_target(kernel, *pid, err);
	for (int listing = 0; options->follows && listing < 2; listing++) {
		children.count = 0;
		vec_foreach (pid, &options->pids)
			status_descendants(*pid, &children);
		vec_foreach (pid, &children)
			if (*pid != options->command && *pid != getpid())
				ok = ok && add_target(kernel, *pid, err);
	}
	vec_free(&children);
	return ok;
}

static bool watch_targets(struct kernel *kernel, struct error *err)
{
	const struct kernel_options *options = &kernel->options;
	struct kernel_site on_fork = {KERNEL_TRACEPOINT, "sched_process_fork", "on_fork",
	                              .arguments = 2};
	struct kernel_site on_exec = {KERNEL_TRACEPOINT, "sched_process_exec",
	                              .handler = "on_exec"};

	kernel->library = kernel_library_open(kernel, scope_object, err);
	if (!kernel->library || !kernel_library_load(kernel->library, err))
		return false;
	kernel->probes = kernel_probes_create(kernel->library);
	return (!options->is_launched || kernel_probes_require(kernel->probes, &on_exec, 1, err)) &&
	       (options->is_system || (kernel_probes_require(kernel->probes, &on_fork, 1, err) &&
	                               add_targets(kernel, err)));
}

struct kernel *kernel_open(const struct kernel_options *options, struct error *err)
{
	if (!kernel_check_access(err))
		return NULL;
	struct kernel *kernel = mem_zalloc(sizeof(*kernel));

	kernel->options = *options;
	kernel->settings = (struct scope_settings){
	        .daemon = (uint32_t)getpid(),
	        .command = (uint32_t)(options->command ?: getpid()),
	        .launched = options->is_launched ? (uint32_t)options->pids.items[0] : 0,
	        .pid_namespace = own_pid_namespace(),
	        .is_system = options->is_system,
	        .follows = options->follows,
	};
	if ((options->is_system && !options->is_launched) || watch_targets(kernel, err))
		return kernel;
	kernel_close(kernel);
	return NULL;
}

void kernel_close(struct kernel *kernel)
{
	if (!kernel)
		return;
	kernel_probes_free(kernel->probes);
	kernel_library_free(kernel->library);
	free(kernel);
}

const struct kernel_options *kernel_options(const struct kernel *kernel)
{
	return &kernel->options;
}

static uint64_t clock_offset_ns;

static void read_clock_offset(void)
{
	clock_offset_ns = (uint64_t)time_namespace_offset_ns(getpid());
}

uint64_t kernel_now_ns(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_clock_offset);
	return clock_now_ns() - clock_offset_ns;
}

/* A target may fork and end between the listing and the look at it. So an ended one is taken out,
 * and the table is listed again until a listing finds none. */
void kernel_targets(struct kernel *kernel, pid_vec *out)
{
	size_t first = out->count;

	if (kernel->options.is_system) {
		vec_foreach (pid, &kernel->options.pids)
			if (is_alive(*pid))
				vec_push(out, *pid);
		return;
	}
	int fd = kernel_library_map_fd(kernel->library, "scope_targets");
	pid_vec listed = {0};

	do {
		listed.count = 0;
		for (pid_t pid;
		     listed.count < SCOPE_TARGETS_MAX &&
		     bpf_map_get_next_key(fd, listed.count ? vec_last(&listed) : NULL, &pid) == 0;)
			vec_push(&listed, pid);
		vec_foreach (pid, &listed)
			if (is_alive(*pid))
				vec_push(out, *pid);
			else
				bpf_map_delete_elem(fd, pid);
	} while (listed.count && out->count == first);
	vec_free(&listed);
}

void kernel_processes(struct kernel *kernel, pid_vec *out)
{
	if (kernel->options.is_system)
		proc_list_processes(out);
	else
		kernel_targets(kernel, out);
}

uint64_t kernel_missed_children(const struct kernel *kernel)
{
	struct scope_state state = {0};

	if (kernel->library)
		bpf_map_lookup_elem(kernel_library_map_fd(kernel->library, "scope_state"),
		                    &(uint32_t){0}, &state);
	return state.missed_children;
}
