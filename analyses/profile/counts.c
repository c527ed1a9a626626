#include "analyses/profile/counts.h"

#include <pthread.h>
#include <seccomp.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/profile.h"
#include "sampler/sampler.h"
#include "stacks/table.h"

enum {
	BYTES_MAX = 64 << 20
};

/* The samples that have one stack and one state. */
struct tally {
	uint32_t stack;
	bool waiting;
	long system_call;
	uint64_t count;
};

struct sample_counts {
	pthread_mutex_t lock;
	struct stack_table *stacks;
	struct map tallies; /* by stack and state */
	uint64_t total, cut_short, dropped;
};

struct sample_counts *sample_counts_create(void)
{
	struct sample_counts *counts = mem_zalloc(sizeof(*counts));

	pthread_mutex_init(&counts->lock, NULL);
	counts->stacks = stack_table_create(STACK_BY_FUNCTION, BYTES_MAX);
	return counts;
}

void sample_counts_destroy(struct sample_counts *counts)
{
	if (!counts)
		return;
	map_free_with_values(&counts->tallies);
	stack_table_free(counts->stacks);
	pthread_mutex_destroy(&counts->lock);
	free(counts);
}

static uint32_t state_key(long system_call, bool waiting)
{
	return (uint32_t)(2 * system_call + waiting);
}

void sample_counts_add(void *context, const struct sample *sample)
{
	struct sample_counts *counts = context;

	pthread_mutex_lock(&counts->lock);
	uint32_t stack = stack_intern(counts->stacks, &sample->stack);
	uint64_t key = (uint64_t)stack << 32 | state_key(sample->system_call, sample->waiting);

	if (stack) {
		struct tally *tally = map_obtain(&counts->tallies, key, sizeof(*tally));

		*tally = (struct tally){stack, sample->waiting, sample->system_call,
		                        tally->count + sample->count};
	} else {
		counts->dropped += sample->count;
	}
	counts->total += sample->count;
	counts->cut_short += sample->stack.end == UNWIND_COMPLETE ? 0 : sample->count;
	stack_table_trim(counts->stacks);
	pthread_mutex_unlock(&counts->lock);
}

static char *system_call_name(long number)
{
	if (number == SAMPLE_NO_SYSTEM_CALL)
		return NULL;
	char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)number);

	return name ? name : mem_printf("syscall_%ld", number);
}

/* Different stacks can have the same names, above all in JIT code. Those share a row. */
static void add_rows(struct sample_counts *counts, struct report_profile *profile)
{
	size_t first = profile->samples.count;
	struct buffer text = {0};
	struct dict rows = {0};

	map_foreach (entry, &counts->tallies) {
		const struct tally *tally = entry->value;
		report_stack stack = stack_frames(counts->stacks, tally->stack, false);
		struct dict_key key = stack_names_key(
		        &stack, state_key(tally->system_call, tally->waiting), &text);
		size_t row = first + dict_add(&rows, key)->index;

		if (row < profile->samples.count)
			report_stack_free(&stack);
		else
			vec_push(&profile->samples,
			         (struct report_sample){
			                 .stack = stack,
			                 .waiting = tally->waiting,
			                 .syscall = system_call_name(tally->system_call)});
		profile->samples.items[row].count += tally->count;
	}
	dict_free(&rows);
	buffer_free(&text);
}

void sample_counts_report(struct sample_counts *counts, struct report *report)
{
	pthread_mutex_lock(&counts->lock);
	add_rows(counts, report_profile(report));
	report_add_loss(report, "samples with new stacks after memory for them ran out",
	                counts->dropped);
	if (counts->cut_short * 100 > counts->total)
		report_add_string(
		        &report->notes,
		        "%s of the stacks were too deep to copy, and lack their outer frames.",
		        text_percent(100.0 * (double)counts->cut_short / (double)counts->total)
		                .text);
	pthread_mutex_unlock(&counts->lock);
}
