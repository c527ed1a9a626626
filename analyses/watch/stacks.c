#include "analyses/watch/stacks.h"

#include <pthread.h>
#include <string.h>

#include "analyses/profile/counts.h"
#include "analyses/profile/roots.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/profile.h"
#include "sampler/sampler.h"
#include "stacks/table.h"

#define PERIOD_NS (NS_PER_S / 199)
#define PER_THREAD_NS (31 * NS_PER_US)
#define LEASE_NS (3 * NS_PER_S)
#define ENOUGH_NS (800 * NS_PER_MS)
#define WAITING_WEIGHT 0.2
#define CONSTANT_SHARE 0.97 /* not all: some stacks are cut short */
#define BUSY_PERCENT 1.0

enum {
	BYTES_MAX = 16 << 20,
	CHAINS_MAX = 1 << 17,
	BUSIEST_COUNT = 12,
	BUSIEST_WITH_DOUBTFUL = 3 * BUSIEST_COUNT, /* with those that may never return */
	BLOCKING_DEPTH = 2,                        /* a system call's wrapper, and its caller */
	CALLERS_DEPTH = 6,
	STIRRING_PART = 10,
	IDLE_ACTIVE_SAMPLES = 3, /* a first place of waiting, and one waking up */
};

/* The samples of one thread that have one stack, and either all run or all wait. */
struct chain {
	uint32_t stack;
	pid_t tid;
	bool waiting;
	uint64_t count;
	uint64_t active_samples; /* all but those in which the thread had only gone on waiting */
};

struct watch_stacks {
	struct sampler *sampler;
	uint64_t started_ns, wanted_until_ns; /* the second is 0 unless it is sampling */

	pthread_mutex_t lock;      /* guards the rest */
	struct stack_table *table; /* never trimmed, since a ranking lends its images */
	struct map chains;         /* by stack, thread and state */
	struct map last_chains;    /* by tid */
	struct stack_table *exact; /* the same stacks with their lines */
	struct map exact_counts;   /* by stack */
	struct roots *roots;
};

static void create_tables(struct watch_stacks *stacks)
{
	stacks->table = stack_table_create(STACK_BY_FUNCTION, BYTES_MAX);
	stacks->exact = stack_table_create(STACK_BY_ADDRESS, BYTES_MAX);
}

struct watch_stacks *watch_stacks_create(struct engine *engine)
{
	struct watch_stacks *stacks = mem_zalloc(sizeof(*stacks));

	stacks->sampler = engine ? sampler_create(engine) : NULL;
	pthread_mutex_init(&stacks->lock, NULL);
	create_tables(stacks);
	stacks->roots = roots_create();
	return stacks;
}

static void forget(struct watch_stacks *stacks)
{
	stack_table_free(stacks->table);
	map_free_with_values(&stacks->chains);
	map_free(&stacks->last_chains);
	stack_table_free(stacks->exact);
	map_free(&stacks->exact_counts);
}

void watch_stacks_destroy(struct watch_stacks *stacks)
{
	if (!stacks)
		return;
	sampler_destroy(stacks->sampler);
	forget(stacks);
	roots_free(stacks->roots);
	pthread_mutex_destroy(&stacks->lock);
	free(stacks);
}

/* Whether a frame is in a function that the user could choose to trace. */
static bool is_traceable(const struct layout *layout, const struct unwind_frame *frame)
{
	uint64_t addr;
	struct image *image = stack_function_at(layout, unwind_frame_site(frame), &addr);
	const struct code_range *range = image ? image_range_at(image, addr) : NULL;

	/* A runtime's stubs, such as V8's builtins, do not call and return as functions do. */
	return range && !range->is_plt &&
	       (!frame->is_hidden || image_frame_entry_at(image, addr, &addr));
}

static void count_exactly(struct watch_stacks *stacks, const struct sample *sample)
{
	uint32_t id = sample->count ? stack_intern(stacks->exact, &sample->stack) : 0;
	uintptr_t count = (uintptr_t)map_get(&stacks->exact_counts, id);

	if (id && !count)
		roots_note(stacks->roots, sample->stack.pid);
	if (id)
		map_put(&stacks->exact_counts, id, (void *)(count + sample->count));
}

void watch_stacks_add(void *context, const struct sample *sample)
{
	struct watch_stacks *stacks = context;
	struct unwind_frame frames[UNWIND_DEPTH_MAX];
	struct stack traceable = {.layout = sample->stack.layout, .frames = frames};

	for (size_t i = 0; i < MIN_OF(sample->stack.depth, ARRAY_SIZE(frames)); i++)
		if (is_traceable(traceable.layout, &sample->stack.frames[i]))
			frames[traceable.depth++] = sample->stack.frames[i];
	pthread_mutex_lock(&stacks->lock);
	count_exactly(stacks, sample);
	uint32_t stack = stack_intern(stacks->table, &traceable);
	uint64_t key = (uint64_t)stack << 32 | (uint32_t)(2 * sample->tid + sample->waiting);
	struct chain *chain = map_get(&stacks->chains, key);

	if (!chain && stack && stacks->chains.count < CHAINS_MAX) {
		chain = mem_zalloc(sizeof(*chain));
		*chain = (struct chain){
		        .stack = stack, .tid = sample->tid, .waiting = sample->waiting};
		map_put(&stacks->chains, key, chain);
	}
	if (chain) {
		chain->count += sample->count;
		chain->active_samples +=
		        sample->waiting ? chain != map_get(&stacks->last_chains, sample->tid)
		                        : sample->count;
		map_put(&stacks->last_chains, sample->tid, chain);
	}
	pthread_mutex_unlock(&stacks->lock);
}

bool watch_stacks_want(struct watch_stacks *stacks, uint64_t threads, struct error *err)
{
	struct sampler_options options = {.period_ns = MAX_OF(PERIOD_NS, threads * PER_THREAD_NS),
	                                  .wall = true,
	                                  .follow = true,
	                                  .handler = watch_stacks_add,
	                                  .context = stacks};

	if (!stacks->sampler)
		return error_set(err, "this trace does not rank functions; name one, or choose it "
		                      "on the Overview");
	if (!stacks->wanted_until_ns) {
		forget(stacks);
		create_tables(stacks);
		if (!sampler_start(stacks->sampler, &options, err))
			return false;
		stacks->started_ns = clock_now_ns();
	}
	stacks->wanted_until_ns = clock_now_ns() + LEASE_NS;
	return true;
}

void watch_stacks_stop(struct watch_stacks *stacks)
{
	if (stacks->sampler)
		sampler_stop(stacks->sampler);
	stacks->wanted_until_ns = 0;
}

void watch_stacks_tick(struct watch_stacks *stacks)
{
	if (stacks->wanted_until_ns && clock_now_ns() > stacks->wanted_until_ns)
		watch_stacks_stop(stacks);
}

bool watch_stacks_are_enough(const struct watch_stacks *stacks)
{
	return clock_now_ns() - stacks->started_ns >= ENOUGH_NS;
}

uint64_t watch_stacks_cost_ns(const struct watch_stacks *stacks)
{
	return stacks->sampler ? sampler_status(stacks->sampler).cost_ns : 0;
}

/* ---- Ranking ---- */

struct thread_tally {
	uint64_t samples, longest_wait; /* the second in any one place */
	uint64_t active_samples;
	bool moved;
	struct map functions; /* those seen on it */
};

struct function_tally {
	const struct chain *last; /* so that recursion counts once */
	uint64_t samples, innermost, thread_samples, counted;
	double score;
	bool is_blocking;
};

static void tally_chain(const struct stack_table *table, const struct chain *chain,
                        struct thread_tally *thread, bool counts, struct map *tallies)
{
	for (size_t i = 0; i < stack_depth(table, chain->stack); i++) {
		uint64_t key = (uintptr_t)stack_place(table, chain->stack, i);
		struct function_tally *tally = map_obtain(tallies, key, sizeof(*tally));

		if (tally->last == chain)
			continue;
		tally->last = chain;
		tally->samples += chain->count;
		tally->innermost += i ? 0 : chain->count;
		tally->is_blocking |= !thread->moved && i < BLOCKING_DEPTH;
		if (!map_get(&thread->functions, key))
			tally->thread_samples += thread->samples;
		map_put(&thread->functions, key, tally);
		if (!counts)
			continue;
		tally->counted += chain->count;
		tally->score += (double)chain->count * (chain->waiting ? WAITING_WEIGHT : 1);
	}
}

/* Where processes and threads begin. */
static bool never_returns(const char *name)
{
	static const char *const names[] = {
	        "main",
	        "_start",
	        "__libc_start_main",
	        "__libc_start_call_main",
	        "start_thread",
	        "clone",
	        "__clone",
	        "clone3",
	        "__clone3",
	        "runtime.goexit",
	        "main.main",
	        "runtime.main",
	        "__libc_start_main_impl",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return false;
}

static struct sampled describe(struct stack_place *function, const struct function_tally *tally,
                               uint64_t total, bool idle)
{
	const char *name = stack_place_name(function);
	double score = tally->score + (idle && tally->is_blocking ? (double)total : 0);

	return (struct sampled){
	        .image = function->image,
	        .addr = function->addr,
	        .name = name,
	        .percent = 100 * (double)tally->counted / (double)MAX_OF(total, 1),
	        .score = never_returns(name) ? 0 : score,
	        .is_named = image_range_at(function->image, function->addr)->symbol,
	        .is_constant =
	                (double)tally->samples >= CONSTANT_SHARE * (double)tally->thread_samples &&
	                2 * tally->innermost < tally->samples,
	        .is_blocking = tally->is_blocking,
	};
}

static int compare_scores(const void *left, const void *right)
{
	const struct sampled *a = left, *b = right;
	int order = COMPARE(b->score, a->score);

	return order ? order : strcmp(a->name, b->name);
}

/* Decides which threads have moved, and returns whether any has. If any thread is busy, those that
 * only wake briefly, or wait somewhere new, count as idle. */
static bool tally_threads(const struct map *chains, struct map *threads)
{
	uint64_t most = 0;
	bool any_works = false;

	map_foreach (entry, chains) {
		const struct chain *chain = entry->value;
		struct thread_tally *thread = map_obtain(threads, chain->tid, sizeof(*thread));

		thread->samples += chain->count;
		thread->active_samples += chain->active_samples;
		any_works |= thread->active_samples > STIRRING_PART * IDLE_ACTIVE_SAMPLES;
		if (chain->waiting)
			thread->longest_wait = MAX_OF(thread->longest_wait, chain->count);
	}
	map_foreach (entry, threads) {
		const struct thread_tally *thread = entry->value;

		if (!any_works || thread->active_samples > IDLE_ACTIVE_SAMPLES)
			most = MAX_OF(most, thread->samples - thread->longest_wait);
	}
	map_foreach (entry, threads) {
		struct thread_tally *thread = entry->value;

		thread->moved = thread->samples - thread->longest_wait > most / STIRRING_PART &&
		                (!any_works || thread->active_samples > IDLE_ACTIVE_SAMPLES);
	}
	return most;
}

struct ranking watch_stacks_rank(struct watch_stacks *stacks)
{
	struct ranking ranking = {0};
	struct map threads = {0}, tallies = {0};
	uint64_t total = 0;

	pthread_mutex_lock(&stacks->lock);
	ranking.idle = !tally_threads(&stacks->chains, &threads);
	map_foreach (entry, &stacks->chains) {
		const struct chain *chain = entry->value;
		struct thread_tally *thread = map_get(&threads, chain->tid);
		bool counts = thread->moved || ranking.idle;

		tally_chain(stacks->table, chain, thread, counts, &tallies);
		total += counts ? chain->count : 0;
	}
	pthread_mutex_unlock(&stacks->lock);
	map_foreach (entry, &tallies)
		vec_push(&ranking.functions, describe((struct stack_place *)(uintptr_t)entry->key,
		                                      entry->value, total, ranking.idle));
	vec_sort(&ranking.functions, compare_scores);
	map_foreach (entry, &threads)
		map_free(&((struct thread_tally *)entry->value)->functions);
	map_free_with_values(&threads);
	map_free_with_values(&tallies);
	return ranking;
}

static bool is_worth_tracing(const struct sampled *function, bool idle)
{
	if (never_returns(function->name) || image_path(function->image)[0] == '[')
		return false;
	return idle ? function->is_blocking : function->percent >= BUSY_PERCENT;
}

void ranking_keep_busiest(struct ranking *ranking)
{
	size_t kept = 0, likely_to_return = 0;
	bool any_is_named = false;

	vec_foreach (function, &ranking->functions)
		any_is_named |= function->is_named && is_worth_tracing(function, ranking->idle);
	vec_foreach (function, &ranking->functions) {
		if (function->is_named < any_is_named ||
		    !is_worth_tracing(function, ranking->idle) ||
		    likely_to_return == BUSIEST_COUNT || kept == BUSIEST_WITH_DOUBTFUL)
			continue;
		likely_to_return += !function->is_constant || ranking->idle;
		ranking->functions.items[kept++] = *function;
	}
	ranking->functions.count = kept;
}

/* ---- Callers ---- */

static bool is_in_function(const struct stack_place *place, const struct image *image,
                           uint64_t addr)
{
	const struct code_range *range =
	        place->image == image ? image_range_at(place->image, place->addr) : NULL;

	return range && (range->owner ?: range->addr) == addr;
}

static void add_callers(struct report_profile *profile, struct map *rows,
                        struct stack_place *const *callers, size_t depth, uint64_t count)
{
	report_stack named = stack_name_places(callers, depth, true);

	report_frames_free(&named.machine); /* they would split rows that look the same */
	if (named.count)
		report_samples_add(
		        &profile->samples, rows,
		        (struct report_sample){.stack = report_stack_top(&named, CALLERS_DEPTH),
		                               .count = count});
	report_stack_free(&named);
}

static void add_own_line(struct report_profile *profile, struct map *rows,
                         struct stack_place *place, uint64_t count)
{
	report_stack named = stack_name_places(&place, 1, true);

	report_stack_drop_inner(&named, count_subtract(named.count, 1));
	report_samples_add(&profile->own_lines, rows,
	                   (struct report_sample){.stack = named, .count = count});
}

/* Under recursion, the callers are those of the outermost call, and the line is the innermost's.
 * The lock is not held while frames are named, which can take seconds. */
void watch_stacks_callers(struct watch_stacks *stacks, const struct image *image, uint64_t addr,
                          struct report *report)
{
	struct report_profile *profile = report_profile(report);
	struct map caller_rows = {0}, line_rows = {0};
	stack_places places = {0};

	for (uint32_t id = 1;; id++) {
		pthread_mutex_lock(&stacks->lock);
		uint64_t count = (uintptr_t)map_get(&stacks->exact_counts, id);
		size_t above = 0;

		stack_copy_places(stacks->exact, count ? id : 0, &places);
		pthread_mutex_unlock(&stacks->lock);
		if (!count)
			break;
		for (size_t i = 0; i < places.count; i++) {
			if (!is_in_function(places.items[i], image, addr))
				continue;
			if (!above)
				add_own_line(profile, &line_rows, places.items[i], count);
			above = i + 1;
		}
		if (above)
			add_callers(profile, &caller_rows, places.items + above,
			            places.count - above, count);
	}
	profile_list_sources(stacks->exact, &profile->own_lines, profile);
	vec_free(&places);
	map_free(&caller_rows);
	map_free(&line_rows);
}

void watch_stacks_read_sources(struct watch_stacks *stacks, struct report *report)
{
	if (report_profile(report)->own_lines.count)
		roots_read_sources(stacks->roots, report);
}
