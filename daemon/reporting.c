/* Saving the figures against the daemon's death: in checkpoints for its guardian and, for a
 * background trace, in a file that outlasts the guardian too. */
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "daemon/checkpoint.h"
#include "daemon/kept_reports.h"
#include "daemon/private.h"

/* Where the guardian can read the counts in the arena, a checkpoint adds little but names. */
#define PERIOD_WITH_SALVAGE_NS NS_PER_S
#define PERIOD_MOST_NS (60 * NS_PER_S)
#define FILE_PERIOD_LEAST_NS (500 * NS_PER_MS)

enum {
	REST_PER_COST = 50,
	PERIOD_PER_COST = 1000, /* with salvage */
	FILE_PERIODS_PER_AGE = 10,
};

static void write_file(struct host *host, const struct report *report)
{
	struct error err;

	if (!kept_write(report, &err))
		host_say(host, "%s; end the trace with 'sonde stop', and not with a signal",
		         err.message);
}

static void keep_figures_so_far(struct host *host, struct report *report)
{
	uint64_t period_ns = report->run.duration_ns / FILE_PERIODS_PER_AGE;

	if (!host->plan->background || clock_now_ns() < host->saving.file_due_ns)
		return;
	report_add_string(&report->warnings,
	                  "both processes of the trace were killed; these are the figures that it "
	                  "had last saved, and later calls are missing");
	write_file(host, report);
	host->saving.file_due_ns =
	        clock_now_ns() + MIN_OF(MAX_OF(period_ns, FILE_PERIOD_LEAST_NS), PERIOD_MOST_NS);
}

/* True if every service can bring it up to date from the arena. */
static bool take_checkpoint(struct host *host, struct checkpoint *checkpoint)
{
	json_t *brief = json_pack("{sb}", "brief", true);
	bool all_salvage = true;

	host_describe(host, &checkpoint->report);
	vec_foreach (hosted, &host->services) {
		const struct service *service = hosted->service;
		struct checkpoint_part part = {.service = service};

		if (!hosted_is_active(hosted) || !(service->save || service->report))
			continue;
		if (service->save)
			service->save(hosted->state, &checkpoint->report, &part.notes);
		else
			service->report(hosted->state, brief, &checkpoint->report);
		all_salvage &= service->salvage != NULL;
		vec_push(&checkpoint->parts, part);
	}
	host_name_threads(host, &checkpoint->report);
	json_decref(brief);
	return all_salvage;
}

void host_save(struct host *host)
{
	struct saving *saving = &host->saving;
	uint64_t now_ns = clock_now_ns(), cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	if (!host->plan->checkpoints || now_ns < MAX_OF(saving->due_ns, saving->rested_ns))
		return;
	struct checkpoint checkpoint = {.taken_ns = now_ns,
	                                .arena.mask = engine_arena(host->engine)->mask};
	bool all_salvage = take_checkpoint(host, &checkpoint);

	checkpoints_post(host->plan->checkpoints, &checkpoint, engine_arena_fd(host->engine));
	if (host_tracing(host))
		keep_figures_so_far(host, &checkpoint.report);
	checkpoint_free(&checkpoint);

	/* One costly checkpoint, as when it has read debug information, says nothing of the next.
	 */
	uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;

	saving->rested_ns = clock_now_ns() + REST_PER_COST * MIN_OF(cost_ns, saving->cost_ns);
	saving->cost_ns = cost_ns;
	uint64_t period_ns =
	        MIN_OF(MAX_OF(PERIOD_PER_COST * cost_ns, PERIOD_WITH_SALVAGE_NS), PERIOD_MOST_NS);

	saving->due_ns = now_ns + (all_salvage ? period_ns : ROUND_NS / 2);
}

void host_save_soon(struct host *host)
{
	host->saving.due_ns = 0;
}

void host_keep_last_report(struct host *host)
{
	json_t *params = json_object();
	struct report report = {0};

	host_report(host, params, &report);
	write_file(host, &report);
	report_free(&report);
	json_decref(params);
}
