#include "kernel/inspector.h"

#include <bpf/bpf.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/mem.h"
#include "kernel/programs/inspector_data.h"
#include "kernel/prologue.h"

KERNEL_OBJECT(inspector_object);

/* A program is negative if this kernel has refused it. */
struct kernel_inspector {
	struct kernel_library *library;
	int read_memory, count_missed;
};

/* The kernel runs a tracepoint's program on request too, with any arguments. */
static int load(const struct kernel_library *library, const char *routine)
{
	struct assembly start = {0};

	prologue_for_tracepoint(&start, &(struct kernel_site){.handler = routine, .arguments = 2},
	                        2);
	int fd = kernel_library_link(
	        library, &start,
	        &(struct kernel_program_kind){.type = BPF_PROG_TYPE_RAW_TRACEPOINT});

	assembly_free(&start);
	return fd;
}

struct kernel_inspector *kernel_inspector_open(struct kernel *kernel, struct error *err)
{
	struct kernel_library *library = kernel_library_open(kernel, inspector_object, err);

	if (library && kernel_library_load(library, err))
		return mem_dup(&(struct kernel_inspector){library, load(library, "read_memory"),
		                                          load(library, "count_missed")},
		               sizeof(struct kernel_inspector));
	kernel_library_free(library);
	return NULL;
}

void kernel_inspector_close(struct kernel_inspector *inspector)
{
	if (!inspector)
		return;
	if (inspector->read_memory >= 0)
		close(inspector->read_memory);
	if (inspector->count_missed >= 0)
		close(inspector->count_missed);
	kernel_library_free(inspector->library);
	free(inspector);
}

static bool ask(const struct kernel_inspector *inspector, int program, uint64_t first,
                uint64_t second, struct inspector_answer *answer)
{
	const uint64_t arguments[] = {first, second};
	LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = arguments,
	            .ctx_size_in = sizeof(arguments));

	return program >= 0 && bpf_prog_test_run_opts(program, &options) == 0 &&
	       bpf_map_lookup_elem(kernel_library_map_fd(inspector->library, "answer"),
	                           &(uint32_t){0}, answer) == 0;
}

bool kernel_inspector_read(struct kernel_inspector *inspector, uint64_t address, void *out,
                           size_t size)
{
	struct inspector_answer answer = {0};

	for (size_t done = 0; done < size; done += sizeof(answer.bytes)) {
		size_t part = MIN_OF(size - done, sizeof(answer.bytes));

		if (!ask(inspector, inspector->read_memory, address + done, part, &answer) ||
		    !answer.number)
			return false;
		memcpy((char *)out + done, answer.bytes, part);
	}
	return true;
}

uint64_t kernel_inspector_missed(struct kernel_inspector *inspector, int link_fd)
{
	struct inspector_answer answer = {0};

	ask(inspector, inspector->count_missed, (uint64_t)link_fd, 0, &answer);
	return answer.number;
}
