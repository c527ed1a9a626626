#include "analyses/profile/counts.h"

#include <pthread.h>
#include <seccomp.h>

#include "analyses/profile/roots.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/profile_lines.h"
#include "sampler/sampler.h"
#include "stacks/table.h"

enum {
	BYTES_MAX = 96 << 20,

	/* Lines tell apart many stacks that have the same functions. So that a long profile stays
	 * small, new stacks lose their callers' lines once the others have this many frames. Those
	 * that come often get some more room. Past the last limit, new stacks have no lines. */
	EXACT_FRAMES_MOST = 500000,
	FREQUENT_FRAMES_MOST = 750000,
	FREQUENT_SAMPLES = 8,
	LINES_BYTES_MOST = 32 << 20,
};

/* The samples that have one stack and one state. */
struct tally {
	uint32_t stack;
	bool waiting;
	long system_call;
	uint64_t count;
	uint64_t taken; /* of those, by sample_counts_take_fresh */
};

typedef VEC(struct tally) tally_vec;

struct sample_counts {
	pthread_mutex_t lock;
	struct stack_table *stacks;
	struct map tallies;        /* by stack and state */
	VEC(struct tally *) fresh; /* those with samples that have not been taken */
	struct roots *roots;
	size_t exact_frames;
	uint64_t total, cut_short, dropped, inexact;
};

struct sample_counts *sample_counts_create(void)
{
	struct sample_counts *counts = mem_zalloc(sizeof(*counts));

	pthread_mutex_init(&counts->lock, NULL);
	counts->stacks = stack_table_create(STACK_BY_ADDRESS, BYTES_MAX);
	counts->roots = roots_create();
	return counts;
}

void sample_counts_destroy(struct sample_counts *counts)
{
	if (!counts)
		return;
	map_free_with_values(&counts->tallies);
	vec_free(&counts->fresh);
	stack_table_free(counts->stacks);
	roots_free(counts->roots);
	pthread_mutex_destroy(&counts->lock);
	free(counts);
}

static uint32_t state_key(long system_call, bool waiting)
{
	return (uint32_t)(2 * system_call + waiting);
}

static uint64_t tally_key(uint32_t stack, const struct sample *sample)
{
	return (uint64_t)stack << 32 | state_key(sample->system_call, sample->waiting);
}

static bool is_frequent(struct sample_counts *counts, uint32_t stack, const struct sample *sample)
{
	const struct tally *tally = map_get(&counts->tallies, tally_key(stack, sample));

	return tally && tally->count >= FREQUENT_SAMPLES;
}

/* A sample never moves to another row later, since successive reports are subtracted. */
static uint32_t intern(struct sample_counts *counts, const struct sample *sample)
{
	uint32_t id = stack_find(counts->stacks, &sample->stack);
	bool has_room = stack_table_bytes(counts->stacks) < LINES_BYTES_MOST;

	if (id)
		return id;
	roots_note(counts->roots, sample->stack.pid);
	if (!has_room || counts->exact_frames >= EXACT_FRAMES_MOST) {
		id = stack_intern_as(counts->stacks, &sample->stack,
		                     has_room ? STACK_BY_INNERMOST : STACK_BY_FUNCTION);
		if (!has_room || counts->exact_frames >= FREQUENT_FRAMES_MOST ||
		    !is_frequent(counts, id, sample)) {
			counts->inexact += sample->count;
			return id;
		}
	}
	id = stack_intern(counts->stacks, &sample->stack);
	counts->exact_frames += stack_depth(counts->stacks, id);
	return id;
}

bool sample_counts_add(struct sample_counts *counts, const struct sample *sample)
{
	pthread_mutex_lock(&counts->lock);
	bool is_first = !counts->fresh.count;
	uint32_t stack = intern(counts, sample);

	if (stack) {
		struct tally *tally =
		        map_obtain(&counts->tallies, tally_key(stack, sample), sizeof(*tally));

		if (tally->count == tally->taken)
			vec_push(&counts->fresh, tally);
		*tally = (struct tally){stack, sample->waiting, sample->system_call,
		                        tally->count + sample->count, tally->taken};
	} else {
		counts->dropped += sample->count;
	}
	counts->total += sample->count;
	counts->cut_short += sample->stack.end == UNWIND_COMPLETE ? 0 : sample->count;
	pthread_mutex_unlock(&counts->lock);
	return is_first;
}

void sample_counts_trim(struct sample_counts *counts)
{
	pthread_mutex_lock(&counts->lock);
	stack_table_trim_shared(counts->stacks, &counts->lock);
	pthread_mutex_unlock(&counts->lock);
}

static char *system_call_name(long number)
{
	if (number == SAMPLE_NO_SYSTEM_CALL)
		return NULL;
	char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)number);

	return name ? name : mem_printf("syscall_%ld", number);
}

/* Different stacks can have the same frames, since a line has many addresses. Those share a row.
 * The lock is not held while they are named, which can take seconds. Frees the tallies. */
static void add_rows(struct sample_counts *counts, tally_vec tallies, bool lines,
                     struct report_profile *profile)
{
	stack_places places = {0};
	struct map rows = {0};

	vec_foreach (tally, &tallies) {
		pthread_mutex_lock(&counts->lock);
		stack_copy_places(counts->stacks, tally->stack, &places);
		pthread_mutex_unlock(&counts->lock);
		report_samples_add(
		        &profile->samples, &rows,
		        (struct report_sample){
		                .stack = stack_name_places(places.items, places.count, lines),
		                .count = tally->count,
		                .waiting = tally->waiting,
		                .syscall = system_call_name(tally->system_call)});
	}
	map_free(&rows);
	vec_free(&places);
	vec_free(&tallies);
}

void sample_counts_take_fresh(struct sample_counts *counts, struct report *report)
{
	tally_vec tallies = {0};

	pthread_mutex_lock(&counts->lock);
	vec_foreach (tally, &counts->fresh) {
		vec_push(&tallies, **tally);
		vec_last(&tallies)->count -= (*tally)->taken;
		(*tally)->taken = (*tally)->count;
	}
	counts->fresh.count = 0;
	pthread_mutex_unlock(&counts->lock);
	add_rows(counts, tallies, false, report_profile(report));
}

static tally_vec copy_tallies(struct sample_counts *counts, bool only_taken)
{
	tally_vec tallies = {0};

	pthread_mutex_lock(&counts->lock);
	map_foreach (entry, &counts->tallies) {
		struct tally tally = *(const struct tally *)entry->value;

		tally.count = only_taken ? tally.taken : tally.count;
		if (tally.count)
			vec_push(&tallies, tally);
	}
	pthread_mutex_unlock(&counts->lock);
	return tallies;
}

void profile_list_sources(const struct stack_table *table, const report_samples *samples,
                          struct report_profile *profile)
{
	struct map seen = {0}; /* the table keeps each file's name once */

	vec_foreach (sample, samples) {
		vec_foreach (frame, &sample->stack) {
			if (!frame->file || map_get(&seen, (uintptr_t)frame->file))
				continue;
			uint64_t built_unix_ns = stack_table_built_unix_ns(table, frame->file);

			map_put(&seen, (uintptr_t)frame->file, frame);
			if (built_unix_ns && !profile_find_source(profile, frame->file))
				vec_push(&profile->sources,
				         (struct report_source){.file = mem_strdup(frame->file),
				                                .built_unix_ns = built_unix_ns});
		}
	}
	map_free(&seen);
}

static void add_share_note(struct report *report, uint64_t part, uint64_t whole, const char *text)
{
	if (part * 100 > whole)
		report_add_string(&report->notes, "%s of the stacks %s",
		                  text_percent(100.0 * (double)part / (double)whole).text, text);
}

void sample_counts_report(struct sample_counts *counts, enum profile_detail detail,
                          struct report *report)
{
	struct report_profile *profile = report_profile(report);

	add_rows(counts, copy_tallies(counts, detail == PROFILE_TAKEN), detail >= PROFILE_LINES,
	         profile);
	profile_list_sources(counts->stacks, &profile->samples, profile);
	if (detail == PROFILE_SOURCES)
		roots_read_sources(counts->roots, report);
	pthread_mutex_lock(&counts->lock);
	report_add_loss(report, "samples with new stacks after memory for them ran out",
	                counts->dropped);
	add_share_note(report, counts->cut_short, counts->total,
	               "were too deep to copy, and lack their outer frames.");
	add_share_note(report, counts->inexact, counts->total,
	               "were rare ones that came late, and lack some lines and inlined "
	               "frames; a shorter profile, or a lower --hz, has them all.");
	pthread_mutex_unlock(&counts->lock);
}
