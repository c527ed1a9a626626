#include "analyses/profile/counts.h"

#include <pthread.h>

#include "analyses/profile/roots.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/profile_lines.h"
#include "sampler/sampler.h"
#include "stacks/table.h"
#include "tracer/wait_target.h"

enum {
	BYTES_MAX = 96 << 20,

	/* Lines tell apart many stacks that have the same functions. So that a long profile stays
	 * small, new stacks lose their callers' lines once the others have this many frames. Those
	 * that come often get some more room. Past the last limit, new stacks have no lines. */
	EXACT_FRAMES_MOST = 500000,
	FREQUENT_FRAMES_MOST = 750000,
	FREQUENT_SAMPLES = 8,
	LINES_BYTES_MOST = 32 << 20,

	PARTS_MOST = 200000, /* past this, a thread that is new to a stack is not kept */
};

/* The samples of one tally that one thread gave. */
struct tally_part {
	int tid;
	uint64_t count, taken;
	struct tally_part *next;
};

/* The samples that have one stack, one state and one waker. */
struct tally {
	uint32_t stack, waker;
	bool waiting;
	long system_call;
	uint64_t count;
	uint64_t taken; /* of those, by sample_counts_take_fresh */
	struct tally_part *parts;
	uint32_t number; /* of the tallies, from 1 */
};

/* A copy of some of a tally's samples, which lack only their names. */
struct unnamed_row {
	uint32_t stack, waker;
	long system_call;
	struct report_sample sample;
};

typedef VEC(struct unnamed_row) unnamed_rows;

enum samples_wanted {
	SAMPLES_ALL,
	SAMPLES_TAKEN,
	SAMPLES_FRESH
};

struct sample_counts {
	pthread_mutex_t lock;
	struct stack_table *stacks;
	struct map tallies;        /* by stack and state */
	struct map parts;          /* by their tally's number and their thread */
	VEC(struct tally *) fresh; /* those with samples that have not been taken */
	struct roots *roots;
	size_t exact_frames;
	uint64_t total, cut_short, dropped, inexact;
	uint64_t periods_squared;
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
	map_free_with_values(&counts->parts);
	vec_free(&counts->fresh);
	stack_table_free(counts->stacks);
	roots_free(counts->roots);
	pthread_mutex_destroy(&counts->lock);
	free(counts);
}

/* The table's bytes hold fewer than a million stacks. */
static uint64_t tally_key(uint32_t stack, uint32_t waker, const struct sample *sample)
{
	uint64_t state = (uint64_t)(2 * sample->system_call + sample->waiting);

	return (uint64_t)stack << 44 | (uint64_t)waker << 24 | state % (1 << 24);
}

static bool is_frequent(struct sample_counts *counts, uint32_t stack, const struct sample *sample)
{
	const struct tally *tally = map_get(&counts->tallies, tally_key(stack, 0, sample));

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

static void count_thread(struct sample_counts *counts, struct tally *tally,
                         const struct sample *sample)
{
	uint64_t key = (uint64_t)tally->number << 32 | (uint32_t)sample->tid;

	if (sample->is_parked || !sample->tid ||
	    (counts->parts.count >= PARTS_MOST && !map_get(&counts->parts, key)))
		return;
	struct tally_part *part = map_obtain(&counts->parts, key, sizeof(*part));

	if (!part->count) {
		*part = (struct tally_part){.tid = sample->tid, .next = tally->parts};
		tally->parts = part;
	}
	part->count += sample->count;
}

bool sample_counts_add(struct sample_counts *counts, const struct sample *sample)
{
	pthread_mutex_lock(&counts->lock);
	bool is_first = !counts->fresh.count;
	uint32_t stack = intern(counts, sample);
	uint32_t waker = sample->waker
	                         ? stack_intern_as(counts->stacks, sample->waker, STACK_BY_FUNCTION)
	                         : 0;

	if (stack) {
		struct tally *tally = map_obtain(&counts->tallies, tally_key(stack, waker, sample),
		                                 sizeof(*tally));

		if (!tally->number)
			*tally = (struct tally){stack, waker, sample->waiting, sample->system_call,
			                        .number = (uint32_t)counts->tallies.count};
		if (tally->count == tally->taken)
			vec_push(&counts->fresh, tally);
		tally->count += sample->count;
		count_thread(counts, tally, sample);
	} else {
		counts->dropped += sample->count;
	}
	counts->total += sample->count;
	counts->periods_squared += sample->count * sample->count;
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

static uint64_t count_of(enum samples_wanted wanted, uint64_t count, uint64_t taken)
{
	return wanted == SAMPLES_ALL ? count : wanted == SAMPLES_TAKEN ? taken : count - taken;
}

/* Call it with the lock held. */
static void copy_tally(const struct tally *tally, enum samples_wanted wanted, unnamed_rows *rows)
{
	struct report_sample sample = {.count = count_of(wanted, tally->count, tally->taken),
	                               .waiting = tally->waiting};

	if (!sample.count)
		return;
	for (const struct tally_part *part = tally->parts; part; part = part->next) {
		uint64_t count = count_of(wanted, part->count, part->taken);

		if (count)
			vec_push(&sample.threads, (struct report_sample_part){part->tid, count});
	}
	vec_push(rows,
	         (struct unnamed_row){tally->stack, tally->waker, tally->system_call, sample});
}

static report_stack name_stack(struct sample_counts *counts, uint32_t id, bool lines,
                               stack_places *places)
{
	pthread_mutex_lock(&counts->lock);
	stack_copy_places(counts->stacks, id, places);
	pthread_mutex_unlock(&counts->lock);
	return stack_name_places(places->items, places->count, lines);
}

/* Different stacks can have the same frames, since a line has many addresses. Those share a row.
 * The lock is not held while they are named, which can take seconds. Frees `unnamed`. */
static void add_rows(struct sample_counts *counts, unnamed_rows unnamed, bool lines,
                     struct report_profile *profile)
{
	stack_places places = {0};
	struct map rows = {0};

	vec_foreach (row, &unnamed) {
		row->sample.stack = name_stack(counts, row->stack, lines, &places);
		if (row->waker)
			row->sample.waker_stack = name_stack(counts, row->waker, false, &places);
		row->sample.syscall = system_call_name(row->system_call);
		report_samples_add(&profile->samples, &rows, row->sample);
	}
	map_free(&rows);
	vec_free(&places);
	vec_free(&unnamed);
}

void sample_counts_take_fresh(struct sample_counts *counts, struct report *report)
{
	unnamed_rows rows = {0};

	pthread_mutex_lock(&counts->lock);
	vec_foreach (tally, &counts->fresh) {
		copy_tally(*tally, SAMPLES_FRESH, &rows);
		(*tally)->taken = (*tally)->count;
		for (struct tally_part *part = (*tally)->parts; part; part = part->next)
			part->taken = part->count;
	}
	counts->fresh.count = 0;
	pthread_mutex_unlock(&counts->lock);
	add_rows(counts, rows, false, report_profile(report));
}

static unnamed_rows copy_tallies(struct sample_counts *counts, enum samples_wanted wanted)
{
	unnamed_rows rows = {0};

	pthread_mutex_lock(&counts->lock);
	map_foreach (entry, &counts->tallies)
		copy_tally(entry->value, wanted, &rows);
	pthread_mutex_unlock(&counts->lock);
	return rows;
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

	add_rows(counts,
	         copy_tallies(counts, detail == PROFILE_TAKEN ? SAMPLES_TAKEN : SAMPLES_ALL),
	         detail >= PROFILE_LINES, profile);
	profile_list_sources(counts->stacks, &profile->samples, profile);
	if (detail == PROFILE_SOURCES)
		roots_read_sources(counts->roots, report);
	pthread_mutex_lock(&counts->lock);
	profile->periods_squared = counts->periods_squared;
	report_add_loss(report, "samples with new stacks after memory for them ran out",
	                counts->dropped);
	add_share_note(report, counts->cut_short, counts->total,
	               "were too deep to copy, and lack their outer frames.");
	add_share_note(report, counts->inexact, counts->total,
	               "were rare ones that came late, and lack some lines and inlined "
	               "frames; a shorter profile, or a lower --hz, has them all.");
	pthread_mutex_unlock(&counts->lock);
}
