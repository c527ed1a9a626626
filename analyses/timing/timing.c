/* Creating and destroying the timing analysis, the state of its rows, and its engine callbacks. */
#include "agent/consumer.h"
#include "agent/entry_copies.h"
#include "analyses/timing/private.h"
#include "analyses/timing/python.h"
#include "analyses/timing/salvage.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "stacks/runtimes.h"
#include "stats/slow_log.h"
#include "symbols/image.h"

uint64_t timing_now_ns(const struct timing *timing)
{
	return timing->stop_ns ? timing->stop_ns : clock_now_ns();
}

uint32_t timing_lane(const struct timing *timing)
{
	return timing->lane;
}

struct timing_row *timing_row(const struct timing *timing, uint64_t id)
{
	return id && id <= timing->rows.count ? timing->rows.items[id - 1] : NULL;
}

/* Whether any of these requests for the row still counts. */
bool timing_row_is_wanted_by(const struct timing_row *row, const timing_request_vec *requests)
{
	vec_foreach (request, requests)
		if (!(*request)->withdrawn && (*request)->number > row->removed_after)
			return true;
	return false;
}

void timing_row_update(struct timing *timing, struct timing_row *row)
{
	bool was_probed = row->probed, is_new = !row->was_shown;

	row->shown = timing_row_is_wanted_by(row, &row->requests) && !row->resolved;
	row->was_shown |= row->shown;
	row->probed = row->shown && !row->paused && !row->is_ifunc;
	row->version = timing->version;
	if (row->python.is_one && !is_new && was_probed != row->probed)
		python_timing_changed(timing);
	if (was_probed && !row->probed) {
		row->idle_since_ns = clock_now_ns();
	} else if (row->probed && row->idle_since_ns) {
		row->paused_ns += clock_now_ns() - row->idle_since_ns;
		row->idle_since_ns = 0;
	}
}

static void on_placed(void *context, const struct consumer *consumer, const struct verdict *verdict)
{
	struct timing *timing = context;

	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, consumer->id % FUNCTION_LIMIT);

	if (!consumer->id)
		python_timing_placed(timing, verdict);
	if (row) {
		struct verdict old = row->verdict;

		row->verdict.engine |= verdict->engine;
		row->lacks_probe |= row->region && verdict->engine == PROBE_NONE;
		if (verdict->reason)
			row->verdict.reason = verdict->reason;
		if (old.engine != row->verdict.engine || old.reason != row->verdict.reason)
			row->version = timing->version;
	}
	pthread_mutex_unlock(&timing->lock);
}

static uint64_t on_question(void *context, struct tracee *tracee, uint16_t question,
                            const uint64_t args[4])
{
	struct timing *timing = context;
	uint32_t id = (uint32_t)args[0];

	if (question == ASK_PYTHON_FUNCTION || question == ASK_STACK_FLOOR)
		return python_timing_answer(timing, tracee, question, args);
	if (question != ASK_SLOW_CALL || !timing->slow_handler || !id ||
	    id > __atomic_load_n(&timing->row_count, __ATOMIC_ACQUIRE))
		return 0;
	const struct arena_thread *block = tracee_block(tracee);
	const void *copies = arena_follow(engine_arena(timing->engine), block->slow_call.copies);

	timing->slow_handler(
	        timing->slow_context, tracee,
	        &(struct timing_slow_call){.id = id,
	                                   .entry_bits = (uint32_t)(args[0] >> 32),
	                                   .duration_ns = args[1],
	                                   .arguments = args[2],
	                                   .float_result = args[3],
	                                   .started_ticks = block->slow_call.started_ticks,
	                                   .ended_ticks = block->slow_call.ended_ticks,
	                                   .copies = copies});
	return 0;
}

struct timing *timing_create(struct engine *engine, const struct timing_options *options,
                             struct error *err)
{
	struct timing *timing = mem_zalloc(sizeof(*timing));
	const struct arena *arena = engine_arena(engine);

	timing->engine = engine;
	timing->options = *options;
	timing->version = 1;
	timing->python = python_timing_create();
	timing->start_ns = timing->read_ns = clock_now_ns();
	pthread_mutex_init(&timing->matching, NULL);
	pthread_mutex_init(&timing->lock, NULL);
	timing->rules = engine_allocate(engine, sizeof(struct slow_call_rules));
	for (size_t kind = 0; kind < LOSS_KINDS; kind++)
		timing->lost_before[kind] = arena->header->lost[kind];
	costs_measure(engine);
	timing_overhead_begin(timing);
	const struct analysis analysis = {.context = timing,
	                                  .kind = CONSUMER_TIMING,
	                                  .reads_ledger = true,
	                                  .root = timing->rules,
	                                  .lane_out = &timing->lane,
	                                  .choose = timing_choose,
	                                  .placed = on_placed,
	                                  .answer = on_question};

	if (timing->rules && timing_make_ended_block(arena) &&
	    engine_add_analysis(engine, &analysis)) {
		timing_clear_lane(arena, timing->lane);
		return timing;
	}
	error_set(err, ENGINE_NO_SLOT);
	timing_destroy(timing);
	return NULL;
}

static void free_row(struct timing_row *row)
{
	free(row->name);
	free(row->symbol);
	free(row->alias);
	free(row->note);
	vec_free(&row->copies);
	free(row->location);
	free(row->unseen_copies);
	region_free(row->region);
	vec_free(&row->requests);
	vec_free(&row->exact_requests);
	histogram_free(&row->figures.histogram);
	heatmap_free(&row->heatmap);
	free(row);
}

void timing_destroy(struct timing *timing)
{
	if (!timing)
		return;
	timing_free_threads(timing);
	timing_free_requests(timing);
	vec_foreach (row, &timing->rows)
		free_row(*row);
	vec_free(&timing->rows);
	python_timing_free(timing->python);
	dict_free(&timing->plans);
	pthread_mutex_destroy(&timing->matching);
	pthread_mutex_destroy(&timing->lock);
	free(timing);
}

struct stack timing_unwind(const struct timing *timing, const struct stack_copy *copy,
                           size_t depth_max)
{
	struct stack stack = stack_unwind(copy, depth_max);

	if (timing->options.native)
		runtimes_show_native(&stack);
	return stack;
}

struct timing_census timing_census(struct timing *timing)
{
	struct timing_census census = {0};

	pthread_mutex_lock(&timing->lock);
	vec_foreach (item, &timing->rows) {
		const struct timing_row *row = *item;

		if (!row->probed)
			continue;
		census.probed += row->verdict.engine != PROBE_NONE;
		census.trapped += (row->verdict.engine & PROBE_TRAP) != 0;
		if (row->verdict.engine == PROBE_NONE && row->verdict.reason) {
			census.refused = row->name;
			census.refusal = row->verdict.reason;
		}
	}
	vec_foreach (request, &timing->requests)
		census.pending += !(*request)->matched && !(*request)->withdrawn;
	pthread_mutex_unlock(&timing->lock);
	return census;
}

void timing_start(struct timing *timing)
{
	timing->start_ns = timing->read_ns = clock_now_ns();
	timing_overhead_begin(timing);
}

void timing_stop(struct timing *timing)
{
	timing_overhead_end(timing);
	timing_read_threads(timing);
	timing->stop_ns = timing_now_ns(timing);
}

static void apply_action(struct timing *timing, struct timing_row *row, enum timing_action action)
{
	switch (action) {
	case TIMING_PAUSE:
		row->paused = true;
		break;
	case TIMING_RESUME:
		row->paused = false;
		row->pinned = true;
		row->is_too_costly = false;
		break;
	case TIMING_REMOVE:
		row->removed_after = (uint32_t)timing->requests.count;
		break;
	case TIMING_RESTORE:
		row->removed_after = 0;
		break;
	}
	timing_row_update(timing, row);
}

bool timing_change(struct timing *timing, uint32_t id, enum timing_action action, struct error *err)
{
	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, id);

	if (row)
		apply_action(timing, row, action);
	pthread_mutex_unlock(&timing->lock);
	return row || error_set(err, "this trace has no function number %u", id);
}

void timing_on_slow_call(struct timing *timing, timing_slow_handler *handler, void *context)
{
	timing->slow_handler = handler;
	timing->slow_context = context;
}

static struct slow_call_rules *rules_of(const struct timing *timing)
{
	return arena_at(engine_arena(timing->engine), timing->rules);
}

static struct slow_call_rule *rule_of(const struct timing *timing, const struct timing_row *row)
{
	return &rules_of(timing)->by_function[row->id];
}

void timing_store_threshold(struct timing *timing, struct timing_row *row, uint64_t threshold_ns)
{
	struct slow_call_rule rule = {MIN_OF(threshold_ns, (UINT64_C(1) << THRESHOLD_BITS) - 1),
	                              row->plan};

	__atomic_store(rule_of(timing, row), &rule, __ATOMIC_RELAXED);
}

void timing_store_plan(struct timing *timing, struct timing_row *row, const struct copy_plan *plan)
{
	size_t number =
	        dict_add(&timing->plans, (struct dict_key){plan, sizeof(*plan), 0})->index + 1;

	row->has_plan = true;
	if (!plan->count || number >= PLAN_LIMIT)
		return;
	rules_of(timing)->plans[number] = *plan;
	row->plan = (uint32_t)number;
	timing_store_threshold(timing, row, rule_of(timing, row)->threshold_ns);
}

bool timing_set_threshold(struct timing *timing, uint32_t id, uint64_t threshold_ns)
{
	bool is_first = false;

	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, id);

	if (row) {
		is_first = threshold_ns && !row->saves_arguments;
		row->saves_arguments |= is_first;
		timing_store_threshold(timing, row, threshold_ns);
	}
	pthread_mutex_unlock(&timing->lock);
	return is_first;
}

void timing_move_threshold(struct timing *timing, uint32_t id, uint64_t threshold_ns)
{
	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, id);

	if (row)
		timing_store_threshold(timing, row, threshold_ns);
	pthread_mutex_unlock(&timing->lock);
}

uint32_t timing_start_log(struct timing *timing)
{
	const struct arena *arena = engine_arena(timing->engine);
	uint32_t log = engine_allocate(timing->engine, SLOW_LOG_SIZE);
	uint64_t threshold_ns = timing->options.why ? timing->options.slower_ns : 0;

	if (!log)
		return 0;
	if (threshold_ns && !timing->lane) {
		/* Rounded down, and so the other paths have the last word. */
		uint64_t limit_ns = engine_ticks_to_ns(timing->engine, QUICK_TICKS_LIMIT) + 1;
		uint64_t ticks = MIN_OF(threshold_ns, limit_ns) * QUICK_TICKS_LIMIT / limit_ns;

		arena->header->quick_margin_ticks = (uint32_t)(QUICK_TICKS_LIMIT - ticks);
	}
	rules_of(timing)->logging.threshold_ns = threshold_ns;
	__atomic_store_n(&rules_of(timing)->logging.log, log, __ATOMIC_RELEASE);
	return log;
}

void timing_reset_row(struct timing *timing, uint32_t id)
{
	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, id);

	if (row)
		row->pinned = false;
	if (row && !timing->options.slower_ns) {
		timing_store_threshold(timing, row, 0);
		row->saves_arguments = false;
	}
	if (row && timing->options.skips_arguments)
		row->saves_arguments = false;
	pthread_mutex_unlock(&timing->lock);
}

void timing_touch(struct timing *timing, uint32_t id)
{
	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, id);

	if (row)
		row->version = timing->version;
	pthread_mutex_unlock(&timing->lock);
}

bool timing_row_has_function(struct timing *timing, uint32_t id)
{
	pthread_mutex_lock(&timing->lock);
	const struct timing_row *row = timing_row(timing, id);
	bool has_function = row && row->has_function;

	pthread_mutex_unlock(&timing->lock);
	return has_function;
}

struct image *timing_row_image(struct timing *timing, uint32_t id, uint64_t *addr)
{
	pthread_mutex_lock(&timing->lock);
	const struct timing_row *row = timing_row(timing, id);
	struct image *img = row && row->file->image ? image_retain(row->file->image) : NULL;

	pthread_mutex_unlock(&timing->lock);
	*addr = row ? row->addr : 0;
	return img;
}

bool timing_row_python_frame(struct timing *timing, uint32_t id, struct report_frame *out)
{
	pthread_mutex_lock(&timing->lock);
	const struct timing_row *row = timing_row(timing, id);
	bool is_python = row && row->python.is_one;

	if (is_python)
		*out = (struct report_frame){.name = row->name,
		                             .file = row->file->path,
		                             .line = row->python.line,
		                             .runtime = RUNTIME_PYTHON};
	pthread_mutex_unlock(&timing->lock);
	return is_python;
}
