#include "ui/formats/formats.h"

#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "report/kind.h"
#include "report/report_json.h"
#include "ui/formats/render.h"

static void render_csv(const struct report *report, struct buffer *out)
{
	(report->shows_tree ? render_tree_csv : report->kind->csv)(report, out);
}

static void render_json(const struct report *report, struct buffer *out)
{
	(report->shows_tree ? render_tree_json : report_to_json)(report, out);
}

static const struct {
	const char *name;
	void (*render)(const struct report *report, struct buffer *out);
} formats[] = {
        [FORMAT_TEXT] = {"text", NULL},
        [FORMAT_JSON] = {"json", render_json},
        [FORMAT_CSV] = {"csv", render_csv},
        [FORMAT_OPENMETRICS] = {"openmetrics", render_openmetrics},
        [FORMAT_FOLDED] = {"folded", render_folded},
        [FORMAT_PPROF] = {"pprof", render_pprof},
        [FORMAT_PERFETTO] = {"perfetto", render_perfetto},
        [FORMAT_HTML] = {"html", render_html},
};

bool format_parse(const char *name, enum format *format, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (!strcmp(name, formats[i].name)) {
			*format = (enum format)i;
			return true;
		}
	}
	error_set(err, "there is no format '%s'; choose from", name);
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		error_append(err, "%s %s", i ? "," : "", formats[i].name);
	return false;
}

const char *format_name(enum format format)
{
	return format < ARRAY_SIZE(formats) ? formats[format].name : NULL;
}

bool format_check(enum format format, const struct report_kind *kind, struct error *err)
{
	if (format == FORMAT_PERFETTO && !kind->timeline)
		return error_set(err, "a %s has no timeline for the perfetto format; use %s",
		                 kind->name, kind->stacks ? "pprof, folded or html" : "html");
	if ((format == FORMAT_CSV && !kind->csv) ||
	    ((format == FORMAT_FOLDED || format == FORMAT_PPROF) && !kind->stacks))
		return error_set(err,
		                 "a %s report does not come in the %s format; use text or json",
		                 kind->name, format_name(format));
	return true;
}

const char *format_advice(enum format format, const struct report *report)
{
	if (format != FORMAT_PERFETTO || !report->kind->timeline_advice)
		return NULL;
	return report->kind->timeline_advice(report);
}

void format_render(enum format format, struct report *report, unsigned columns, struct buffer *out)
{
	report_sort(report);
	if (format == FORMAT_TEXT)
		render_text(report, columns, out);
	else
		formats[format].render(report, out);
}

void format_render_page(struct report *reports, size_t count, struct buffer *out)
{
	for (size_t i = 0; i < count; i++)
		report_sort(&reports[i]);
	render_html_reports(reports, count, out);
}
