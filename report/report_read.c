/* Reads a saved report. Every value is checked, and an error says where in the report it is. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/dict.h"
#include "base/error.h"
#include "base/json_view.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/text.h"
#include "report/kind.h"
#include "report/report_json.h"
#include "report/schema.h"

#define REMEDY "; make one with 'sonde time --json -o FILE ...'"

/* The strings of the frames that have been read, so that equal ones are kept once. */
struct frame_texts {
	struct dict shared;
	VEC(char) scratch;
};

/* Where a value is: a member of its parent if it has a name, else an element. */
struct place {
	const struct place *parent;
	const char *name;
	size_t index;
	struct error *err;
	struct frame_texts *texts;
};

static bool read_record(const struct schema *schema, void *record, struct json_view json,
                        const struct place *at);

static struct place member(const struct place *parent, const char *name)
{
	return (struct place){parent, name, 0, parent->err, parent->texts};
}

static struct place element(const struct place *parent, size_t index)
{
	return (struct place){parent, NULL, index, parent->err, parent->texts};
}

static void describe(const struct place *at)
{
	if (!at->parent)
		return;
	describe(at->parent);
	if (at->name)
		error_append(at->err, "%s%s", at->parent->parent ? "." : "", at->name);
	else
		error_append(at->err, "[%zu]", at->index);
}

static bool damaged(const struct place *at, const char *problem)
{
	error_set(at->err, "the report is damaged: ");
	describe(at);
	error_append(at->err, " %s; use an unedited copy", problem);
	return false;
}

static bool read_count(uint64_t *count, struct json_view json, const struct place *at)
{
	int64_t number;

	if (!json.start)
		return damaged(at, "is missing");
	if (!json_view_integer(json, &number) || number < 0)
		return damaged(at, "is not a whole number of 0 or more");
	*count = (uint64_t)number;
	return true;
}

static bool read_member_count(uint64_t *count, struct json_members *object, const char *name,
                              const struct place *at)
{
	struct place inner = member(at, name);

	return read_count(count, json_members_get(object, name), &inner);
}

/* Frees the members of the object at `at`. Fails if `ok` is false, or a member came twice. */
static bool finish_object(struct json_members *object, bool ok, const struct place *at)
{
	struct place inner = member(at, object->repeated);

	json_members_free(object);
	return ok && (!inner.name || damaged(&inner, "is there twice"));
}

static bool read_id(int *id, struct json_view json, const struct place *at)
{
	int64_t number;

	if (!json_view_integer(json, &number) || number < INT_MIN || number > INT_MAX)
		return damaged(at, "is not a 32-bit whole number");
	*id = (int)number;
	return true;
}

static bool read_address(uint64_t *address, struct json_view json, const struct place *at)
{
	char *text = json_view_string(json), *end = NULL;

	errno = 0;
	if (text && starts_with(text, "0x"))
		*address = strtoull(text, &end, 16);
	bool ok = end && !*end && !errno;

	free(text);
	return ok || damaged(at, "is not an address like \"0x1f00\"");
}

static bool is_text(struct json_view json, const char *wanted)
{
	char *text = json_view_string(json);
	bool same = text && !strcmp(text, wanted);

	free(text);
	return same;
}

static bool is_given(struct json_view json)
{
	return json_view_type(json) > VIEW_NULL;
}

static bool read_choice(const char *const *choices, unsigned *choice, struct json_view json,
                        const struct place *at)
{
	struct buffer problem = {0};

	for (*choice = 0; choices[*choice]; ++*choice)
		if (is_text(json, choices[*choice]))
			return true;
	/* The message names the default, which is the first choice, last. */
	for (size_t i = 1; choices[i]; i++)
		buffer_printf(&problem, "%s\"%s\"", i == 1 ? "is not " : ", ", choices[i]);
	buffer_printf(&problem, " or \"%s\"", choices[0]);
	damaged(at, buffer_text(&problem));
	buffer_free(&problem);
	return false;
}

static bool read_string(char **text, struct json_view json, const struct place *at)
{
	*text = json_view_string(json);
	return *text || damaged(at, "is not a string");
}

static bool read_value(char **text, struct json_view json, const struct place *at)
{
	int64_t number;

	if (!json_view_integer(json, &number))
		return read_string(text, json, at);
	*text = mem_printf("%" PRId64, number);
	return true;
}

/* Reads an object with lo_ns, hi_ns and count, and with a column unless that is NULL. */
static bool read_bucket(uint64_t *column, uint64_t *lo_ns, uint64_t *hi_ns, uint64_t *count,
                        struct json_view json, const struct place *at)
{
	struct json_members object = json_members_of(json);
	bool ok = (!column || read_member_count(column, &object, "column", at)) &&
	          read_member_count(lo_ns, &object, "lo_ns", at) &&
	          read_member_count(hi_ns, &object, "hi_ns", at) &&
	          read_member_count(count, &object, "count", at);

	return finish_object(&object, ok, at);
}

static bool read_bin(struct histogram *histogram, struct json_view json, const struct place *at)
{
	uint64_t lo_ns, hi_ns, count;

	if (!read_bucket(NULL, &lo_ns, &hi_ns, &count, json, at))
		return false;

	unsigned bucket = bucket_of(lo_ns);

	if (lo_ns != bucket_lo_ns(bucket) || hi_ns != bucket_lo_ns(bucket + 1))
		return damaged(at, "does not have the bounds of one of sonde's buckets");
	histogram_add_bucket(histogram, bucket, count);
	return true;
}

static bool read_cell(struct heatmap *map, struct json_view json, const struct place *at)
{
	uint64_t column, lo_ns, hi_ns, count;

	if (!read_bucket(&column, &lo_ns, &hi_ns, &count, json, at))
		return false;

	unsigned octave = octave_of_bucket(bucket_of(lo_ns));

	if (column >= HEATMAP_COLUMNS || lo_ns != octave_lo_ns(octave) ||
	    hi_ns != octave_lo_ns(octave + 1))
		return damaged(at, "is not a cell of one of sonde's heat maps");
	heatmap_add_octave(map, column * map->step_ns, octave, count);
	return true;
}

static bool read_element(const struct field *field, void *value, struct json_view json,
                         const struct place *at)
{
	char *text = NULL;
	int id = 0;

	switch (field->type) {
	case FIELD_IDS:
		if (!read_id(&id, json, at))
			return false;
		vec_push((report_ids *)value, id);
		return true;
	case FIELD_STRINGS:
		if (!read_string(&text, json, at))
			return false;
		vec_push((report_strings *)value, text);
		return true;
	case FIELD_HISTOGRAM:
		return read_bin(value, json, at);
	case FIELD_HEATMAP:
		return read_cell(value, json, at);
	default:
		return read_record(field->items, list_add(field->items, value), json, at);
	}
}

static bool read_array(const struct field *field, void *value, struct json_view json,
                       const struct place *at)
{
	bool ok = json_view_type(json) == VIEW_ARRAY || damaged(at, "is not a list");
	struct json_view item = {0};
	struct map places = {0};

	for (size_t i = 0; ok && json_view_next(json, &item); i++) {
		struct place inner = element(at, i);

		ok = read_element(field, value, item, &inner);
		if (ok && field->items && field->items->folds_repeats)
			list_fold_last(field->items, value, &places);
	}
	if (field->type == FIELD_LIST)
		list_trim(field->items, value);
	map_free(&places);
	return ok;
}

static bool read_heatmap(const struct field *field, struct heatmap *map, struct json_view json,
                         const struct place *at)
{
	struct json_members object = json_members_of(json);
	struct place cells = member(at, "cells");
	bool ok = read_member_count(&map->step_ns, &object, "step_ns", at) &&
	          ((map->step_ns && map->step_ns <= INT64_MAX / HEATMAP_COLUMNS / 4) ||
	           damaged(at, "has an impossible step_ns")) &&
	          read_array(field, map, json_members_get(&object, "cells"), &cells);

	return finish_object(&object, ok, at);
}

/* Reads a string as a shared one. If `line` is not NULL, the string is a location. */
static bool read_frame_text(const char **text, uint32_t *line, struct json_view json,
                            const struct place *at)
{
	struct frame_texts *texts = at->texts;

	if (json_view_type(json) != VIEW_STRING)
		return damaged(at, json.start ? "is not a string" : "is missing");
	vec_reserve(&texts->scratch, json_view_string_room(json));
	json_view_copy_string(json, texts->scratch.items);
	if (line)
		*line = report_location_split(texts->scratch.items);
	*text = frame_text_from_pool(&texts->shared, texts->scratch.items);
	return true;
}

static bool read_names(report_frames *frames, struct json_view list, const struct place *at)
{
	if (json_view_type(list) != VIEW_ARRAY)
		return damaged(at, "is not a list");
	for (struct json_view item = {0}; json_view_next(list, &item);) {
		struct place inner = element(at, frames->count);
		struct report_frame frame = {0};

		if (!read_frame_text(&frame.name, NULL, item, &inner))
			return false;
		vec_push(frames, frame);
	}
	return true;
}

static bool read_locations(report_frames *frames, struct json_view list, const struct place *at)
{
	size_t count = 0;

	if (json_view_type(list) != VIEW_ARRAY)
		return damaged(at, "is not a list");
	for (struct json_view item = {0}; json_view_next(list, &item); count++) {
		struct place inner = element(at, count);

		if (count < frames->count && is_given(item) &&
		    !read_frame_text(&frames->items[count].file, &frames->items[count].line, item,
		                     &inner))
			return false;
	}
	return count == frames->count || damaged(at, "is not a list as long as its stack");
}

static bool read_field(const struct field *field, void *value, struct json_view json,
                       const struct place *at);

static bool read_frame_members(struct report_frame *frame, struct json_members *object,
                               const struct place *at)
{
	struct place name_at = member(at, "name"), file_at = member(at, "file"),
	             line_at = member(at, "line"), inlined_at = member(at, "inlined");
	struct json_view file = json_members_get(object, "file"),
	                 line = json_members_get(object, "line"),
	                 inlined = json_members_get(object, "inlined"),
	                 runtime = json_members_get(object, "runtime");
	uint64_t number = 0;

	if (!read_frame_text(&frame->name, NULL, json_members_get(object, "name"), &name_at) ||
	    (is_given(file) && !read_frame_text(&frame->file, NULL, file, &file_at)) ||
	    (is_given(line) && !read_count(&number, line, &line_at)) ||
	    (is_given(inlined) && !read_field(&(struct field){.type = FIELD_FLAG}, &frame->inlined,
	                                      inlined, &inlined_at)))
		return false;
	frame->line = (uint32_t)number;
	/* A runtime that only a later release knows is left out. */
	for (uint8_t i = 1; is_given(runtime) && frame_runtime_names[i]; i++)
		if (is_text(runtime, frame_runtime_names[i]))
			frame->runtime = i;
	return number <= UINT32_MAX || damaged(&line_at, "is too large");
}

static bool read_frames(report_stack *stack, struct json_view list, const struct place *at)
{
	if (json_view_type(list) != VIEW_ARRAY)
		return damaged(at, "is not a list");
	for (struct json_view item = {0}; json_view_next(list, &item);) {
		struct place inner = element(at, stack->count);

		if (json_view_type(item) != VIEW_OBJECT)
			return damaged(&inner, "is not an object");
		struct json_members object = json_members_of(item);

		vec_push(stack, (struct report_frame){0});
		if (!finish_object(&object, read_frame_members(vec_last(stack), &object, &inner),
		                   &inner))
			return false;
	}
	return true;
}

/* Reads a stack, and the locations and the frames beside it, from the object at `at`. */
static bool read_stack(const struct field *field, report_stack *stack, struct json_members *object,
                       const struct place *at)
{
	struct frames_name frames_name = field_frames_name(field);
	char other[64];

	snprintf(other, sizeof(other), "%s_locations", field->name);
	struct place names_at = member(at, field->name), locations_at = member(at, other),
	             frames_at = member(at, frames_name.text);
	struct json_view locations = json_members_get(object, other),
	                 frames = json_members_get(object, frames_name.text);

	if (object->repeated == other || object->repeated == frames_name.text) {
		struct place twice = member(at, object->repeated);

		object->repeated = NULL;
		return damaged(&twice, "is there twice");
	}
	if (!read_names(&stack->machine, json_members_get(object, field->name), &names_at) ||
	    (is_given(locations) && !read_locations(&stack->machine, locations, &locations_at)) ||
	    (is_given(frames) && !read_frames(stack, frames, &frames_at)))
		return false;
	if (!stack->count)
		*stack = (report_stack){.items = stack->machine.items,
		                        .count = stack->machine.count,
		                        .capacity = stack->machine.capacity};
	report_stack_finish(stack);
	return true;
}

static bool read_field(const struct field *field, void *value, struct json_view json,
                       const struct place *at)
{
	switch (field->type) {
	case FIELD_DERIVED:
		return true;
	case FIELD_COUNT:
		return read_count(value, json, at);
	case FIELD_ADDRESS:
		return read_address(value, json, at);
	case FIELD_ID:
		return read_id(value, json, at);
	case FIELD_FLAG:
		*(bool *)value = json_view_type(json) == VIEW_TRUE;
		return *(bool *)value || json_view_type(json) == VIEW_FALSE ||
		       damaged(at, "is not true or false");
	case FIELD_REAL:
		return (json_view_number(json, value) && *(double *)value >= 0) ||
		       damaged(at, "is not a number of 0 or more");
	case FIELD_CHOICE:
		return read_choice(field->choices, value, json, at);
	case FIELD_STRING:
		/* An unknown string that must be saved is saved as "". */
		if (field->presence == SAVED_ALWAYS && is_text(json, ""))
			return true;
		return read_string(value, json, at);
	case FIELD_VALUE:
		return read_value(value, json, at);
	case FIELD_HEATMAP:
		return read_heatmap(field, value, json, at);
	case FIELD_OBJECT:
		return read_record(field->items, value, json, at);
	default:
		return read_array(field, value, json, at);
	}
}

static bool read_derived(const struct field *field, void *record, struct json_view json,
                         const struct place *at)
{
	uint64_t saved = 0;

	if (!read_count(&saved, json, at))
		return false;
	field->restore(record, saved);
	return true;
}

static bool read_fields(const struct schema *schema, void *record, struct json_members *object,
                        const struct place *at)
{
	schema_foreach (field, schema) {
		struct place inner = member(at, field->name);
		struct json_view saved = json_members_get(object, field->name);
		void *value = field_in(field, record);

		if (!is_given(saved)) {
			if (field->presence == SAVED_REQUIRED)
				return damaged(&inner, "is missing");
			continue;
		}
		if (field->type == FIELD_STACK ? !read_stack(field, value, object, at)
		                               : !read_field(field, value, saved, &inner))
			return false;
		if (field->restore && !read_derived(field, record, saved, &inner))
			return false;
	}
	return true;
}

static bool read_record(const struct schema *schema, void *record, struct json_view json,
                        const struct place *at)
{
	if (json_view_type(json) != VIEW_OBJECT)
		return damaged(at, "is not an object");
	struct json_members object = json_members_of(json);
	bool ok = read_fields(schema, record, &object, at) &&
	          (object.list.count || damaged(at, "is empty"));

	return finish_object(&object, ok, at);
}

/* A report must name its kind, and hold the main list of that kind. */
static bool read_kind(struct report *report, struct json_members *top, struct error *err)
{
	struct json_view name = json_members_get(top, "kind");

	if (is_text(name, "list"))
		return error_set(err,
		                 "it is the output of 'sonde list', and has no figures" REMEDY);
	report_kinds_foreach (kind)
		if (is_text(name, kind->name) &&
		    json_view_type(json_members_get(top, kind->main_list)) == VIEW_ARRAY)
			report->kind = kind;
	if (report->kind)
		return true;
	error_set(err, "it is not a sonde report");
	for (size_t i = 0; report_kinds[i]; i++)
		error_append(err, "%s%s",
		             !i                    ? " of "
		             : report_kinds[i + 1] ? ", "
		                                   : " or ",
		             report_kinds[i]->main_list);
	error_append(err, REMEDY);
	return false;
}

static bool read_version(struct json_members *top, struct error *err)
{
	int64_t version;

	if (!json_view_integer(json_members_get(top, "version"), &version) || version < 1)
		return error_set(err, "it is JSON, but not a sonde report: it has no \"version\" "
		                      "number" REMEDY);
	if (version > REPORT_VERSION)
		return error_set(err,
		                 "it has format version %" PRId64 ", and this sonde reads up to "
		                 "version %d; use a newer sonde",
		                 version, REPORT_VERSION);
	return true;
}

static bool explain_syntax(const char *text, size_t size, const struct json_fault *fault,
                           struct error *err)
{
	size_t blank = 0;

	while (blank < size && text[blank] && strchr(" \t\r\n", text[blank]))
		blank++;
	if (blank == size)
		return error_set(err, "it is empty" REMEDY);
	if (text[blank] != '{')
		return error_set(err, "it is not a sonde report, which is a JSON object" REMEDY);
	if (fault->kind == FAULT_MORE_TEXT)
		return error_set(err,
		                 "there is more after the report's end, on line %zu; keep one "
		                 "report in a file, as -o FILE does",
		                 fault->line);
	if (fault->kind == FAULT_CUT_SHORT)
		return error_set(err, "it is cut short after %zu bytes; copy or save it again",
		                 size);
	return error_set(err,
	                 "it is not valid JSON: line %zu, column %zu: %s; use an unedited copy",
	                 fault->line, fault->column, fault->what);
}

static bool read_utf8(const char *text, size_t size, struct report *report, struct error *err)
{
	struct frame_texts texts = {0};
	const struct place top = {.err = err, .texts = &texts};
	struct json_fault fault;
	struct json_view json;

	if (!json_view_check(text, size, &json, &fault))
		return explain_syntax(text, size, &fault, err);

	struct json_members object = json_members_of(json);
	bool ok = read_version(&object, err) && read_kind(report, &object, err) &&
	          read_fields(&report_run_schema, &report->run, &object, &top) &&
	          read_fields(&report_schema, report, &object, &top);

	report_kinds_foreach (kind)
		ok = ok && read_fields(kind->schema, report_part(report, kind), &object, &top);
	frame_text_free_pool(&texts.shared);
	vec_free(&texts.scratch);
	if (finish_object(&object, ok, &top))
		return true;
	report_free(report);
	return false;
}

/* PowerShell's redirection saves UTF-16. Whatever converts is parsed, so that a truncated file is
 * reported as truncated. */
bool report_from_json(const char *text, size_t size, struct report *report, struct error *err)
{
	char *converted;

	*report = (struct report){0};
	if (size >= 2 && memcmp(text, "\x1f\x8b", 2) == 0)
		return error_set(err, "it is compressed, or a pprof file, and not a sonde report; "
		                      "unpack a saved one with gunzip");
	if (!text_decode(&text, &size, &converted) && !converted)
		return error_set(
		        err, "it is in UTF-16, which this system cannot convert; save it as UTF-8");
	bool ok = read_utf8(text, size, report, err);

	free(converted);
	return ok;
}
