#include "tracer/rseq.h"

#include <linux/rseq.h>
#include <sys/ptrace.h>

uint64_t rseq_resumption(const struct memory *memory, pid_t tid, uint64_t pc)
{
	struct __ptrace_rseq_configuration registered = {0};
	struct rseq_cs sequence;
	uint64_t descriptor;

	if (ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid, sizeof(registered), &registered) < 0 ||
	    !registered.rseq_abi_pointer ||
	    !memory_read(memory, registered.rseq_abi_pointer + offsetof(struct rseq, rseq_cs),
	                 &descriptor, sizeof(descriptor)) ||
	    !descriptor || !memory_read(memory, descriptor, &sequence, sizeof(sequence)))
		return pc;
	return pc - sequence.start_ip < sequence.post_commit_offset ? sequence.abort_ip : pc;
}
