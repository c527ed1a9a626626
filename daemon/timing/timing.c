/* The timing analysis's life, the state of its rows, and its engine callbacks. */
#include "agent/consumer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/mem.h"
#include "daemon/timing/private.h"
#include "symbols/image.h"

uint64_t timing_now_ns(const struct timing *timing)
{
	return timing->stop_ns ? timing->stop_ns : clock_now_ns();
}

struct timing_row *timing_row(const struct timing *timing, uint64_t id)
{
	return id && id <= timing->rows.count ? timing->rows.items[id - 1] : NULL;
}

static bool is_asked_for(const struct timing_row *row)
{
	vec_foreach (request, &row->requests)
		if (!(*request)->withdrawn && (*request)->number > row->removed_after)
			return true;
	return false;
}

void timing_row_update(struct timing *timing, struct timing_row *row)
{
	bool was_probed = row->probed;

	row->shown = is_asked_for(row) && !row->resolved;
	row->was_shown |= row->shown;
	row->probed = row->shown && !row->paused && !row->is_ifunc;
	row->version = timing->version;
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
	struct timing_row *row = timing_row(timing, consumer->id);

	if (row) {
		struct verdict old = row->verdict;

		row->verdict.engine |= verdict->engine;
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

	if (question != ASK_SLOW_CALL || !timing->slow_handler || !args[0] ||
	    args[0] > __atomic_load_n(&timing->row_count, __ATOMIC_ACQUIRE))
		return 0;
	timing->slow_handler(timing->slow_context, tracee,
	                     &(struct timing_slow_call){.id = (uint32_t)args[0],
	                                                .duration_ns = args[1],
	                                                .arguments = args[2],
	                                                .float_result = args[3]});
	return 0;
}

struct timing *timing_create(struct engine *engine, const struct timing_options *options)
{
	struct timing *timing = mem_zalloc(sizeof(*timing));
	const struct arena *arena = engine_arena(engine);

	timing->engine = engine;
	timing->options = *options;
	timing->version = 1;
	timing->start_ns = timing->read_ns = timing->window_ns = clock_now_ns();
	pthread_mutex_init(&timing->matching, NULL);
	pthread_mutex_init(&timing->lock, NULL);
	timing->thresholds = arena_allocate(arena, FUNCTION_LIMIT * sizeof(uint64_t));
	arena->header->roots[CONSUMER_TIMING] = timing->thresholds;
	engine_add_analysis(engine, &(struct analysis){.context = timing,
	                                               .kind = CONSUMER_TIMING,
	                                               .choose = timing_choose,
	                                               .placed = on_placed,
	                                               .answer = on_question});
	return timing;
}

static void free_row(struct timing_row *row)
{
	free(row->name);
	free(row->symbol);
	free(row->alias);
	vec_free(&row->requests);
	vec_free(&row->namers);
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
	map_foreach (entry, &timing->cpu_ns)
		free(entry->value);
	map_free(&timing->cpu_ns);
	pthread_mutex_destroy(&timing->matching);
	pthread_mutex_destroy(&timing->lock);
	free(timing);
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
	timing->start_ns = timing->read_ns = timing->window_ns = clock_now_ns();
}

void timing_stop(struct timing *timing)
{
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
		row->paused_at_rate = 0;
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

void timing_store_threshold(struct timing *timing, struct timing_row *row, uint64_t threshold_ns)
{
	if (!timing->thresholds)
		return;
	uint64_t *thresholds = arena_at(engine_arena(timing->engine), timing->thresholds);

	__atomic_store_n(&thresholds[row->id], threshold_ns, __ATOMIC_RELAXED);
	row->saves_arguments |= threshold_ns != 0;
}

bool timing_set_threshold(struct timing *timing, uint32_t id, uint64_t threshold_ns)
{
	bool is_first = false;

	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, id);

	if (row) {
		is_first = threshold_ns && !row->saves_arguments;
		timing_store_threshold(timing, row, threshold_ns);
	}
	pthread_mutex_unlock(&timing->lock);
	return is_first;
}

void timing_touch(struct timing *timing, uint32_t id)
{
	pthread_mutex_lock(&timing->lock);
	struct timing_row *row = timing_row(timing, id);

	if (row)
		row->version = timing->version;
	pthread_mutex_unlock(&timing->lock);
}

struct image *timing_row_image(struct timing *timing, uint32_t id, uint64_t *addr)
{
	pthread_mutex_lock(&timing->lock);
	const struct timing_row *row = timing_row(timing, id);

	pthread_mutex_unlock(&timing->lock);
	if (!row)
		return NULL;
	*addr = row->addr;
	return image_retain(row->file->image);
}
