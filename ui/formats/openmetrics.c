/* The metrics of every kind that the report carries, and those of the run itself. */
#include "report/kind.h"
#include "report/text/metrics.h"
#include "ui/formats/render.h"

void render_openmetrics(const struct report *report, struct buffer *out)
{
	struct metrics metrics = {.out = out};
	char *program = report_program(report);

	/* Every series names the target, so that the files of two traces on a host do not clash. */
	metrics_label(&metrics, "program", program);
	if (report->run.pids.count && !report->merged_runs.count)
		buffer_printf(&metrics.labels, ",pid=\"%d\"", report->run.pids.items[0]);
	char *target = buffer_take(&metrics.labels);

	metrics.shared_labels = target;
	report_kinds_foreach (kind)
		if (kind->metrics)
			kind->metrics(report, &metrics);

	/* Every analysis has the rest, and several may be tracing one process. */
	vec_foreach (part, &report->left_out) {
		metrics_label(&metrics, "analysis", report->kind->name);
		metrics_label(&metrics, "value", part->name);
		metrics_observe(&metrics, part->amount);
	}
	metrics_flush(&metrics, METRIC_GAUGE, "sonde_left_out",
	              "What --focus, --ignore and --thread have left out.");
	metrics_label(&metrics, "analysis", report->kind->name);
	metrics_observe(&metrics, report_lost(report));
	metrics_flush(&metrics, METRIC_COUNTER, "sonde_lost_events_total",
	              "Events that were dropped.");
	metrics_label(&metrics, "analysis", report->kind->name);
	metrics_observe(&metrics, report->run.duration_ns);
	metrics_flush(&metrics, METRIC_SECONDS_GAUGE, "sonde_traced_seconds",
	              "How long the trace has run.");
	buffer_printf(out, "# EOF\n");
	free(target);
	free(program);
}
