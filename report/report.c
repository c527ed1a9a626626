#include "report/report.h"

#include <stdarg.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kind.h"
#include "report/schema.h"

static void *find_part(const struct report *report, const struct report_kind *kind)
{
	vec_foreach (part, &report->parts)
		if (part->kind == kind)
			return part->figures;
	return NULL;
}

void *report_part(struct report *report, const struct report_kind *kind)
{
	void *figures = find_part(report, kind);

	if (!figures) {
		figures = mem_zalloc(kind->schema->size);
		vec_push(&report->parts, (struct report_part){kind, figures});
	}
	return figures;
}

const void *report_read_part(const struct report *report, const struct report_kind *kind)
{
	return find_part(report, kind) ?: kind->empty;
}

void report_free(struct report *report)
{
	vec_foreach (part, &report->parts) {
		schema_free(part->kind->schema, part->figures);
		free(part->figures);
	}
	vec_free(&report->parts);
	schema_free(&report_run_schema, &report->run);
	schema_free(&report_schema, report);
}

void report_copy(struct report *copy, const struct report *report)
{
	schema_copy(&report_schema, copy, report);
	schema_copy(&report_run_schema, &copy->run, &report->run);
	memset(&copy->parts, 0, sizeof(copy->parts));
	vec_foreach (part, &report->parts)
		schema_copy(part->kind->schema, report_part(copy, part->kind), part->figures);
}

void report_sort(struct report *report)
{
	schema_sort(&report_schema, report);
	vec_foreach (part, &report->parts)
		schema_sort(part->kind->schema, part->figures);
}

void report_visit_threads(const struct report *report, report_thread_visitor *visit, void *context)
{
	report_kinds_foreach (kind)
		if (kind->threads)
			kind->threads(report, visit, context);
}

void report_add_loss(struct report *report, const char *reason, uint64_t count)
{
	if (!count)
		return;
	vec_foreach (loss, &report->losses) {
		if (!strcmp(loss->reason, reason)) {
			loss->count = count_add(loss->count, count);
			return;
		}
	}
	vec_push(&report->losses, (struct report_loss){mem_strdup(reason), count});
}

uint64_t report_lost(const struct report *report)
{
	uint64_t lost = 0;

	vec_foreach (loss, &report->losses)
		lost = count_add(lost, loss->count);
	return lost;
}

uint64_t report_left_out(const struct report *report, const char *name)
{
	uint64_t amount = 0;

	vec_foreach (part, &report->left_out)
		if (!strcmp(part->name, name))
			amount = count_add(amount, part->amount);
	return amount;
}

/* A narrowing that the first has had and the second has not, or NULL. */
static const char *extra_narrowing(const struct report *first, const struct report *second)
{
	struct dict known = {0};
	const char *extra = NULL;

	vec_foreach (options, &second->narrowed_by)
		dict_add(&known, dict_text(*options, 0));
	vec_foreach (options, &first->narrowed_by)
		if (!dict_find(&known, dict_text(*options, 0)))
			extra = *options;
	dict_free(&known);
	return extra;
}

bool report_narrowed_alike(const struct report *a, const struct report *b, struct error *err)
{
	const char *extra = extra_narrowing(a, b) ?: extra_narrowing(b, a);

	return !extra || error_set(err,
	                           "only one of the reports was narrowed by %.300s; give that here "
	                           "too, to narrow the other",
	                           extra);
}

void report_add_string(report_strings *list, const char *format, ...)
{
	struct buffer text = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	vec_foreach (old, list) {
		if (!strcmp(*old, buffer_text(&text))) {
			buffer_free(&text);
			return;
		}
	}
	vec_push(list, buffer_take(&text));
}

int report_compare_text(const char *a, const char *b)
{
	return strcmp(a ? a : "", b ? b : "");
}

char *report_program(const struct report *report)
{
	const char *command = report->run.command ?: "", *end = strchrnul(command, ' ');
	const char *slash = memrchr(command, '/', (size_t)(end - command));
	const char *name = slash ? slash + 1 : command;

	if (strcmp(command, REPORT_WHOLE_SYSTEM) == 0)
		return mem_strdup("system");
	return mem_strndup(name, (size_t)(end - name));
}
