#include "ui/formats/formats.h"

#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "report/kinds/profile.h"
#include "report/kinds/time.h"
#include "report/report_json.h"
#include "ui/formats/render.h"

static const struct {
	const char *name;
	void (*render)(const struct report *report, struct buffer *out);
} formats[] = {
        [FORMAT_TEXT] = {"text", NULL},
        [FORMAT_JSON] = {"json", report_to_json},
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
	if (format == FORMAT_PERFETTO && kind == &report_kind_profile)
		return error_set(err,
		                 "a profile has no timeline for the perfetto format; use pprof, "
		                 "folded or html");
	return true;
}

const char *format_advice(enum format format, const struct report *report)
{
	if (format != FORMAT_PERFETTO || report->kind != &report_kind_time ||
	    report_time(report)->slower_ns)
		return NULL;
	vec_foreach (function, &report_time(report)->functions)
		if (function->slowest.count)
			return NULL;
	return "a timeline shows only the calls that --slower keeps; trace with --slower TIME";
}

void format_render(enum format format, struct report *report, unsigned columns, struct buffer *out)
{
	report_sort(report);
	if (format == FORMAT_TEXT)
		render_text(report, columns, out);
	else
		formats[format].render(report, out);
}
