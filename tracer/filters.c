#include "tracer/filters.h"

#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"
#include "tracer/filter_program.h"
#include "tracer/kernel.h"
#include "tracer/memory.h"
#include "tracer/own_filter.h"
#include "tracer/proc/status.h"

enum {
	MOST_ANCESTORS = 1024
};

static void add_program(struct filters *filters, const struct sock_filter *code, size_t count)
{
	filter_program program = {0};

	vec_foreach (other, &filters->programs)
		if (other->count == count && !memcmp(other->items, code, count * sizeof(*code)))
			return;
	for (size_t i = 0; i < count; i++)
		vec_push(&program, code[i]);
	vec_push(&filters->programs, program);
}

bool filters_add_from(struct filters *filters, const struct memory *memory, uint64_t addr)
{
	struct sock_filter code[BPF_MAXINSNS];
	struct sock_fprog header;

	if (!memory_read(memory, addr, &header, sizeof(header)) || !header.len ||
	    header.len > BPF_MAXINSNS ||
	    !memory_read(memory, (uintptr_t)header.filter, code, header.len * sizeof(*code)))
		return false;
	add_program(filters, code, header.len);
	return true;
}

static unsigned read_programs(struct filters *filters, pid_t tid)
{
	struct sock_filter code[BPF_MAXINSNS];
	uintptr_t index = 0;

	for (long count; (count = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, code)) > 0; index++)
		add_program(filters, code, (size_t)count);
	return (unsigned)index;
}

static void list_ancestry(pid_t pid, pid_vec *out)
{
	struct status status;

	for (; pid && out->count < MOST_ANCESTORS && status_read(pid, &status); pid = status.parent)
		vec_push(out, pid);
}

/* Processes that a container's runtime starts have no parent inside it, and get the same filter as
 * its first process. So that one stands in for their ancestor. */
static pid_t common_ancestor(pid_t pid)
{
	pid_vec ours = {0}, theirs = {0};
	pid_t common = 0;

	list_ancestry(getpid(), &ours);
	list_ancestry(pid, &theirs);
	vec_foreach (our, &ours)
		vec_foreach (their, &theirs)
			if (!common && *our == *their)
				common = *our;
	vec_free(&ours);
	vec_free(&theirs);
	return common ? common : 1;
}

/* Filters are inherited and never removed. So if sonde has as many as the ancestor that it shares
 * with the target, the target's first filters are the same as sonde's. Before Linux 5.9 filters
 * cannot be counted, so then this is known only for a command that sonde launched. */
static void find_inherited(struct filters *filters, const struct status *status)
{
	struct status own, ancestor;

	if (!status_read(getpid(), &own) || own.seccomp != SECCOMP_MODE_FILTER)
		return;
	pid_t common = common_ancestor(status->pid);

	if (!status_read(common, &ancestor) || ancestor.filters != own.filters ||
	    (!own.counts_filters && common != getppid()))
		return;
	filters->has_ours = true;
	filters->known = MAX_OF(filters->known, own.filters);
}

void filters_learn(struct filters *filters, pid_t tid, const struct status *status)
{
	filters->is_strict |= status->seccomp == SECCOMP_MODE_STRICT;
	if (status->seccomp != SECCOMP_MODE_FILTER)
		return;
	if (kernel_shows_filters()) {
		unsigned count = read_programs(filters, tid);

		filters->known = MAX_OF(filters->known, count);
	} else if (!filters->known && !filters->is_unknown) {
		find_inherited(filters, status);
	}
	filters->most = MAX_OF(filters->most, status->filters);
	filters->is_unknown |= status->filters > filters->known;
}

static bool is_basic(long number)
{
	const struct sample_call *sample = own_filter_sample(number);

	return sample && sample->use == CALL_BASIC;
}

static enum call_fate fate_of(uint32_t verdict)
{
	switch (verdict & SECCOMP_RET_ACTION_FULL) {
	case SECCOMP_RET_ALLOW:
	case SECCOMP_RET_LOG:
		return FATE_ALLOWED;
	case SECCOMP_RET_ERRNO:
	case SECCOMP_RET_TRACE: /* which is ENOSYS, since sonde does not ask for those stops */
		return FATE_FAILS;
	default:
		return FATE_FATAL;
	}
}

enum call_fate filters_judge(const struct filters *filters, long number, const uint64_t *args,
                             uint64_t pc)
{
	struct seccomp_data call = {(int)number, CPU_AUDIT_ARCH, pc, {0}};
	enum call_fate worst = FATE_ALLOWED;

	if (filters->is_strict || (filters->has_ours && !own_filter_tolerates(number)) ||
	    (filters->is_unknown && !(filters->is_trusted && is_basic(number))))
		return FATE_FATAL;
	memcpy(call.args, args, sizeof(call.args));
	vec_foreach (program, &filters->programs) {
		enum call_fate fate =
		        fate_of(filter_program_run(program->items, program->count, &call));

		worst = MAX_OF(worst, fate);
	}
	return worst;
}

enum call_fate filters_judge_samples(const struct filters *filters, long number, uint64_t pc)
{
	enum call_fate worst = FATE_ALLOWED;
	size_t count;
	const struct sample_call *samples = own_filter_samples(&count);

	for (size_t i = 0; i < count; i++) {
		enum call_fate fate = samples[i].number == number
		                              ? filters_judge(filters, number, samples[i].args, pc)
		                              : FATE_ALLOWED;

		worst = MAX_OF(worst, fate);
	}
	return worst;
}

void filters_copy(struct filters *copy, const struct filters *filters)
{
	*copy = *filters;
	vec_unshare(&copy->programs);
	vec_foreach (program, &copy->programs)
		vec_unshare(program);
}

void filters_free(struct filters *filters)
{
	vec_foreach (program, &filters->programs)
		vec_free(program);
	vec_free(&filters->programs);
}
