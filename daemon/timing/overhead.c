/* Estimating how much the probes slow the target, and pausing those that cost too much.
 *
 * The cost is the calls times the measured cost of a call on jumps, plus the time spent in traps
 * and what other analyses say that they have cost.
 * It is set against the processor time that the target used, or against the time that passed if
 * that is more: a target that mostly sleeps has time to spare. */
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/timing/private.h"

#define TICK_NS (200 * NS_PER_MS)
#define TICK_MOST_NS (5 * NS_PER_S)
#define BURST_NS NS_PER_S /* a burst may spend the allowance of this long ahead */

enum {
	REST_PER_READING = 100, /* reading the arena takes at most this part of a core */
	WARNING_PERCENT = 5,
	MOST_SLOWDOWN = 1000, /* times, where the estimate of the cost exceeds the time there was */
};

struct row_cost {
	struct timing_row *row;
	double calls, cost_ns;
};

/* What happened since the last estimate. */
struct window {
	uint64_t wall_ns, other_cost_ns;
	struct timing_load load;
	VEC(struct row_cost) rows;
};

static double useful_ns(struct timing_load load)
{
	return MAX_OF(load.span_ns - load.cost_ns, load.span_ns / MOST_SLOWDOWN);
}

static double slowdown_percent(struct timing_load load)
{
	return load.span_ns > 0 ? 100 * load.cost_ns / useful_ns(load) : 0;
}

static uint64_t process_cpu_ns(pid_t pid)
{
	clockid_t clock;
	struct timespec used;

	if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
		return 0;
	return (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec;
}

static uint64_t take_cpu_ns(struct timing *timing)
{
	struct map readings = {0};
	uint64_t gained = 0;

	map_foreach (entry, &timing->threads) {
		pid_t pid = ((const struct timing_thread *)entry->value)->pid;

		if (map_get(&readings, (uint64_t)pid))
			continue;
		const uint64_t *before = map_get(&timing->cpu_ns, (uint64_t)pid);
		uint64_t now = process_cpu_ns(pid);

		gained += before ? count_subtract(now, *before) : 0;
		map_put(&readings, (uint64_t)pid, mem_dup(&now, sizeof(now)));
	}
	map_foreach (entry, &timing->cpu_ns)
		free(entry->value);
	map_free(&timing->cpu_ns);
	timing->cpu_ns = readings;
	return gained;
}

static double traps_per_call(const struct timing_row *row)
{
	return row->verdict.engine == PROBE_TRAP ? 2 : row->verdict.engine == PROBE_MIXED;
}

/* Traps are counted by thread, so their time is shared out among the rows that have any. */
static void cost_rows(struct timing *timing, struct window *window, double trap_ns)
{
	double call_ns = (double)engine_call_cost_ns(timing->engine), traps = 0;

	vec_foreach (item, &timing->rows) {
		struct timing_row *row = *item;
		double calls = (double)(row->figures.calls - row->window_calls);

		row->window_calls = row->figures.calls;
		if (calls > 0)
			vec_push(&window->rows, (struct row_cost){.row = row, .calls = calls});
		traps += calls * traps_per_call(row);
	}
	vec_foreach (cost, &window->rows) {
		cost->cost_ns = cost->calls * call_ns;
		if (traps > 0)
			cost->cost_ns += trap_ns * cost->calls * traps_per_call(cost->row) / traps;
		cost->row->cost_ns += cost->cost_ns;
		window->load.cost_ns += cost->cost_ns;
	}
}

/* Needs the lock. The caller frees the rows. */
static struct window close_window(struct timing *timing, uint64_t cpu_ns)
{
	uint64_t now_ns = timing_now_ns(timing);
	struct window window = {.wall_ns = count_subtract(now_ns, timing->window_ns),
	                        .other_cost_ns = timing->other_cost_ns};

	/* Getting into the kernel and back costs about as much again as the part that is seen. */
	double trap_ns =
	        2.0 * (double)engine_ticks_to_ns(timing->engine,
	                                         timing->trap_ticks - timing->window_trap_ticks);

	timing->window_ns = now_ns;
	timing->window_trap_ticks = timing->trap_ticks;
	cost_rows(timing, &window, trap_ns);
	window.load.span_ns = MAX_OF((double)window.wall_ns, (double)cpu_ns + trap_ns);
	window.load.cost_ns += (double)window.other_cost_ns;
	timing->other_cost_ns = 0;
	timing->load.cost_ns += window.load.cost_ns;
	timing->load.span_ns += window.load.span_ns;
	return window;
}

static int compare_costs(const void *a, const void *b)
{
	return COMPARE(((const struct row_cost *)b)->cost_ns,
	               ((const struct row_cost *)a)->cost_ns);
}

/* A row that the user resumed may cost what it likes, and the others do not pay for it. */
static bool pause_costliest(struct timing *timing, struct window *window)
{
	struct timing_load own = {window->load.cost_ns - (double)window->other_cost_ns,
	                          window->load.span_ns};
	double allowed_ns = useful_ns(own) * timing->options.max_overhead_percent / 100;
	double cost_ns = 0;
	bool paused = false;

	vec_sort(&window->rows, compare_costs);
	vec_foreach (cost, &window->rows)
		if (cost->row->probed && !cost->row->pinned)
			cost_ns += cost->cost_ns;
	timing->excess_ns = MAX_OF(timing->excess_ns + cost_ns - allowed_ns, 0);
	if (timing->excess_ns <= BURST_NS * timing->options.max_overhead_percent / 100)
		return false;
	timing->excess_ns = 0;
	vec_foreach (cost, &window->rows) {
		if (cost_ns <= allowed_ns)
			break;
		if (!cost->row->probed || cost->row->pinned)
			continue;
		cost->row->paused = paused = true;
		cost->row->paused_at_rate = cost->calls * NS_PER_S / (double)window->wall_ns;
		timing_row_update(timing, cost->row);
		cost_ns -= cost->cost_ns;
	}
	return paused;
}

void timing_add_cost(struct timing *timing, uint64_t cost_ns)
{
	timing->other_cost_ns = count_add(timing->other_cost_ns, cost_ns);
}

bool timing_tick(struct timing *timing)
{
	uint64_t began_ns = clock_now_ns();

	if (timing->stop_ns)
		return false;
	if (began_ns < MAX_OF(timing->next_tick_ns, timing->window_ns + TICK_NS)) {
		if (!timing->cpu_ns.count)
			take_cpu_ns(timing); /* a first reading, for the first window */
		return false;
	}
	uint64_t used_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	timing_read_threads(timing);
	uint64_t cpu_ns = take_cpu_ns(timing);

	pthread_mutex_lock(&timing->lock);
	struct window window = close_window(timing, cpu_ns);
	bool paused = timing->options.max_overhead_percent > 0 && pause_costliest(timing, &window);

	pthread_mutex_unlock(&timing->lock);
	timing->recent_load = window.load;
	vec_free(&window.rows);
	used_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - used_ns;
	timing->next_tick_ns = began_ns + MIN_OF(used_ns * REST_PER_READING, TICK_MOST_NS);
	return paused;
}

static void warn_of_pauses(const struct timing *timing, struct report *report)
{
	const struct timing_row *hottest = NULL;
	size_t count = 0;

	vec_foreach (row, &timing->rows) {
		if (!(*row)->shown || (*row)->paused_at_rate <= 0)
			continue;
		count++;
		if (!hottest || (*row)->paused_at_rate > hottest->paused_at_rate)
			hottest = *row;
	}
	if (count == 1)
		report_add_string(&report->warnings,
		                  "%s was paused to keep the overhead below %g%%, so its figures "
		                  "stop there; raise --max-overhead to keep it",
		                  hottest->name, timing->options.max_overhead_percent);
	else if (count)
		report_add_string(&report->warnings,
		                  "%s and %zu more were paused to keep the overhead below %g%%, so "
		                  "their figures stop there; raise --max-overhead to keep them",
		                  hottest->name, count - 1, timing->options.max_overhead_percent);
}

static void warn_of_cost(const struct timing *timing, struct report *report)
{
	const struct timing_row *costliest = NULL;
	double cost_ns = 0;

	vec_foreach (row, &timing->rows) {
		cost_ns += (*row)->cost_ns;
		if (!costliest || (*row)->cost_ns > costliest->cost_ns)
			costliest = *row;
	}

	double percent = slowdown_percent((struct timing_load){cost_ns, timing->load.span_ns});

	if (costliest && percent > WARNING_PERCENT)
		report_add_string(
		        &report->warnings,
		        "the overhead of the probes is about %s, most of all in %s; trace "
		        "fewer hot functions, or set --max-overhead",
		        text_percent(percent).text, costliest->name);
}

void timing_report_overhead(struct timing *timing, bool recent, struct report *report)
{
	bool is_last = timing->stop_ns && timing->window_ns < timing->stop_ns;
	uint64_t cpu_ns = is_last ? take_cpu_ns(timing) : 0;

	pthread_mutex_lock(&timing->lock);
	if (is_last) {
		struct window window = close_window(timing, cpu_ns);

		vec_free(&window.rows);
	}
	report->overhead_percent = slowdown_percent(recent ? timing->recent_load : timing->load);
	warn_of_pauses(timing, report);
	if (timing->options.max_overhead_percent <= 0)
		warn_of_cost(timing, report);
	pthread_mutex_unlock(&timing->lock);
}
