/* The last figures of a trace whose daemon has gone. They are salvaged by its guardian, or read
 * from a kept report. */
#include <string.h>

#include "analyses/list.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/checkpoint.h"
#include "daemon/rendezvous.h"
#include "daemon/service.h"
#include "report/kind.h"
#include "report/report_json.h"
#include "ui/client/other_tracer.h"
#include "ui/client/trace_private.h"

/* A checkpoint can lag by this much, since some samples and records had not been read when it was
 * taken. */
#define UNREAD_NS (50 * NS_PER_MS)

/* ---- In the guardian ---- */

/* True if no count is missing. A service that can bring only some of its figures up to date extends
 * the run by the time that it has added. */
static bool update_from_arena(const struct trace *trace, struct checkpoint *checkpoint,
                              uint64_t age_ns)
{
	bool is_exact = true;

	vec_foreach (part, &checkpoint->parts) {
		const struct service *service = service_find(services, part->service);
		const struct salvage from = {
		        .config = service == trace->plan.service ? trace->plan.config : NULL,
		        .notes = &part->notes,
		        .arena = &checkpoint->arena,
		        .age_ns = age_ns};

		is_exact &= service && service->salvage && checkpoint->arena.header &&
		            service->salvage(&from, &checkpoint->report);
	}
	return is_exact;
}

void trace_salvage(struct trace *trace)
{
	struct checkpoint checkpoint;
	struct report *report = &checkpoint.report;
	struct error err;

	/* If the trace had ended before the daemon died, a script's results have been printed
	 * already, and a background trace's report has been kept. */
	if (trace->ended_ns && !trace->plan.service->report)
		return;
	if (trace->ended_ns && trace->plan.background) {
		trace->has_last =
		        kept_find(trace->first_pid, trace->plan.service->kind, &trace->last);
		return;
	}
	if (!checkpoints_receive(trace->checkpoints, &checkpoint)) {
		error_append(&trace->failure, "; it had saved no figures yet");
		return;
	}
	uint64_t age_ns = count_subtract(trace->ended_ns ?: clock_now_ns(), checkpoint.taken_ns);
	uint64_t until_ns = report->run.duration_ns + age_ns;
	bool is_exact = update_from_arena(trace, &checkpoint, age_ns);
	uint64_t lag_ns = count_subtract(until_ns, report->run.duration_ns);
	char *gap = is_exact ? mem_strdup("no count is missing")
	                     : mem_printf("the figures may lack up to the last %s",
	                                  text_duration_short(lag_ns + UNREAD_NS).text);

	if (is_exact)
		report->run.duration_ns = until_ns;
	report_add_string(&report->warnings, "the trace's daemon died before it could report; %s",
	                  gap);
	if (!trace->plan.service->report)
		error_append(&trace->failure, "; %s", gap);
	free(gap);
	if (trace->plan.background && !kept_write(report, &err))
		error_append(&trace->failure, "; %s", err.message);
	trace->has_last = trace->plan.service->report;
	trace->last = *report;
	*report = (struct report){0};
	checkpoint_free(&checkpoint);
}

/* ---- In a client ---- */

/* Takes over the report. */
static struct trace *recall(struct report *report)
{
	struct trace *trace = trace_create(&(struct trace_plan){0}, false, NULL);

	if (!trace) {
		report_free(report);
		return NULL;
	}
	trace->last = *report;
	trace->has_last = true;
	trace->end = TRACE_BROKEN;
	trace->kept = kept_name_of(&report->run);
	return trace;
}

struct trace *trace_recall(struct kept_name name)
{
	struct report report;

	return kept_read(name, &report) ? recall(&report) : NULL;
}

struct trace *trace_recall_newest(pid_t pid, const struct service *service)
{
	struct report report;

	return kept_find(pid, service->kind, &report) ? recall(&report) : NULL;
}

bool trace_has_last(struct trace *trace)
{
	struct error err;

	if (trace->end != TRACE_BROKEN || trace->has_last || !trace->kept.pid)
		return trace->has_last;
	/* The guardian holds the socket open until it has written the file, so an attempt to join
	 * waits for that. */
	struct trace *again = trace_visit(trace->kept.pid, trace->analysis, &err);

	if (again)
		trace_free(again);
	trace->has_last = kept_read(trace->kept, &trace->last);
	return trace->has_last;
}

static json_t *describe_last(const struct report *report)
{
	const struct report_run *run = &report->run;
	char *summary = report->kind->summary ? report->kind->summary(report)
	                                      : mem_strdup(report->kind->name);
	json_t *probes = json_text(summary);
	json_t *pids = json_array();

	free(summary);
	vec_foreach (pid, &run->pids)
		json_array_append_new(pids, json_integer(*pid));
	return json_pack("{si so so ss so* ss so sI sI sn}", "pid",
	                 run->pids.count ? run->pids.items[0] : 0, "pids", pids, "command",
	                 json_text(run->command), "state", run->exited ? "exited" : "detached",
	                 "exit_status", run->exited ? json_integer(run->exit_status) : NULL,
	                 "analysis", report->kind->name, "probes", probes, "start_unix_ns",
	                 (json_int_t)run->start_unix_ns, "duration_ns",
	                 (json_int_t)run->duration_ns, "daemon");
}

json_t *trace_status(struct trace *trace, struct error *err)
{
	json_t *status = trace_request(trace, NULL, "status", NULL, NULL, err);

	return status || !trace_has_last(trace) ? status : describe_last(&trace->last);
}

void trace_discard(struct trace *trace)
{
	kept_remove(trace->kept);
	/* If the daemon and its guardian were both killed, their probes are still there. */
	vec_foreach (pid, &trace->last.run.pids)
		if (!other_tracer_of(*pid))
			engine_recover(*pid, &(struct error){0});
	rendezvous_remove_stale_doors();
}
