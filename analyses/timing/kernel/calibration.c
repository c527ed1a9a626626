/* Measures what a call's probes cost, by making calls of a tiny function with and without them. */
#include <unistd.h>

#include "analyses/timing/kernel/private.h"
#include "base/clock.h"
#include "base/macros.h"
#include "breakpoints/code/instruction.h"
#include "tracer/proc/maps.h"

#define TINY_FUNCTION "__task_pid_nr_ns" /* which getppid calls once */

enum {
	BATCHES = 15,
	CALLS = 16,          /* in a batch */
	INSIDE_PERCENT = 75, /* of the shortest reading; the rest is left to the tiny function */
};

static __attribute__((noinline)) void call_kernel(void)
{
	getppid();
}

static __attribute__((noinline, no_sanitize("address", "undefined"))) void call_nothing(void)
{
	static volatile unsigned calls;

	calls++;
}

/* A batch that was interrupted takes longer, and none takes less than it should. */
static uint64_t time_call(void (*volatile call)(void))
{
	uint64_t times_ns[BATCHES];

	for (size_t batch = 0; batch < BATCHES; batch++) {
		uint64_t began_ns = clock_now_ns();

		for (int i = 0; i < CALLS; i++)
			call();
		times_ns[batch] = (clock_now_ns() - began_ns) / CALLS;
	}
	qsort(times_ns, BATCHES, sizeof(*times_ns), address_compare);
	return times_ns[BATCHES / 4];
}

static uint64_t distance_to_return(uint64_t addr)
{
	struct instruction instruction;
	uint64_t at = addr;

	while (instruction_decode((const uint8_t *)at, LONGEST_INSTRUCTION, at, &instruction) &&
	       instruction.kind == INSTRUCTION_PLAIN)
		at += instruction.size;
	return at - addr;
}

/* Aims the sites at the first instruction of call_nothing, and at its return. */
static void aim_at_sonde(struct kernel_site *entry, struct kernel_site *leaving)
{
	uint64_t addr = (uintptr_t)call_nothing;
	struct maps maps = {0};
	const struct mapping *mapping =
	        maps_read(gettid(), &maps, NULL) ? maps_find(&maps, addr) : NULL;

	entry->offset = mapping ? addr - mapping->start + mapping->offset : 0;
	leaving->offset = entry->offset + distance_to_return(addr);
	entry->kind = leaving->kind = KERNEL_UPROBE;
	entry->name = leaving->name = "/proc/self/exe";
	entry->pid = leaving->pid = getpid();
	entry->handler = "on_user_entry";
	leaving->handler = "on_user_exit";
	maps_free(&maps);
}

struct probe_cost calibrated_cost(struct timing_program *program, unsigned mechanism)
{
	struct probe_cost *cost = &program->costs[mechanism];
	uint64_t cookie = CALIBRATION_ROW | (mechanism + 1) << COOKIE_GENERATION_SHIFT;
	struct kernel_site sites[] = {{KERNEL_RETURN, TINY_FUNCTION, "on_return", .cookie = cookie,
	                               .mechanism = mechanism},
	                              {KERNEL_ENTRY, TINY_FUNCTION, "on_entry", .cookie = cookie,
	                               .mechanism = mechanism}};
	void (*call)(void) = mechanism == MECHANISM_UPROBE ? call_nothing : call_kernel;
	struct timing_figures earlier = {0}, figures = {0};

	if (cost->is_measured)
		return *cost;
	if (mechanism == MECHANISM_UPROBE)
		aim_at_sonde(&sites[1], &sites[0]);
	uint64_t plain_ns = time_call(call);

	program->rows[CALIBRATION_ROW].generation = mechanism + 1;
	program_read_row(program, CALIBRATION_ROW, &earlier);
	if (kernel_probes_require(program->probes, sites, ARRAY_SIZE(sites), NULL))
		cost->call_ns = (uint32_t)count_subtract(time_call(call), plain_ns);
	program->rows[CALIBRATION_ROW].generation = 0;
	program_read_row(program, CALIBRATION_ROW, &figures);
	histogram_subtract(&figures.histogram, &earlier.histogram);
	cost->inside_ns = (uint32_t)MIN_OF(
	        histogram_percentile(&figures.histogram, 0) * INSIDE_PERCENT / 100, cost->call_ns);
	cost->is_measured = true;
	histogram_free(&earlier.histogram);
	histogram_free(&figures.histogram);
	for (size_t i = 0; i < ARRAY_SIZE(sites); i++)
		kernel_probes_detach(program->probes, sites[i].link);
	return *cost;
}
