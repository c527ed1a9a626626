/* One page that needs no network: the report as data, and html.js and the kinds' scripts to draw
 * it. */
#include <string.h>

#include "base/buffer.h"
#include "base/embed.h"
#include "base/json.h"
#include "base/text.h"
#include "report/kind.h"
#include "report/report_json.h"
#include "ui/formats/render.h"

EMBED_TEXT(html_style, "ui/formats/html.css");
EMBED_TEXT(html_script, "ui/formats/html.js");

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

/* Every '<' is escaped, so that no name in the data can end the element. */
static void add_data(struct buffer *out, const char *id, struct buffer *json)
{
	buffer_printf(out, "<script type=\"application/json\" id=\"%s\">", id);
	add_escaped(out, json, "\\u003c", "&");
	buffer_printf(out, "</script>\n");
}

void render_html(const struct report *report, struct buffer *out)
{
	struct buffer text = {0}, folded = {0};
	char *program = report_program(report);

	buffer_printf(out,
	              "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	              "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	              "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
	              "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
	              "<title>sonde %s ",
	              report->kind->name);
	text_add_printable(&text, program);
	free(program);
	add_markup_text(out, &text);
	buffer_printf(out, "</title>\n<style>\n%s</style>\n<body>\n<main></main>\n", html_style);

	/* Mail readers and CI servers often run no scripts, so the page has the text too. */
	buffer_printf(out, "<pre id=\"plain\">");
	render_text(report, 0, &text);
	add_markup_text(out, &text);
	buffer_printf(out, "</pre>\n");

	report_to_json(report, &text);
	add_data(out, "report", &text);
	render_folded(report, &folded);
	json_append(&text, json_text(buffer_text(&folded)));
	buffer_free(&folded);
	add_data(out, "folded", &text);
	buffer_printf(out, "<script>\n%s", html_script);
	report_kinds_foreach (kind)
		buffer_printf(out, "%s", kind->html_script ?: "");
	buffer_printf(out, "drawPage();\n</script>\n</body>\n</html>\n");
}
