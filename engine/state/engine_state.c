#include "engine/state/engine_state.h"

#include "agent/machine.h"
#include "base/clock.h"

const struct arena *engine_arena(const struct engine *engine)
{
	return &engine->view.whole->shared.arena;
}

int engine_arena_fd(const struct engine *engine)
{
	return engine->view.whole->shared.fd;
}

uint64_t engine_ticks(const struct engine *engine)
{
	return engine->view.whole->config.use_counter ? machine_ticks() : clock_now_ns();
}

uint64_t engine_ticks_to_ns(const struct engine *engine, uint64_t ticks)
{
	return (uint64_t)((unsigned __int128)ticks * engine->view.whole->config.ns_per_tick >> 32);
}

uint64_t engine_call_cost_ns(const struct engine *engine)
{
	return engine_ticks_to_ns(engine,
	                          2 * (uint64_t)engine->view.whole->config.costs.timed_ticks);
}
