#include "kernel/probes.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/dict.h"
#include "base/error.h"
#include "base/file.h"
#include "base/mem.h"
#include "kernel/kernel.h"
#include "kernel/prologue.h"

enum {
	TRAMPOLINES_MAX = 32, /* each is a program of its own, so many take long to verify */
	RETURN_BIT = 1,       /* in the config of a kprobe */
	SEMAPHORE_SHIFT = 32, /* in that of a uprobe */
};

struct kernel_probes {
	struct kernel_library *library;
	VEC(int) programs, links;
	struct dict shared; /* the programs that serve many sites, by handler */
};

/* One call of kernel_probes_attach. */
struct attaching {
	struct kernel_probes *probes;
	bool has_many_functions, is_refused;
	struct error *err;
};

struct kernel_probes *kernel_probes_create(struct kernel_library *library)
{
	return mem_dup(&(struct kernel_probes){.library = library}, sizeof(struct kernel_probes));
}

void kernel_probes_free(struct kernel_probes *probes)
{
	if (!probes)
		return;
	vec_foreach (fd, &probes->links)
		close(*fd);
	vec_foreach (fd, &probes->programs)
		close(*fd);
	vec_free(&probes->links);
	vec_free(&probes->programs);
	dict_free_with_values(&probes->shared);
	free(probes);
}

/* ---- Programs. These and the functions below return a negated errno value on failure. ---- */

static int load(struct attaching *attaching, struct assembly *start,
                const struct kernel_program_kind *kind)
{
	struct buffer log = {0};
	int fd = kernel_library_link(attaching->probes->library, start, kind,
	                             getenv("SONDE_BPF_LOG") ? &log : NULL);

	fputs(buffer_text(&log), stderr);
	buffer_free(&log);
	assembly_free(start);
	if (fd >= 0)
		vec_push(&attaching->probes->programs, fd);
	/* A trampoline's program is also refused for what its function is like. */
	if (fd >= 0 || kind->function_id)
		return fd;
	attaching->is_refused = true;
	error_set_errno(attaching->err, -fd, "the kernel has refused a BPF program of sonde's");
	error_append(attaching->err, "; set SONDE_BPF_LOG=1 to see why");
	return fd;
}

static int load_shared(struct attaching *attaching, const struct kernel_site *site,
                       enum bpf_prog_type type)
{
	struct dict_entry *entry =
	        dict_add(&attaching->probes->shared,
	                 dict_text(site->handler, (uint64_t)site->kind << 32 | site->arguments));

	if (!entry->value) {
		struct assembly start = {0};

		prologue_for_registers(&start, site);
		int fd = load(attaching, &start, &(struct kernel_program_kind){.type = type});

		entry->value = mem_dup(&fd, sizeof(fd));
	}
	return *(int *)entry->value;
}

static int keep_link(struct attaching *attaching, int fd)
{
	if (fd >= 0)
		vec_push(&attaching->probes->links, fd);
	return fd;
}

/* ---- Mechanisms ---- */

static int attach_tracepoint(struct attaching *attaching, const struct kernel_site *site)
{
	struct btf_entry prototype = btf_catalog_tracepoint(site->name);
	struct assembly start = {0};

	if (!prototype.module)
		return -ENOENT;
	prologue_for_tracepoint(&start, site, btf_vlen(prototype.type) - 1U);
	int fd = load(attaching, &start,
	              &(struct kernel_program_kind){.type = BPF_PROG_TYPE_RAW_TRACEPOINT});

	return fd < 0 ? fd : keep_link(attaching, bpf_raw_tracepoint_open(site->name, fd));
}

static int open_module_btf(const char *module)
{
	for (uint32_t id = 0; bpf_btf_get_next_id(id, &id) == 0;) {
		char name[64] = "";
		struct bpf_btf_info info = {.name = (uintptr_t)name, .name_len = sizeof(name)};
		int fd = bpf_btf_get_fd_by_id(id);

		if (fd < 0)
			continue;
		if (bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){sizeof(info)}) == 0 &&
		    info.kernel_btf && strcmp(name, module) == 0)
			return fd;
		close(fd);
	}
	return -ENOENT;
}

static int attach_trampoline(struct attaching *attaching, const struct kernel_site *site)
{
	struct btf_entry function = btf_catalog_find(site->name, BTF_KIND_FUNC);
	struct kernel_program_kind kind = {
	        BPF_PROG_TYPE_TRACING,
	        site->kind == KERNEL_ENTRY ? BPF_TRACE_FENTRY : BPF_TRACE_FEXIT, function.id, 0};
	struct assembly start = {0};

	if (!function.module)
		return -ENOENT;
	if (function.module != btf_catalog_module(0))
		kind.module_btf_fd = open_module_btf(function.module->name);
	if (kind.module_btf_fd < 0)
		return kind.module_btf_fd;
	prologue_for_trampoline(&start, site, function);
	int fd = load(attaching, &start, &kind);

	if (kind.module_btf_fd)
		close(kind.module_btf_fd);
	return fd < 0 ? fd : keep_link(attaching, bpf_raw_tracepoint_open(NULL, fd));
}

static int attach_event(struct attaching *attaching, const struct kernel_site *site,
                        struct perf_event_attr attributes, int cpu)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = site->cookie);
	int program = load_shared(attaching, site,
	                          attributes.type == PERF_TYPE_SOFTWARE ? BPF_PROG_TYPE_PERF_EVENT
	                                                                : BPF_PROG_TYPE_KPROBE);

	if (program < 0)
		return program;
	attributes.size = sizeof(attributes);
	int event = (int)syscall(SYS_perf_event_open, &attributes, site->pid ?: -1,
	                         site->pid ? -1 : cpu, -1, PERF_FLAG_FD_CLOEXEC);

	if (event < 0)
		return -errno;
	int link = bpf_link_create(program, event, BPF_PERF_EVENT, &options);

	close(event);
	return keep_link(attaching, link);
}

/* The number that this kernel has given a kind of perf event. */
static uint32_t event_type(const char *kind)
{
	char *path = mem_printf("/sys/bus/event_source/devices/%s/type", kind);
	struct buffer text = {0};
	uint32_t type = file_read(path, 64, &text) ? (uint32_t)strtoul(buffer_text(&text), NULL, 10)
	                                           : UINT32_MAX;

	buffer_free(&text);
	free(path);
	return type;
}

static int attach_function(struct attaching *attaching, const struct kernel_site *site)
{
	bool needs_trampoline = site->kind == KERNEL_RETURN && site->arguments;

	if (needs_trampoline || !attaching->has_many_functions) {
		int link = attach_trampoline(attaching, site);

		if (link >= 0 || needs_trampoline)
			return link;
	}
	return attach_event(
	        attaching, site,
	        (struct perf_event_attr){.type = event_type("kprobe"),
	                                 .config = site->kind == KERNEL_RETURN ? RETURN_BIT : 0,
	                                 .kprobe_func = (uintptr_t)site->name},
	        0);
}

static int attach_uprobe(struct attaching *attaching, const struct kernel_site *site)
{
	return attach_event(attaching, site,
	                    (struct perf_event_attr){.type = event_type("uprobe"),
	                                             .config = site->semaphore << SEMAPHORE_SHIFT,
	                                             .uprobe_path = (uintptr_t)site->name,
	                                             .probe_offset = site->offset},
	                    0);
}

/* A processor that is offline has no timer. */
static int attach_timer(struct attaching *attaching, const struct kernel_site *site)
{
	const struct perf_event_attr timer = {.type = PERF_TYPE_SOFTWARE,
	                                      .config = PERF_COUNT_SW_CPU_CLOCK,
	                                      .sample_period = site->period_ns};
	int result = -ENODEV, count = libbpf_num_possible_cpus();

	for (int cpu = 0; cpu < count && (result < 0 || site->kind == KERNEL_PROFILE); cpu++) {
		int link = attach_event(attaching, site, timer, cpu);

		if (link < 0 && link != -ENODEV)
			return link;
		result = link < 0 ? result : link;
	}
	return result;
}

static int attach_site(struct attaching *attaching, const struct kernel_site *site)
{
	switch (site->kind) {
	case KERNEL_TRACEPOINT:
		return attach_tracepoint(attaching, site);
	case KERNEL_ENTRY:
	case KERNEL_RETURN:
		return attach_function(attaching, site);
	case KERNEL_UPROBE:
		return attach_uprobe(attaching, site);
	default:
		return attach_timer(attaching, site);
	}
}

bool kernel_probes_attach(struct kernel_probes *probes, struct kernel_site *sites, size_t count,
                          struct error *err)
{
	const struct kernel_options *options =
	        kernel_options(kernel_library_kernel(probes->library));
	size_t functions = 0;

	for (size_t i = 0; i < count; i++)
		functions += sites[i].kind == KERNEL_ENTRY || sites[i].kind == KERNEL_RETURN;
	struct attaching attaching = {probes, functions > TRAMPOLINES_MAX, false, err};

	for (size_t i = 0; i < count && !attaching.is_refused; i++) {
		if (options->progress && !options->progress(options->context, i, count))
			return error_set(err, "interrupted before the probes were in");
		int link = attach_site(&attaching, &sites[i]);

		sites[i].failure = link < 0 ? -link : 0;
	}
	return !attaching.is_refused;
}

bool kernel_probes_require(struct kernel_probes *probes, struct kernel_site *sites, size_t count,
                           struct error *err)
{
	if (!kernel_probes_attach(probes, sites, count, err))
		return false;
	for (size_t i = 0; i < count; i++)
		if (sites[i].failure)
			return error_set_errno(err, sites[i].failure,
			                       "this kernel does not let sonde probe %s",
			                       sites[i].name ?: "a timer");
	return true;
}

uint64_t kernel_probes_missed(const struct kernel_probes *probes)
{
	uint64_t missed = 0;

	vec_foreach (fd, &probes->programs) {
		struct bpf_prog_info info = {0};

		if (bpf_obj_get_info_by_fd(*fd, &info, &(uint32_t){sizeof(info)}) == 0)
			missed += info.recursion_misses;
	}
	return missed;
}
