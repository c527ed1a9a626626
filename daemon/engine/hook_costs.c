/* What hooks cost in the target, which cold caches and missed branches can make several times what
 * was calibrated.
 *
 * A thread that runs many hooks is interrupted now and then, to see whether it is in sonde's code.
 * The share of such samples scales the costs in its block, which the hooks add to its ledger. */
#include <math.h>

#include "base/clock.h"
#include "daemon/engine/private.h"
#include "stats/histogram.h"
#include "tracer/activity.h"

#define IDLE_TICK_NS (25 * NS_PER_MS)
#define SHORTEST_TICK_NS (500 * NS_PER_US)
#define TICK_NS_PER_THREAD (10 * NS_PER_US) /* a tick reads every thread's block */

#define LEAST_SHARE 0.002  /* of a processor: cheaper hooks than that are not sampled */
#define BUDGET 0.04        /* what samples may cost, as a part of what the hooks cost */
#define LEAST_BUDGET 0.001 /* or this part of a processor */
#define PRIOR_SAMPLES 2.0  /* what the cost that a thread starts from is worth */
#define SAMPLES_KEPT 100.0 /* found in hooks; older ones fade */
#define RECENT_FADE 0.95   /* at each sample */
#define LEAST_SCALE 0.8
#define MOST_SCALE 50.0
#define HOOKS_DOUBT 0.07 /* what no sample shows: how hooks slow the target's own code */
#define MEASURED_DOUBT 0.05

static double ticks_to_ns(const struct engine *engine, uint64_t ticks)
{
	return (double)engine_ticks_to_ns(engine, ticks);
}

static double scale_of(struct hook_samples samples, double prior)
{
	double scale = (samples.found + PRIOR_SAMPLES) / (samples.expected + PRIOR_SAMPLES / prior);

	return MIN_OF(MAX_OF(scale, LEAST_SCALE), MOST_SCALE);
}

/* Hooks also make a thread wait longer for a processor, and that stays in its calls. */
static uint32_t doubt_percent(const struct tracee *tracee)
{
	const struct thread_costs *own = &tracee->costs;
	double found = MAX_OF(own->samples.found, engine_of(tracee)->costs.samples.found / 4);
	double queued = own->recent.run > 0 ? own->recent.queued / own->recent.run : 0;
	double of_charged = HOOKS_DOUBT + 1 / (1 + MAX_OF(found, 0) / 4);
	double charged = (double)own->charged + 1, others = (double)own->measured_or_stopped;

	return (uint32_t)ceil(100 * (charged * (of_charged + queued) + others * MEASURED_DOUBT) /
	                      (charged + others));
}

/* The hook's own time before the call's clock starts and after it stops meets most of the cache
 * misses, so what lies between grows less than the whole. */
static void write_costs(struct tracee *tracee)
{
	const struct probe_costs *calibrated = &engine_of(tracee)->config.costs;
	double scale = tracee->costs.scale;

	tracee->block->block->costs = (struct probe_costs){
	        .inner_ticks = (uint32_t)lround(calibrated->inner_ticks * MIN_OF(scale, 1.5)),
	        .timed_ticks = (uint32_t)lround(calibrated->timed_ticks * scale),
	        .idle_ticks = (uint32_t)lround(calibrated->idle_ticks * scale),
	        .doubt_percent = doubt_percent(tracee)};
}

void costs_on_block(struct tracee *tracee)
{
	const struct arena_thread *block = tracee->block->block;
	struct thread_costs *own = &tracee->costs;

	own->overhead_read = block->ledger.overhead_ticks;
	own->measured_read = block->measured_ticks;
	own->stopped_read = block->stopped_ticks;
	own->scale = scale_of(engine_of(tracee)->costs.samples, 1);
	write_costs(tracee);
}

/* The target can overwrite the counter, so it may not gain more than the time that there was. */
static uint64_t take_gain(const uint64_t *counter, uint64_t *read, uint64_t most)
{
	uint64_t now = __atomic_load_n(counter, __ATOMIC_ACQUIRE), gain = now - *read;

	*read = now;
	return gain <= most ? gain : 0;
}

void hook_costs_collect(struct tracee *tracee)
{
	struct engine *engine = engine_of(tracee);
	struct thread_costs *own = &tracee->costs;

	if (!tracee->block)
		return;
	const struct arena_thread *block = tracee->block->block;
	uint64_t most = UINT64_C(1) << 40;
	uint64_t measured = take_gain(&block->measured_ticks, &own->measured_read, most);
	uint64_t stopped = take_gain(&block->stopped_ticks, &own->stopped_read, most);
	uint64_t overhead = take_gain(&block->ledger.overhead_ticks, &own->overhead_read, most);
	uint64_t charged = count_subtract(overhead, measured + stopped);

	if (!overhead)
		return;
	own->is_active |= charged > stopped / 4; /* else samples would mostly find it stopped */
	own->lost += charged + measured;
	own->charged += charged;
	own->measured_or_stopped += measured + stopped;
	own->recent.calibrated += ticks_to_ns(engine, charged) / own->scale;
	own->recent.measured += ticks_to_ns(engine, measured);
	engine->costs.totals.hooks_ns += engine_ticks_to_ns(engine, charged + measured);
	write_costs(tracee);
}

static void add_sample(struct hook_samples *samples, double found, double expected)
{
	double fade = 1 - MAX_OF(found, expected) / SAMPLES_KEPT;

	samples->found = samples->found * fade + found;
	samples->expected = samples->expected * fade + expected;
}

void hook_costs_take_sample(struct tracee *tracee)
{
	struct costs *costs = &engine_of(tracee)->costs;
	struct thread_costs *own = &tracee->costs;
	const struct probes *probes = probes_of(tracee);
	uint64_t pc = cpu_pc(tracee_cpu(tracee));
	bool is_in_hook = settle_is_needed(probes, pc) || journal_find(&probes->journal, pc);

	if (!tracee->block || own->recent.run <= 0)
		return;
	hook_costs_collect(tracee);
	double found = is_in_hook - MIN_OF(own->recent.measured / own->recent.run, 1);
	double expected = MIN_OF(own->recent.calibrated / own->recent.run, 1);

	add_sample(&costs->samples, found, expected);
	add_sample(&own->samples, found, expected);
	own->scale = scale_of(own->samples, scale_of(costs->samples, 1));
	write_costs(tracee);
}

/* Reads what the thread has run since its last sample, and starts afresh if that is long ago. */
static void read_schedule(struct tracee *tracee, uint64_t now_ns)
{
	struct costs *costs = &engine_of(tracee)->costs;
	struct thread_costs *own = &tracee->costs;
	struct activity_turns schedule = activity_turns(tracee->process->pid, tracee->tid);
	uint64_t run_ns = count_subtract(schedule.run_ns, own->run_ns);
	uint64_t queued_ns = count_subtract(schedule.queued_ns, own->queued_ns);
	bool has_start = own->sampled_at_ns ? now_ns - own->sampled_at_ns < NS_PER_S
	                                    : own->creator && run_ns < 2 * IDLE_TICK_NS;

	own->sampled_at_ns = now_ns;
	own->run_ns = schedule.run_ns;
	own->queued_ns = schedule.queued_ns;
	if (!has_start) {
		own->recent = (__typeof__(own->recent)){0};
		return;
	}
	own->recent.calibrated *= RECENT_FADE;
	own->recent.measured *= RECENT_FADE;
	own->recent.run = (own->recent.run + (double)run_ns) * RECENT_FADE;
	own->recent.queued = (own->recent.queued + (double)queued_ns) * RECENT_FADE;
	costs->totals.queued_ns += queued_ns;
}

static void ask_for_sample(struct tracee *tracee, uint64_t now_ns)
{
	struct activity_wait wait;

	read_schedule(tracee, now_ns);
	if (tracee->costs.recent.run > 0 &&
	    activity_read(tracee->process->pid, tracee->tid, &wait) == THREAD_RUNNING)
		tracee->costs.awaits_sample = stop_interrupt(tracee->tid);
}

static bool can_be_sampled(const struct tracee *tracee)
{
	return tracee->costs.is_active && !tracee->stopped && !tracee->costs.awaits_sample &&
	       !tracee->costs.awaits_echo && !tracee->exiting && !tracee->is_parking &&
	       !tracee->in_vfork && !tracee->group_stopped && !tracee->leaving;
}

uint64_t hook_costs_tick(struct engine *engine, uint64_t now_ns)
{
	struct costs *costs = &engine->costs;
	struct tracee *chosen = NULL;

	map_foreach (entry, &engine->tracees) {
		struct tracee *tracee = entry->value;

		hook_costs_collect(tracee);
		if (can_be_sampled(tracee) &&
		    (!chosen || tracee->costs.sampled_at_ns < chosen->costs.sampled_at_ns))
			chosen = tracee;
		tracee->costs.is_active = false;
	}
	double passed_ns = (double)(now_ns - costs->ticked_at_ns) + 1;
	double share = (double)(costs->totals.hooks_ns - costs->ticked_hooks_ns) / passed_ns;
	double wait_ns = IDLE_TICK_NS;

	/* It falls slowly, so that the pace holds through the gaps between bursts of calls. */
	costs->share = MAX_OF(share, costs->share * exp(-passed_ns / IDLE_TICK_NS));
	costs->ticked_at_ns = now_ns;
	costs->ticked_hooks_ns = costs->totals.hooks_ns;
	if (costs->share >= LEAST_SHARE) {
		double sample_ns = 2 * ticks_to_ns(engine, costs->unseen_mean);

		wait_ns = MIN_OF(sample_ns / MAX_OF(costs->share * BUDGET, LEAST_BUDGET),
		                 4 * wait_ns);
		if (chosen && !engine->detaching)
			ask_for_sample(chosen, now_ns);
	}
	wait_ns = MAX_OF(wait_ns, SHORTEST_TICK_NS + TICK_NS_PER_THREAD * engine->tracees.count);

	/* Uneven waits keep samples out of step with the target's own rhythm. */
	return now_ns + (uint64_t)(wait_ns * (0.5 + (double)(now_ns % 1021) / 1021));
}
