/* Making reports, and saving the figures in case the daemon dies. They go into checkpoints for its
 * guardian and, for a background trace, into a file that outlasts the guardian too. */
#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/checkpoint.h"
#include "daemon/kept_reports.h"
#include "daemon/private.h"

/* If the guardian can read the counts from the arena, a checkpoint adds little but names, so it is
 * needed less often. */
#define PERIOD_WITH_SALVAGE_NS NS_PER_S
#define PERIOD_MOST_NS (60 * NS_PER_S)
#define FILE_PERIOD_LEAST_NS (500 * NS_PER_MS)

enum {
	REST_PER_COST = 50,
	PERIOD_PER_COST = 1000, /* with salvage */
	FILE_PERIODS_PER_AGE = 10,
};

/* ---- Reports ---- */

void host_describe(struct host *host, struct report *report)
{
	report->run = host->run;
	report->run.command = mem_strdup(host->run.command);
	report->run.host = mem_strdup(host->run.host);
	report->run.pids = (report_ids){0};
	vec_foreach (pid, &host->run.pids)
		vec_push(&report->run.pids, *pid);
	report->run.duration_ns = host_duration_ns(host);
	pthread_mutex_lock(&host->lock);
	vec_foreach (warning, &host->warnings)
		report_add_string(&report->warnings, "%s", *warning);
	pthread_mutex_unlock(&host->lock);
}

void host_name_threads(struct host *host, struct report *report)
{
	if (host->thread_names)
		thread_names_report(host->thread_names, report);
}

void host_report(struct host *host, const struct host_instance *instance, const json_t *params,
                 struct report *report)
{
	const struct host_instance *subject = instance ?: host->instances.items[0];

	if (host_tracing(host))
		host_collect(host);
	host_describe(host, report);
	report->kind = subject->service->kind;
	report->run.start_unix_ns += subject->opened_ns;
	report->run.duration_ns = count_subtract(report->run.duration_ns, subject->opened_ns);
	vec_foreach (each, &host->instances)
		if ((*each)->service->report && (instance ? *each == instance : (*each)->is_shared))
			(*each)->service->report((*each)->state, params, report);
	host_name_threads(host, report);
}

/* ---- Saving ---- */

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
	report_add_string(
	        &report->warnings,
	        "%s killed; these are the figures that it had last saved, and later calls "
	        "are missing",
	        host->engine ? "both processes of the trace were" : "the trace was");
	write_file(host, report);
	host->saving.file_due_ns =
	        clock_now_ns() + MIN_OF(MAX_OF(period_ns, FILE_PERIOD_LEAST_NS), PERIOD_MOST_NS);
}

/* Returns true if every service can bring its part up to date from the arena. */
static bool take_checkpoint(struct host *host, struct checkpoint *checkpoint)
{
	json_t *brief = json_pack("{sb}", "brief", true);
	bool all_salvage = true;

	host_describe(host, &checkpoint->report);
	checkpoint->report.kind = host_own_service(host)->kind;
	vec_foreach (each, &host->instances) {
		const struct host_instance *instance = *each;
		const struct service *service = instance->service;
		struct checkpoint_part part = {0};

		if (!instance->is_shared || !(service->save || service->report))
			continue;
		if (service->save)
			service->save(instance->state, &checkpoint->report, &part.notes);
		else
			service->report(instance->state, brief, &checkpoint->report);
		snprintf(part.service, sizeof(part.service), "%s", service->name);
		all_salvage &= service->salvage != NULL;
		vec_push(&checkpoint->parts, part);
	}
	host_name_threads(host, &checkpoint->report);
	json_decref(brief);
	return all_salvage;
}

/* Such a trace's daemon is a thread of its guardian, so only the file can outlast it. */
static void save_kernel_trace(struct host *host)
{
	struct saving *saving = &host->saving;
	uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	struct report report = {0};

	if (clock_now_ns() < MAX_OF(saving->file_due_ns, saving->earliest_ns))
		return;
	json_t *brief = json_pack("{sb}", "brief", true);

	host_report(host, NULL, brief, &report);
	keep_figures_so_far(host, &report);
	report_free(&report);
	json_decref(brief);
	saving->earliest_ns =
	        clock_now_ns() + REST_PER_COST * (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
}

void host_save(struct host *host)
{
	struct saving *saving = &host->saving;
	uint64_t now_ns = clock_now_ns(), cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	if (host->plan->in_kernel && host->plan->background)
		save_kernel_trace(host);
	if (!host->plan->checkpoints || now_ns < MAX_OF(saving->due_ns, saving->earliest_ns))
		return;
	struct checkpoint checkpoint = {.taken_ns = now_ns,
	                                .arena.mask = engine_arena(host->engine)->mask};
	bool all_salvage = take_checkpoint(host, &checkpoint);

	checkpoints_post(host->plan->checkpoints, &checkpoint, engine_arena_fd(host->engine));
	if (host_tracing(host))
		keep_figures_so_far(host, &checkpoint.report);
	checkpoint_free(&checkpoint);

	/* The pause goes by the cheaper of the last two checkpoints, since one can be costly by
	 * chance, as when it has read debug information. */
	uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;

	saving->earliest_ns = clock_now_ns() + REST_PER_COST * MIN_OF(cost_ns, saving->cost_ns);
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

	host_report(host, NULL, params, &report);
	write_file(host, &report);
	report_free(&report);
	json_decref(params);
}
