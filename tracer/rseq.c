#include "tracer/rseq.h"

#include <errno.h>
#include <linux/rseq.h>
#include <sys/ptrace.h>

#include "base/abi.h"
#include "base/macros.h"
#include "tracer/cpu.h"

enum {
	SEARCHED_PAGES = 8 /* on each side of the thread pointer */
};

static uint64_t past_sequence(const struct memory *memory, uint64_t descriptor, uint64_t pc)
{
	struct rseq_cs sequence;

	if (!descriptor || descriptor % __alignof__(sequence) ||
	    !memory_read(memory, descriptor, &sequence, sizeof(sequence)) || sequence.version)
		return pc;
	bool is_inside = pc - sequence.start_ip < sequence.post_commit_offset;

	return is_inside && sequence.post_commit_offset <= INT32_MAX ? sequence.abort_ip : pc;
}

/* Before Linux 5.13 the kernel does not say where the thread's struct rseq is. It is thread-local
 * data, so each place there that could be one is tried. */
static uint64_t search_thread_data(const struct memory *memory, pid_t tid, uint64_t pc)
{
	struct rseq areas[MIN_PAGE_BYTES / sizeof(struct rseq)];
	uint64_t resumption = pc;
	struct cpu cpu;

	if (!cpu_read(tid, &cpu) || (int64_t)cpu_syscall(&cpu) >= 0)
		return pc; /* a sequence makes no system call */
	for (int64_t page = -SEARCHED_PAGES; page <= SEARCHED_PAGES; page++) {
		uint64_t addr = (cpu_thread_pointer(&cpu) / MIN_PAGE_BYTES + (uint64_t)page) *
		                MIN_PAGE_BYTES;

		if (memory_read(memory, addr, areas, sizeof(areas)))
			for (size_t i = 0; i < ARRAY_SIZE(areas) && resumption == pc; i++)
				if (areas[i].cpu_id == areas[i].cpu_id_start)
					resumption = past_sequence(memory, areas[i].rseq_cs, pc);
	}
	return resumption;
}

uint64_t rseq_resume_pc(const struct memory *memory, pid_t tid, uint64_t pc)
{
	struct __ptrace_rseq_configuration registered = {0};
	uint64_t descriptor;

	if (ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid, sizeof(registered), &registered) < 0)
		return errno == ESRCH ? pc : search_thread_data(memory, tid, pc);
	if (!registered.rseq_abi_pointer ||
	    !memory_read(memory, registered.rseq_abi_pointer + offsetof(struct rseq, rseq_cs),
	                 &descriptor, sizeof(descriptor)))
		return pc;
	return past_sequence(memory, descriptor, pc);
}
