#include "kernel/task_storage.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#include "kernel/library.h"
#include "symbols/btf/catalog.h"

enum {
	TASK = BPF_REG_6,
	WORD = sizeof(uint64_t),
};

static uint32_t find_id(const char *name, unsigned kind)
{
	return btf_catalog_find_in(btf_catalog_module(0), name, kind).id;
}

/* The task is the second argument, both of a fork's tracepoint and of the iterator. */
static int attach(const struct kernel_library *library, const int *maps, size_t count,
                  enum bpf_attach_type type, uint32_t id)
{
	const struct kernel_program_kind kind = {BPF_PROG_TYPE_TRACING, type, id, 0};
	struct assembly code = {0};
	unsigned done = assembly_label(&code);

	assembly_load(&code, WORD, TASK, BPF_REG_1, WORD);
	assembly_jump_if_constant(&code, TASK, BPF_JEQ, 0, done);
	for (size_t i = 0; i < count; i++) {
		assembly_map(&code, BPF_REG_1, maps[i]);
		assembly_compute(&code, BPF_MOV, BPF_REG_2, TASK);
		assembly_constant(&code, BPF_REG_3, 0);
		assembly_constant(&code, BPF_REG_4, BPF_LOCAL_STORAGE_GET_F_CREATE);
		assembly_call_helper(&code, BPF_FUNC_task_storage_get);
	}
	assembly_place(&code, done);
	assembly_constant(&code, BPF_REG_0, 0);
	assembly_exit(&code);
	assembly_finish(&code);
	int program = kernel_library_link(library, &code, &kind);

	assembly_free(&code);
	if (program < 0)
		return program;
	int link = type == BPF_TRACE_ITER ? bpf_link_create(program, 0, type, NULL)
	                                  : bpf_raw_tracepoint_open(NULL, program);

	close(program);
	return link;
}

/* The program writes nothing, so one read takes it through a million tasks. */
static int visit_tasks(const struct kernel_library *library, const int *maps, size_t count)
{
	int link = attach(library, maps, count, BPF_TRACE_ITER,
	                  find_id("bpf_iter_task", BTF_KIND_FUNC));

	if (link < 0)
		return link;
	int tasks = bpf_iter_create(link);

	close(link);
	if (tasks < 0)
		return tasks;
	int failure = read(tasks, &(char){0}, 1) < 0 && errno != EAGAIN ? -errno : 0;

	close(tasks);
	return failure;
}

int task_storage_provide(const struct kernel_library *library, const int *maps, size_t count)
{
	if (!count || find_id("bpf_mem_cache_alloc_flags", BTF_KIND_FUNC))
		return 0;
	int forks = attach(library, maps, count, BPF_TRACE_RAW_TP,
	                   find_id("btf_trace_sched_process_fork", BTF_KIND_TYPEDEF));
	int failure = forks < 0 ? forks : visit_tasks(library, maps, count);

	if (failure && forks >= 0)
		close(forks);
	return failure ?: forks;
}
