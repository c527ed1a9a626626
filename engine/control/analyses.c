/* The worker reads the list of analyses, so the list changes only while the worker is idle. */
#include "engine/control/analyses.h"

#include "engine/stops/stop_loop.h"

struct removal {
	uint64_t view;
	struct analysis_range range;
};

void analyses_publish(const struct engine *engine)
{
	struct arena_header *header = engine->shared.arena.header;
	uint32_t ids[INSTANCE_SLOTS] = {0}, rules[INSTANCE_SLOTS] = {0}, first_timing = 0;
	bool measures = false;

	vec_foreach (analysis, &engine->analyses) {
		unsigned slot = analysis->id % INSTANCE_SLOTS;

		if (!(analysis->views & engine->views.open))
			continue;
		ids[slot] = analysis->id;
		measures |= analysis->reads_ledger;
		if (analysis->id == engine->first_timing)
			first_timing = analysis->id;
		if (analysis->kind == CONSUMER_TIMING)
			rules[analysis->id == engine->first_timing ? 0 : slot] = analysis->root;
	}
	for (size_t slot = 0; slot < INSTANCE_SLOTS; slot++) {
		__atomic_store_n(&header->slow_call_rules[slot], rules[slot], __ATOMIC_RELAXED);
		__atomic_store_n(&header->instances[slot], ids[slot], __ATOMIC_RELAXED);
	}
	header->timing = first_timing;
	header->measures_consumers = measures;
}

static unsigned find_free_slot(const struct engine *engine)
{
	unsigned taken = 1; /* slot 0 is for the analyses that need none */

	vec_foreach (analysis, &engine->analyses)
		taken |= 1U << analysis->id % INSTANCE_SLOTS;
	return (unsigned)__builtin_ctz(~taken);
}

static void add(struct engine *engine, void *context)
{
	struct analysis *analysis = context;

	stop_loop_await_idle_worker(engine);
	unsigned slot = analysis->kind == CONSUMER_ENGINE ? 0 : find_free_slot(engine);

	analysis->id = 0;
	if (slot == INSTANCE_SLOTS)
		return;
	analysis->id = ++engine->analyses_added * INSTANCE_SLOTS + slot;
	if (analysis->kind == CONSUMER_TIMING && !engine->first_timing)
		engine->first_timing = analysis->id;
	if (analysis->id_out)
		*analysis->id_out = analysis->id;
	if (analysis->lane_out)
		*analysis->lane_out =
		        analysis->id == engine->first_timing ? 0 : lane_of_instance(analysis->id);
	vec_push(&engine->analyses, *analysis);
	analyses_publish(engine);
}

unsigned engine_add_analysis(struct engine *engine, const struct analysis *analysis)
{
	struct analysis copy = *analysis;

	copy.views = engine->view.bit;
	jobs_run(engine, add, &copy);
	return copy.id;
}

unsigned engine_analyses_added(const struct engine *engine)
{
	return engine->view.whole->analyses_added;
}

void analyses_remove(struct engine *engine, uint64_t view, struct analysis_range range)
{
	size_t kept = 0;

	stop_loop_await_idle_worker(engine);
	vec_foreach (analysis, &engine->analyses) {
		unsigned number = analysis->id / INSTANCE_SLOTS;

		if (analysis->views != view || number <= range.before || number > range.after)
			engine->analyses.items[kept++] = *analysis;
	}
	engine->analyses.count = kept;
	analyses_publish(engine);
}

static void run_removal(struct engine *engine, void *context)
{
	const struct removal *removal = context;

	analyses_remove(engine, removal->view, removal->range);
}

void engine_remove_analyses(struct engine *engine, struct analysis_range range)
{
	jobs_run(engine, run_removal, &(struct removal){engine->view.bit, range});
}
