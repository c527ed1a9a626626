/* One page that needs no network: reports or a comparison as data, and the scripts that draw them.
 */
#include <string.h>

#include "base/buffer.h"
#include "base/embed.h"
#include "base/json.h"
#include "base/text.h"
#include "report/kind.h"
#include "report/report_json.h"
#include "ui/formats/diff.h"
#include "ui/formats/narrow.h"
#include "ui/formats/render.h"

EMBED_TEXT(html_style, "ui/formats/html.css");
EMBED_TEXT(html_script, "ui/formats/html.js");
EMBED_TEXT(html_tree_script, "ui/formats/html_tree.js");
EMBED_TEXT(html_diff_script, "ui/formats/html_diff.js");

/* Appends text with each '<' and '&' replaced, and frees it. */
static void add_escaped(struct buffer *out, struct buffer *text, const char *less_than,
                        const char *ampersand)
{
	for (const char *at = buffer_text(text); *at;) {
		size_t plain = strcspn(at, "<&");

		buffer_add(out, at, plain);
		at += plain;
		if (*at)
			buffer_printf(out, "%s", *at++ == '<' ? less_than : ampersand);
	}
	buffer_free(text);
}

static void add_markup_text(struct buffer *out, struct buffer *text)
{
	add_escaped(out, text, "&lt;", "&amp;");
}

/* Every '<' is escaped, so that no name in the data can end the element. The ids are "report",
 * "report2" and so on. */
static void add_data(struct buffer *out, const char *id, size_t index, struct buffer *json)
{
	buffer_printf(out, "<script type=\"application/json\" id=\"%s", id);
	if (index)
		buffer_printf(out, "%zu", index + 1);
	buffer_printf(out, "\">");
	add_escaped(out, json, "\\u003c", "&");
	buffer_printf(out, "</script>\n");
}

/* Mail readers and CI servers often run no scripts, so the page has the text too. */
static void add_plain(struct buffer *out, struct buffer *text)
{
	buffer_printf(out, "<pre class=\"plain\">");
	add_markup_text(out, text);
	buffer_printf(out, "</pre>\n");
}

/* Frees `subject`, which the title has before the report's program. */
static void begin_page(struct buffer *out, struct buffer *subject, const struct report *report)
{
	char *program = report_program(report);

	buffer_printf(out,
	              "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	              "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	              "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
	              "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
	              "<title>sonde ");
	buffer_printf(subject, " ");
	text_add_printable(subject, program);
	free(program);
	add_markup_text(out, subject);
	buffer_printf(out, "</title>\n<style>\n%s</style>\n<body>\n<main></main>\n", html_style);
}

static void begin_script(struct buffer *out)
{
	buffer_printf(out, "<script>\n%s%s", html_script, html_tree_script);
}

static void end_page(struct buffer *out, const char *draw)
{
	buffer_printf(out, "%s();\n</script>\n</body>\n</html>\n", draw);
}

/* What the page needs beside the saved form. */
static void describe_stacks(const struct report *report, struct buffer *out)
{
	uint64_t whole = report->kind->stacks ? stack_sums_of(report).whole : 0;
	char *narrowing = narrowing_summary(report);
	struct buffer folded = {0};

	render_folded(report, &folded);

	json_t *lines = json_text(buffer_text(&folded));

	buffer_free(&folded);
	json_append(out,
	            json_pack("{so sf so sb}", "folded", lines, "whole", (double)whole, "narrowing",
	                      json_text(narrowing), "shows_tree", report->shows_tree));
	free(narrowing);
}

void render_html_reports(const struct report *reports, size_t count, struct buffer *out)
{
	struct buffer text = {0};

	for (size_t i = 0; i < count; i++)
		buffer_printf(&text, "%s%s", i ? ", " : "", reports[i].kind->name);
	begin_page(out, &text, reports);
	for (size_t i = 0; i < count; i++) {
		render_text(&reports[i], 0, &text);
		add_plain(out, &text);
		report_to_json(&reports[i], &text);
		add_data(out, "report", i, &text);
		describe_stacks(&reports[i], &text);
		add_data(out, "stacks", i, &text);
	}
	begin_script(out);
	buffer_printf(out, "function addParts() {\n");
	report_kinds_foreach (kind)
		buffer_printf(out, "%s", kind->html_script ?: "");
	buffer_printf(out, "}\n");
	end_page(out, "drawReports");
}

void render_html(const struct report *report, struct buffer *out)
{
	render_html_reports(report, 1, out);
}

void render_html_diff(const struct report_diff *diff, struct buffer *out)
{
	struct buffer text = {0};

	buffer_printf(&text, "diff of %s", diff->after->kind->name);
	begin_page(out, &text, diff->after);
	render_diff(FORMAT_TEXT, diff, 0, &text);
	add_plain(out, &text);
	describe_diff_for_page(diff, &text);
	add_data(out, "diff", 0, &text);
	begin_script(out);
	buffer_printf(out, "%s", html_diff_script);
	end_page(out, "drawDiff");
}
