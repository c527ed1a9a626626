#include "agent/consumers/python_generators.h"

/* An address has 47 bits and is aligned to 8, which leaves room for 20 bits of the pid. */
static uint64_t key_of(const struct python_place *in, uint64_t generator)
{
	return generator >> 3 ^ (uint64_t)in->pid << 44;
}

static struct python_resumable *set_of(const struct python_probe *probe, uint64_t key)
{
	return python_tables_of(probe)
	        ->resumables[(key * UINT64_C(0x9e3779b97f4a7c15) >> 40) % PYTHON_RESUMABLE_SETS];
}

static struct python_resumable *find(const struct python_place *in, uint64_t generator)
{
	uint64_t key = key_of(in, generator);
	struct python_resumable *set = set_of(in->probe, key);

	for (unsigned way = 0; way < PYTHON_WAYS; way++)
		if (set[way].key == key)
			return &set[way];
	return NULL;
}

/* Its outer time has been added already, stretch by stretch. */
static void count_whole(const struct place *at, const struct python_resumable *call, uint64_t ns)
{
	struct arena_figures *figures = figures_of(at, call->function);
	unsigned bucket = bucket_of(ns);
	uint64_t *row = figures ? follow_offset(at, &figures->rows[bucket / BUCKETS_PER_ROW],
	                                        BUCKETS_PER_ROW * sizeof(uint64_t))
	                        : NULL;

	if (!row)
		return;
	figures->total_ns += ns;
	figures->self_ns += call->self_ns;
	figures->outer_ns += time_less(ns, call->ran_ns);
	figures->max_ns = MAX_OF(figures->max_ns, ns);
	figures->inverted_min_ns = MAX_OF(figures->inverted_min_ns, ~ns);
	row[bucket % BUCKETS_PER_ROW]++;
}

/* If the set is full, the oldest goes. It has most likely been dropped, but may be a loss. */
static struct python_resumable *claim(struct python_resumable *set, uint64_t key)
{
	struct python_resumable *oldest = set;

	for (unsigned way = 0; way < PYTHON_WAYS; way++) {
		uint64_t none = 0;

		if (__atomic_compare_exchange_n(&set[way].key, &none, key, false, __ATOMIC_ACQUIRE,
		                                __ATOMIC_RELAXED))
			return &set[way];
		if (set[way].started_ticks < oldest->started_ticks)
			oldest = &set[way];
	}
	arena_count_loss(&agent_config.arena, LOSS_FRAMES);
	oldest->key = key;
	return oldest;
}

void python_generator_begin(const struct python_place *in, uint64_t generator, uint32_t function,
                            bool is_coroutine)
{
	uint64_t key = key_of(in, generator);
	struct python_resumable *call = find(in, generator);

	/* From 3.12, one that is dropped half-way may end without entering the loop. That shows
	 * only when another takes its address. */
	if (call)
		count_whole(in->at, call, call->ran_ns);
	else
		call = claim(set_of(in->probe, key), key);
	*call = (struct python_resumable){.key = key,
	                                  .started_ticks = read_clock(),
	                                  .function = function,
	                                  .is_coroutine = is_coroutine};
}

bool python_generator_is_known(const struct python_place *in, uint64_t generator, uint32_t function)
{
	const struct python_resumable *call = find(in, generator);

	return call && call->function == function;
}

static bool is_suspended(const struct python_probe *probe, uint64_t generator)
{
	if (probe->minor == 9)
		return agent_peek(generator + probe->frame_state);
	if (probe->minor == 10)
		return (int8_t)agent_peek(generator + probe->frame_state) < 0;
	return (int8_t)agent_peek(generator - probe->generator_frame + probe->generator_state) < 0;
}

uint64_t python_generator_ran(const struct python_place *in, const struct frame *frame,
                              uint64_t now, uint64_t *started_ticks)
{
	const struct place *at = in->at;
	struct python_resumable *call = find(in, frame->python.generator);
	struct arena_figures *figures = figures_of(at, frame->python.function);
	uint64_t ns = call_duration_ns(at, frame, now);
	uint64_t *selves = self_total(at, frame->python.function);

	if (!call || !figures || !selves)
		return 0;
	uint64_t self_ns = time_less(ns, *selves - frame->ledger.self_ns);
	uint64_t *total = outer_total(at, figures, frame->python.function);
	uint64_t outer_ns = time_less(ns, time_less(*total, frame->outer_ns));

	if (total != &figures->outer_ns)
		*total += outer_ns;
	figures->outer_ns += outer_ns;
	*selves += self_ns;
	call->ran_ns += ns;
	call->self_ns += self_ns;
	if (is_suspended(in->probe, frame->python.generator))
		return 0;

	/* A coroutine's caller waits for all of it, as it would for a function that blocks. */
	ns = call->ran_ns;
	if (call->is_coroutine)
		ns = MAX_OF(ns, ticks_to_ns(time_less(now, call->started_ticks)));
	*started_ticks = call->started_ticks;
	count_whole(in->at, call, ns);
	__atomic_store_n(&call->key, 0, __ATOMIC_RELEASE);
	return ns;
}
