/* Saves a report as JSON. The text is written as the report is walked, because a JSON tree of
 * 100,000 functions would take ten times the memory and time. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/macros.h"
#include "report/kind.h"
#include "report/report_json.h"
#include "report/schema.h"

static void write_fields(struct buffer *out, const struct schema *schema, const void *record);

static void put(struct buffer *out, const char *text)
{
	buffer_add(out, text, strlen(text));
}

/* Adds a comma, unless an object or an array has just begun. */
static void separate(struct buffer *out)
{
	if (out->data[out->size - 1] != '{' && out->data[out->size - 1] != '[')
		put(out, ",");
}

static void write_key(struct buffer *out, const char *name, const char *suffix)
{
	separate(out);
	put(out, "\"");
	put(out, name);
	put(out, suffix);
	put(out, "\":");
}

static void write_count(struct buffer *out, uint64_t count)
{
	char digits[20], *first = digits + sizeof(digits);

	count = MIN_OF(count, (uint64_t)INT64_MAX);
	do {
		*--first = (char)('0' + count % 10);
	} while (count /= 10);
	buffer_add(out, first, (size_t)(digits + sizeof(digits) - first));
}

/* Whether text is an integer that every JSON reader keeps exactly, and spells back the same. */
static bool is_exact_integer(const char *text)
{
	const long long limit = 1LL << 53;
	long long number = strtoll(text, NULL, 10);
	char again[24];

	snprintf(again, sizeof(again), "%lld", number);
	return number > -limit && number < limit && !strcmp(text, again);
}

static void write_value(struct buffer *out, const char *text)
{
	if (!text)
		put(out, "null");
	else if (is_exact_integer(text))
		put(out, text);
	else
		json_append(out, json_text(text));
}

static void write_strings(struct buffer *out, const report_strings *strings)
{
	put(out, "[");
	vec_foreach (text, strings) {
		separate(out);
		json_append(out, json_text(*text));
	}
	put(out, "]");
}

static void write_ids(struct buffer *out, const report_ids *ids)
{
	put(out, "[");
	vec_foreach (id, ids) {
		separate(out);
		buffer_printf(out, "%d", *id);
	}
	put(out, "]");
}

/* Most names need no escape, and a large profile has millions of them. */
static void write_text(struct buffer *out, const char *text)
{
	const char *end = text;

	while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
		end++;
	if (*end) {
		json_append(out, json_text(text));
		return;
	}
	put(out, "\"");
	buffer_add(out, text, (size_t)(end - text));
	put(out, "\"");
}

static void write_location(struct buffer *out, const struct report_frame *frame, bool has_folder)
{
	if (!frame->file) {
		put(out, "null");
		return;
	}
	write_text(out, has_folder ? frame->file : basename(frame->file));
	if (frame->line) {
		out->data[out->size - 1] = ':';
		write_count(out, frame->line);
		put(out, "\"");
	}
}

static void write_frame(struct buffer *out, const struct report_frame *frame)
{
	separate(out);
	put(out, "{\"name\":");
	write_text(out, frame->name);
	if (frame->file) {
		put(out, ",\"file\":");
		write_text(out, frame->file);
	}
	if (frame->line) {
		put(out, ",\"line\":");
		write_count(out, frame->line);
	}
	if (frame->inlined)
		put(out, ",\"inlined\":true");
	if (frame->runtime) {
		put(out, ",\"runtime\":");
		write_text(out, frame_runtime_names[frame->runtime]);
	}
	put(out, "}");
}

static void write_stack(struct buffer *out, const struct field *field, const report_stack *stack)
{
	bool has_source = report_stack_has_source(stack), located = false;
	report_frames machine =
	        has_source ? stack->machine : (report_frames){stack->items, stack->count, 0};

	put(out, "[");
	vec_foreach (frame, &machine) {
		separate(out);
		write_text(out, frame->name);
		located |= frame->file != NULL;
	}
	put(out, "]");
	if (located) {
		write_key(out, field->name, "_locations");
		put(out, "[");
		vec_foreach (frame, &machine) {
			separate(out);
			write_location(out, frame, !has_source);
		}
		put(out, "]");
	}
	if (has_source) {
		write_key(out, field_frames_name(field).text, "");
		put(out, "[");
		vec_foreach (frame, stack)
			write_frame(out, frame);
		put(out, "]");
	}
}

static void write_bucket(struct buffer *out, uint64_t lo_ns, uint64_t hi_ns, uint64_t count)
{
	put(out, "\"lo_ns\":");
	write_count(out, lo_ns);
	put(out, ",\"hi_ns\":");
	write_count(out, hi_ns);
	put(out, ",\"count\":");
	write_count(out, count);
	put(out, "}");
}

static void write_histogram(struct buffer *out, const struct histogram *histogram)
{
	put(out, "[");
	vec_foreach (bin, &histogram->bins) {
		separate(out);
		put(out, "{");
		write_bucket(out, bucket_lo_ns(bin->bucket), bucket_lo_ns(bin->bucket + 1),
		             bin->count);
	}
	put(out, "]");
}

static void write_heatmap(struct buffer *out, const struct heatmap *map)
{
	put(out, "{\"step_ns\":");
	write_count(out, map->step_ns);
	put(out, ",\"cells\":[");
	vec_foreach (cell, &map->cells) {
		separate(out);
		put(out, "{\"column\":");
		write_count(out, cell->column);
		put(out, ",");
		write_bucket(out, octave_lo_ns(cell->octave), octave_lo_ns(cell->octave + 1U),
		             cell->count);
	}
	put(out, "]}");
}

static void write_list(struct buffer *out, const struct field *field, const struct list *list)
{
	put(out, "[");
	for (size_t i = 0; i < list->count; i++) {
		const void *item = list_item(field->items, list, i);

		if (field->select && !field->select(item))
			continue;
		separate(out);
		put(out, "{");
		write_fields(out, field->items, item);
		put(out, "}");
	}
	put(out, "]");
}

static void write_derived(struct buffer *out, const struct field *field, const void *record)
{
	if (field->derive) {
		write_count(out, field->derive(record));
		return;
	}
	char *text = field->derive_text(record);

	write_text(out, text);
	free(text);
}

static void write_field(struct buffer *out, const struct field *field, const void *record)
{
	const void *value = field_in(field, record);

	write_key(out, field->name, "");
	switch (field->type) {
	case FIELD_COUNT:
		write_count(out, *(const uint64_t *)value);
		break;
	case FIELD_DERIVED:
		write_derived(out, field, record);
		break;
	case FIELD_ADDRESS:
		buffer_printf(out, "\"0x%" PRIx64 "\"", *(const uint64_t *)value);
		break;
	case FIELD_ID:
		buffer_printf(out, "%d", *(const int *)value);
		break;
	case FIELD_FLAG:
		put(out, *(const bool *)value ? "true" : "false");
		break;
	case FIELD_REAL:
		json_append(out, json_real(isfinite(*(const double *)value)
		                                   ? fmin(fmax(*(const double *)value, 0), 1e18)
		                                   : 0));
		break;
	case FIELD_CHOICE:
		buffer_printf(out, "\"%s\"", field->choices[*(const unsigned *)value]);
		break;
	case FIELD_STRING:
		json_append(out, json_text(*(char *const *)value));
		break;
	case FIELD_VALUE:
		write_value(out, *(char *const *)value);
		break;
	case FIELD_STRINGS:
		write_strings(out, value);
		break;
	case FIELD_IDS:
		write_ids(out, value);
		break;
	case FIELD_STACK:
		write_stack(out, field, value);
		break;
	case FIELD_HISTOGRAM:
		write_histogram(out, value);
		break;
	case FIELD_HEATMAP:
		write_heatmap(out, value);
		break;
	case FIELD_LIST:
		write_list(out, field, value);
		break;
	case FIELD_OBJECT:
		put(out, "{");
		write_fields(out, field->items, value);
		put(out, "}");
		break;
	}
}

static bool is_saved(const struct field *field, const void *record)
{
	if (field->presence != SAVED_IF_SET)
		return field->presence != SAVED_NEVER;
	return (field->type != FIELD_DERIVED && field_is_set(field, record)) ||
	       (field->when && field->when(record));
}

static void write_fields(struct buffer *out, const struct schema *schema, const void *record)
{
	schema_foreach (field, schema)
		if (is_saved(field, record))
			write_field(out, field, record);
}

void report_to_json(const struct report *report, struct buffer *out)
{
	buffer_printf(out, "{\"version\":%d,\"kind\":\"%s\"", REPORT_VERSION, report->kind->name);
	write_fields(out, &report_run_schema, &report->run);
	write_fields(out, &report_schema, report);
	report_kinds_foreach (kind) {
		const void *figures = report_read_part(report, kind);

		/* Of the other kinds, only what the report happens to carry is saved. */
		schema_foreach (field, kind->schema)
			if (is_saved(field, figures) &&
			    (kind == report->kind || field_is_set(field, figures)))
				write_field(out, field, figures);
	}
	put(out, "}\n");
}
