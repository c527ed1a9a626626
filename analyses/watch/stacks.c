#include "analyses/watch/stacks.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "report/kinds/profile.h"
#include "sampler/sampler.h"
#include "stacks/frame_names.h"
#include "stacks/stacks.h"

#define PERIOD_NS (NS_PER_S / 199)
#define PER_THREAD_NS (31 * NS_PER_US)
#define LEASE_NS (3 * NS_PER_S)
#define ENOUGH_NS (800 * NS_PER_MS)
#define WAITING_WEIGHT 0.2
#define CONSTANT_SHARE 0.97 /* not all: some stacks are cut short */
#define BUSY_PERCENT 1.0

enum {
	BYTES_MAX = 16 << 20,
	BUSIEST_COUNT = 12,
	BUSIEST_WITH_DOUBTFUL = 3 * BUSIEST_COUNT, /* with those that may never return */
	BLOCKING_DEPTH = 2,                        /* a system call's wrapper, and its caller */
	CALLERS_DEPTH = 6,
	STIRRING_PART = 10,
	IDLE_ACTIVE_SAMPLES = 3, /* a first place of waiting, and one waking up */
};

struct function {
	struct image *image;
	uint64_t addr;
	char *name;
};

struct chain {
	pid_t tid;
	bool waiting;
	uint64_t count;
	uint64_t active_samples; /* its samples, less those in which the thread had only gone on
	                            waiting */
	size_t depth;
	const struct function *functions[]; /* innermost first */
};

struct watch_stacks {
	struct sampler *sampler;
	uint64_t started_ns, wanted_until_ns; /* the second is 0 unless it is sampling */

	pthread_mutex_t lock;         /* guards the rest */
	struct map functions, chains; /* by hash */
	struct map last_chains;       /* by tid */
	size_t bytes;
};

struct watch_stacks *watch_stacks_create(struct engine *engine)
{
	struct watch_stacks *stacks = mem_zalloc(sizeof(*stacks));

	stacks->sampler = engine ? sampler_create(engine) : NULL;
	pthread_mutex_init(&stacks->lock, NULL);
	return stacks;
}

static void free_values(struct map *map)
{
	map_foreach (entry, map)
		free(entry->value);
	map_free(map);
}

static void forget(struct watch_stacks *stacks)
{
	map_foreach (entry, &stacks->functions) {
		struct function *function = entry->value;

		image_close(function->image);
		free(function->name);
	}
	free_values(&stacks->functions);
	free_values(&stacks->chains);
	map_free(&stacks->last_chains);
	stacks->bytes = 0;
}

void watch_stacks_destroy(struct watch_stacks *stacks)
{
	if (!stacks)
		return;
	sampler_destroy(stacks->sampler);
	forget(stacks);
	pthread_mutex_destroy(&stacks->lock);
	free(stacks);
}

static const struct function *intern(struct watch_stacks *stacks, struct image *image,
                                     uint64_t addr)
{
	struct function *function = map_get(&stacks->functions, stack_function_key(image, addr));

	if (!function) {
		function = mem_zalloc(sizeof(*function));
		*function = (struct function){image_retain(image), addr,
		                              frame_name_in_image(image, addr)};
		map_put(&stacks->functions, stack_function_key(image, addr), function);
	}
	return function;
}

void watch_stacks_add(void *context, const struct sample *sample)
{
	struct watch_stacks *stacks = context;
	const struct function *functions[UNWIND_DEPTH_MAX];
	size_t depth = 0;

	pthread_mutex_lock(&stacks->lock);
	for (size_t i = 0; i < MIN_OF(sample->depth, ARRAY_SIZE(functions)); i++) {
		uint64_t addr, site = unwind_frame_site(&sample->frames[i]);
		struct image *image = stack_function_at(sample->layout, site, &addr);
		const struct code_range *range = image ? image_range_at(image, addr) : NULL;

		if (range && !range->is_plt)
			functions[depth++] = intern(stacks, image, addr);
	}

	size_t size = depth * sizeof(functions[0]);
	uint64_t key =
	        map_hash(functions, size, (uint64_t)(2 * sample->tid + sample->waiting) << 32);
	struct chain *chain = map_get(&stacks->chains, key);

	if (!chain && stacks->bytes < BYTES_MAX) {
		chain = mem_zalloc(sizeof(*chain) + size);
		*chain = (struct chain){
		        .tid = sample->tid, .waiting = sample->waiting, .depth = depth};
		memcpy(chain->functions, functions, size);
		map_put(&stacks->chains, key, chain);
		stacks->bytes += 2 * sizeof(*chain) + size;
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

	if (!stacks->wanted_until_ns) {
		forget(stacks);
		if (!sampler_start(stacks->sampler, &options, err))
			return false;
		stacks->started_ns = clock_now_ns();
	}
	stacks->wanted_until_ns = clock_now_ns() + LEASE_NS;
	return true;
}

void watch_stacks_stop(struct watch_stacks *stacks)
{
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
	return sampler_status(stacks->sampler).cost_ns;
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

static void *tally_of(struct map *tallies, uint64_t key, size_t size)
{
	if (!map_get(tallies, key))
		map_put(tallies, key, mem_zalloc(size));
	return map_get(tallies, key);
}

static void tally_chain(const struct chain *chain, struct thread_tally *thread, bool counts,
                        struct map *tallies)
{
	for (size_t i = 0; i < chain->depth; i++) {
		uint64_t key = (uintptr_t)chain->functions[i];
		struct function_tally *tally = tally_of(tallies, key, sizeof(*tally));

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

static struct sampled describe(const struct function *function, const struct function_tally *tally,
                               uint64_t total, bool idle)
{
	double score = tally->score + (idle && tally->is_blocking ? (double)total : 0);

	return (struct sampled){
	        .image = function->image,
	        .addr = function->addr,
	        .name = function->name,
	        .percent = 100 * (double)tally->counted / (double)MAX_OF(total, 1),
	        .score = never_returns(function->name) ? 0 : score,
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

/* Beside a thread that works, one that only wakes for a moment has not moved, nor has one that has
 * only changed its place of waiting. Returns whether any has. */
static bool tally_threads(const struct map *chains, struct map *threads)
{
	uint64_t most = 0;
	bool any_works = false;

	map_foreach (entry, chains) {
		const struct chain *chain = entry->value;
		struct thread_tally *thread = tally_of(threads, chain->tid, sizeof(*thread));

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

		tally_chain(chain, thread, counts, &tallies);
		total += counts ? chain->count : 0;
	}
	pthread_mutex_unlock(&stacks->lock);
	map_foreach (entry, &tallies)
		vec_push(&ranking.functions,
		         describe((const struct function *)(uintptr_t)entry->key, entry->value,
		                  total, ranking.idle));
	vec_sort(&ranking.functions, compare_scores);
	map_foreach (entry, &threads)
		map_free(&((struct thread_tally *)entry->value)->functions);
	free_values(&threads);
	free_values(&tallies);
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

void watch_stacks_callers(struct watch_stacks *stacks, const struct image *image, uint64_t addr,
                          struct report *report)
{
	struct map places = {0}; /* one more than the index of a sample, by its callers */

	pthread_mutex_lock(&stacks->lock);
	const struct function *wanted =
	        map_get(&stacks->functions, stack_function_key(image, addr));

	map_foreach (entry, &stacks->chains) {
		const struct chain *chain = entry->value;
		size_t above = chain->depth;

		while (above && chain->functions[above - 1] != wanted)
			above--;
		if (!above || above == chain->depth)
			continue;

		const struct function *const *callers = chain->functions + above;
		size_t depth = MIN_OF(chain->depth - above, CALLERS_DEPTH);
		uint64_t key = map_hash(callers, depth * sizeof(callers[0]), 0);

		if (!map_get(&places, key)) {
			vec_push(&report_profile(report)->samples, (struct report_sample){0});
			map_put(&places, key,
			        (void *)(uintptr_t)report_profile(report)->samples.count);
			for (size_t i = 0; i < depth; i++)
				report_stack_push(
				        &vec_last(&report_profile(report)->samples)->stack,
				        callers[i]->name, NULL);
		}
		report_profile(report)->samples.items[(uintptr_t)map_get(&places, key) - 1].count +=
		        chain->count;
	}
	pthread_mutex_unlock(&stacks->lock);
	map_free(&places);
}
