/* How much the kernel engine's probes slow the targets, and pausing those that cost too much. Their
 * cost is set against the rest of the targets' processor time, or of the time that passed if that
 * is more. */
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "analyses/timing/kernel/private.h"
#include "base/clock.h"
#include "base/macros.h"
#include "daemon/service.h"
#include "kernel/kernel.h"

#define BURST_NS NS_PER_S /* a burst may spend the allowance of this long ahead */
#define RECENT_NS NS_PER_S
#define LEAST_REST_NS (2 * NS_PER_S)
#define REST_MARGIN 1.5
#define DOUBT 2.0 /* the factor by which the estimate may be off */

enum {
	WARNING_PERCENT = 5,
	MOST_SLOWDOWN = 20, /* times, where the estimate exceeds the time there was */
	SYSTEM_KEY = 0,
};

/* The first line of /proc/stat starts with the ticks in user mode, niced, and in the kernel. */
static uint64_t system_cpu_ns(void)
{
	char text[256] = "";
	uint64_t ticks = 0;

	proc_read_and_close(open("/proc/stat", O_RDONLY | O_CLOEXEC), text, sizeof(text));
	char *at = text + strcspn(text, " ");

	for (int i = 0; i < 3; i++)
		ticks += strtoull(at, &at, 10);
	return ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
}

static uint64_t take_cpu_ns(struct kernel_overhead *overhead, struct map *readings, pid_t pid,
                            uint64_t now_ns)
{
	const uint64_t *before = map_get(&overhead->cpu_ns, (uint64_t)pid);

	*(uint64_t *)map_obtain(readings, (uint64_t)pid, sizeof(now_ns)) = now_ns;
	return before ? count_subtract(now_ns, *before) : 0;
}

static uint64_t cpu_gained_ns(struct kernel_rows *rows)
{
	struct map readings = {0};
	pid_vec pids = {0};
	uint64_t gained_ns = 0;
	struct timespec used;
	clockid_t clock;

	if (host_is_system(rows->host))
		gained_ns = take_cpu_ns(&rows->overhead, &readings, SYSTEM_KEY, system_cpu_ns());
	else
		kernel_targets(rows->program.kernel, &pids);
	vec_foreach (pid, &pids)
		if (clock_getcpuclockid(*pid, &clock) == 0 && clock_gettime(clock, &used) == 0)
			gained_ns += take_cpu_ns(&rows->overhead, &readings, *pid,
			                         (uint64_t)used.tv_sec * NS_PER_S +
			                                 (uint64_t)used.tv_nsec);
	map_free_with_values(&rows->overhead.cpu_ns);
	rows->overhead.cpu_ns = readings;
	vec_free(&pids);
	return gained_ns;
}

static double window_cost_ns(const struct kernel_rows *rows, const struct kernel_row *row)
{
	return (double)(row->figures.calls - row->window_calls) *
	       rows->program.rows[row->number].cost_ns;
}

static struct kernel_row *costliest_to_pause(const struct kernel_rows *rows, double *all_ns)
{
	struct kernel_row *costliest = NULL;

	*all_ns = 0;
	vec_foreach (row, &rows->rows) {
		if (!(*row)->is_planted || (*row)->paused || (*row)->pinned)
			continue;
		*all_ns += window_cost_ns(rows, *row);
		if (!costliest || window_cost_ns(rows, *row) > window_cost_ns(rows, costliest))
			costliest = *row;
	}
	return costliest;
}

static bool pause_costliest(struct kernel_rows *rows, double wall_ns, double useful_ns)
{
	struct kernel_overhead *overhead = &rows->overhead;
	double share = rows->options.max_overhead_percent / 100, cost_ns;
	struct kernel_row *row = costliest_to_pause(rows, &cost_ns);

	overhead->excess_ns = MAX_OF(overhead->excess_ns + cost_ns - useful_ns * share, 0);
	if (overhead->excess_ns <= BURST_NS * share)
		return false;
	double lost_ns = overhead->excess_ns * wall_ns / (cost_ns + useful_ns);

	for (; row && cost_ns > useful_ns * share; row = costliest_to_pause(rows, &cost_ns)) {
		row->paused = true;
		row->paused_at_rate =
		        (double)(row->figures.calls - row->window_calls) * NS_PER_S / wall_ns;
	}
	if (rows->options.retries)
		overhead->retry_ns = count_add(
		        overhead->at_ns,
		        (uint64_t)MIN_OF(MAX_OF(REST_MARGIN * lost_ns / share, LEAST_REST_NS),
		                         0x1p62));
	overhead->excess_ns = 0;
	host_say(rows->host, "paused the costliest probes, to keep the overhead below %g%%",
	         rows->options.max_overhead_percent);
	return true;
}

static bool retry_paused(struct kernel_rows *rows)
{
	if (!rows->overhead.retry_ns || rows->overhead.at_ns < rows->overhead.retry_ns)
		return false;
	rows->overhead.retry_ns = 0;
	vec_foreach (row, &rows->rows) {
		(*row)->paused &= (*row)->paused_at_rate <= 0;
		(*row)->paused_at_rate = 0;
	}
	return true;
}

bool judge_overhead(struct kernel_rows *rows)
{
	struct kernel_overhead *overhead = &rows->overhead;
	uint64_t now_ns = rows_now_ns(rows);
	double wall_ns = overhead->at_ns ? (double)(now_ns - overhead->at_ns) : 0;
	double cpu_ns = (double)cpu_gained_ns(rows), cost_ns = 0, kept = exp(-wall_ns / RECENT_NS);

	overhead->at_ns = now_ns;
	vec_foreach (row, &rows->rows) {
		cost_ns += window_cost_ns(rows, *row);
		(*row)->cost_ns += window_cost_ns(rows, *row);
	}
	double useful_ns = MAX_OF(MAX_OF(wall_ns, cpu_ns) - cost_ns, cost_ns / MOST_SLOWDOWN);

	overhead->cost_ns += cost_ns;
	overhead->useful_ns += useful_ns;
	overhead->recent_cost_ns = overhead->recent_cost_ns * kept + cost_ns;
	overhead->recent_useful_ns = overhead->recent_useful_ns * kept + useful_ns;
	bool has_changed = !rows->stop_ns && wall_ns > 0 &&
	                   rows->options.max_overhead_percent > 0 &&
	                   (pause_costliest(rows, wall_ns, useful_ns) || retry_paused(rows));

	vec_foreach (row, &rows->rows)
		(*row)->window_calls = (*row)->figures.calls;
	return has_changed;
}

void report_overhead(const struct kernel_rows *rows, bool recent, struct report *report)
{
	const struct kernel_overhead *overhead = &rows->overhead;
	const struct kernel_row *costliest = NULL, *hottest = NULL;
	double percent =
	        recent ? 100 * overhead->recent_cost_ns / MAX_OF(overhead->recent_useful_ns, 1)
	               : 100 * overhead->cost_ns / MAX_OF(overhead->useful_ns, 1);
	size_t paused = 0;

	report->overhead_percent += percent;
	report->overhead_least_percent += percent / DOUBT;
	report->overhead_most_percent += percent * DOUBT;
	vec_foreach (row, &rows->rows) {
		if (!costliest || (*row)->cost_ns > costliest->cost_ns)
			costliest = *row;
		if (!(*row)->shown || (*row)->paused_at_rate <= 0)
			continue;
		paused++;
		if (!hottest || (*row)->paused_at_rate > hottest->paused_at_rate)
			hottest = *row;
	}
	if (hottest)
		timing_warn_of_pauses(&rows->options, hottest->name, paused, report);
	if (rows->options.max_overhead_percent <= 0 && costliest && percent > WARNING_PERCENT &&
	    overhead->cost_ns > (double)BURST_NS * WARNING_PERCENT / 100)
		timing_warn_of_cost(costliest->name, percent, report);
}
