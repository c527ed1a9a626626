/* report_from_json(). Every value is checked, and an error says where in the report it is. */
#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/mem.h"
#include "stats/report_json.h"
#include "stats/schema.h"

#define REMEDY "; make one with 'sonde time --json -o FILE ...'"

/* Where a value is: a member of its parent if it has a name, else an element. */
struct place {
	const struct place *parent;
	const char *name;
	size_t index;
	struct error *err;
};

static bool read_fields(const struct schema *schema, void *record, json_t *json,
                        const struct place *at);

static struct place member(const struct place *parent, const char *name)
{
	return (struct place){parent, name, 0, parent->err};
}

static struct place element(const struct place *parent, size_t index)
{
	return (struct place){parent, NULL, index, parent->err};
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

/* Tools that reformat JSON may write a large integer as 1.7e+18. */
static bool get_integer(json_t *json, int64_t *number)
{
	double real = json_real_value(json);

	if (json_is_integer(json))
		*number = json_integer_value(json);
	else if (json_is_real(json) && real == trunc(real) && fabs(real) < 0x1p63)
		*number = (int64_t)real;
	else
		return false;
	return true;
}

static bool read_count(uint64_t *count, json_t *json, const struct place *at)
{
	int64_t number;

	if (!json)
		return damaged(at, "is missing");
	if (!get_integer(json, &number) || number < 0)
		return damaged(at, "is not a whole number of 0 or more");
	*count = (uint64_t)number;
	return true;
}

static bool read_member_count(uint64_t *count, json_t *json, const char *name,
                              const struct place *at)
{
	struct place inner = member(at, name);

	return read_count(count, json_object_get(json, name), &inner);
}

static bool read_id(int *id, json_t *json, const struct place *at)
{
	int64_t number;

	if (!get_integer(json, &number) || number < INT_MIN || number > INT_MAX)
		return damaged(at, "is not a 32-bit whole number");
	*id = (int)number;
	return true;
}

static bool read_address(uint64_t *address, json_t *json, const struct place *at)
{
	const char *text = json_string_value(json);
	char *end = NULL;

	errno = 0;
	if (text && !strncmp(text, "0x", 2))
		*address = strtoull(text, &end, 16);
	return (end && !*end && !errno) || damaged(at, "is not an address like \"0x1f00\"");
}

static bool read_engine(enum report_engine *engine, json_t *json, const struct place *at)
{
	for (*engine = REPORT_ENGINE_NONE; json_is_string(json); ++*engine) {
		if (!strcmp(json_string_value(json), report_engine_name(*engine)))
			return true;
		if (*engine == REPORT_ENGINE_MIXED)
			break;
	}
	return damaged(at, "is not \"jump\", \"trap\", \"mixed\" or \"none\"");
}

static bool read_string(char **text, json_t *json, const struct place *at)
{
	if (!json_is_string(json))
		return damaged(at, "is not a string");
	*text = mem_strdup(json_string_value(json));
	return true;
}

static bool read_value(char **text, json_t *json, const struct place *at)
{
	int64_t number;

	if (!get_integer(json, &number))
		return read_string(text, json, at);
	*text = mem_printf("%" PRId64, number);
	return true;
}

/* Reads an object with lo_ns, hi_ns and count. */
static bool read_bucket(uint64_t *lo_ns, uint64_t *hi_ns, uint64_t *count, json_t *json,
                        const struct place *at)
{
	return read_member_count(lo_ns, json, "lo_ns", at) &&
	       read_member_count(hi_ns, json, "hi_ns", at) &&
	       read_member_count(count, json, "count", at);
}

static bool read_bin(struct histogram *histogram, json_t *json, const struct place *at)
{
	uint64_t lo_ns, hi_ns, count;

	if (!read_bucket(&lo_ns, &hi_ns, &count, json, at))
		return false;

	unsigned bucket = bucket_of(lo_ns);

	if (lo_ns != bucket_lo_ns(bucket) || hi_ns != bucket_lo_ns(bucket + 1))
		return damaged(at, "does not have the bounds of one of sonde's buckets");
	histogram_add_bucket(histogram, bucket, count);
	return true;
}

static bool read_cell(struct heatmap *map, json_t *json, const struct place *at)
{
	uint64_t column, lo_ns, hi_ns, count;

	if (!read_member_count(&column, json, "column", at) ||
	    !read_bucket(&lo_ns, &hi_ns, &count, json, at))
		return false;

	unsigned octave = octave_of_bucket(bucket_of(lo_ns));

	if (column >= HEATMAP_COLUMNS || lo_ns != octave_lo_ns(octave) ||
	    hi_ns != octave_lo_ns(octave + 1))
		return damaged(at, "is not a cell of one of sonde's heat maps");
	heatmap_add_octave(map, column * map->step_ns, octave, count);
	return true;
}

static bool read_element(const struct field *field, void *value, json_t *json,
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
	case FIELD_STACK:
		if (!read_string(&text, json, at))
			return false;
		vec_push((report_stack *)value, (struct report_frame){.name = text});
		return true;
	case FIELD_HISTOGRAM:
		return read_bin(value, json, at);
	case FIELD_HEATMAP:
		return read_cell(value, json, at);
	default:
		return read_fields(field->items, list_add(field->items, value), json, at);
	}
}

static bool read_array(const struct field *field, void *value, json_t *json, const struct place *at)
{
	if (!json_is_array(json))
		return damaged(at, "is not a list");
	for (size_t i = 0; i < json_array_size(json); i++) {
		struct place inner = element(at, i);

		if (!read_element(field, value, json_array_get(json, i), &inner))
			return false;
	}
	return true;
}

static bool read_heatmap(const struct field *field, struct heatmap *map, json_t *json,
                         const struct place *at)
{
	struct place cells = member(at, "cells");

	if (!read_member_count(&map->step_ns, json, "step_ns", at))
		return false;
	if (!map->step_ns || map->step_ns > INT64_MAX / HEATMAP_COLUMNS / 4)
		return damaged(at, "has an impossible step_ns");
	return read_array(field, map, json_object_get(json, "cells"), &cells);
}

/* Reads the list that runs beside a stack, in the object at `at`. */
static bool read_locations(const struct field *field, report_stack *stack, json_t *object,
                           const struct place *at)
{
	char name[64];

	snprintf(name, sizeof(name), "%s_locations", field->name);

	struct place list = member(at, name);
	json_t *json = json_object_get(object, name);

	if (!json || json_is_null(json))
		return true;
	if (!json_is_array(json) || json_array_size(json) != stack->count)
		return damaged(&list, "is not a list as long as its stack");
	for (size_t i = 0; i < stack->count; i++) {
		struct place inner = element(&list, i);
		json_t *location = json_array_get(json, i);

		if (!json_is_null(location) &&
		    !read_string(&stack->items[i].location, location, &inner))
			return false;
	}
	return true;
}

static bool read_field(const struct field *field, void *value, json_t *json, const struct place *at)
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
		*(bool *)value = json_is_true(json);
		return json_is_boolean(json) || damaged(at, "is not true or false");
	case FIELD_REAL:
		*(double *)value = json_number_value(json);
		return (json_is_number(json) && json_number_value(json) >= 0) ||
		       damaged(at, "is not a number of 0 or more");
	case FIELD_ENGINE:
		return read_engine(value, json, at);
	case FIELD_STRING:
		/* An unknown string that must be saved is saved as "". */
		if (field->presence == SAVED_ALWAYS && json_is_string(json) &&
		    !json_string_length(json))
			return true;
		return read_string(value, json, at);
	case FIELD_VALUE:
		return read_value(value, json, at);
	case FIELD_HEATMAP:
		return read_heatmap(field, value, json, at);
	default:
		return read_array(field, value, json, at);
	}
}

static bool read_derived(const struct field *field, void *record, json_t *json,
                         const struct place *at)
{
	uint64_t saved = 0;

	if (!read_count(&saved, json, at))
		return false;
	field->restore(record, saved);
	return true;
}

static bool read_fields(const struct schema *schema, void *record, json_t *json,
                        const struct place *at)
{
	if (!json_is_object(json))
		return damaged(at, "is not an object");
	schema_foreach (field, schema) {
		struct place inner = member(at, field->name);
		json_t *saved = json_object_get(json, field->name);
		void *value = field_in(field, record);

		if (!saved || json_is_null(saved)) {
			if (field->presence == SAVED_REQUIRED)
				return damaged(&inner, "is missing");
			continue;
		}
		if (!read_field(field, value, saved, &inner))
			return false;
		if (field->restore && !read_derived(field, record, saved, &inner))
			return false;
		if (field->type == FIELD_STACK && !read_locations(field, value, json, at))
			return false;
	}
	return true;
}

/* A report must hold the main list of its kind, which also tells the kind if it is not named. */
static bool read_kind(struct report *report, json_t *json, struct error *err)
{
	static const char *const lists[] = {"functions", "locks", "samples"};
	const char *name = json_string_value(json_object_get(json, "kind"));
	json_t *first = json_array_get(json_object_get(json, "functions"), 0);

	if (name ? !strcmp(name, "list")
	         : json_is_object(first) && !json_object_get(first, "calls") &&
	                    json_object_get(first, "address"))
		return error_set(err,
		                 "it is the output of 'sonde list', and has no figures" REMEDY);
	for (enum report_kind kind = REPORT_TIME; kind <= REPORT_PROFILE; kind++) {
		if ((!name || !strcmp(name, report_kind_name(kind))) &&
		    json_is_array(json_object_get(json, lists[kind]))) {
			report->kind = kind;
			return true;
		}
	}
	return error_set(err, "it is not a sonde report of functions, locks or samples" REMEDY);
}

static bool read_version(json_t *json, struct error *err)
{
	int64_t version;

	if (!get_integer(json_object_get(json, "version"), &version) || version < 1)
		return error_set(err, "it is JSON, but not a sonde report: it has no \"version\" "
		                      "number" REMEDY);
	if (version > REPORT_VERSION)
		return error_set(err,
		                 "it has format version %" PRId64 ", and this sonde reads up to "
		                 "version %d; use a newer sonde",
		                 version, REPORT_VERSION);
	return true;
}

/* "lost" and "pid" are saved for scripts, and count here only if their sources were stripped. */
static bool read_summaries(struct report *report, json_t *json, const struct place *top)
{
	struct place pid_place = member(top, "pid");
	json_t *saved_pid = json_object_get(json, "pid");
	uint64_t lost;
	int pid = 0;

	if (!read_member_count(&lost, json, "lost", top) ||
	    (saved_pid && !json_is_null(saved_pid) && !read_id(&pid, saved_pid, &pid_place)))
		return false;
	report_add_loss(report, "no reason given", count_subtract(lost, report_lost(report)));
	if (pid && !report->run.pids.count)
		vec_push(&report->run.pids, pid);
	return true;
}

static bool explain_syntax(const char *text, size_t size, const json_error_t *problem,
                           struct error *err)
{
	size_t blank = 0;

	while (blank < size && text[blank] && strchr(" \t\r\n", text[blank]))
		blank++;
	if (blank == size)
		return error_set(err, "it is empty" REMEDY);
	if (text[blank] != '{')
		return error_set(err, "it is not a sonde report, which is a JSON object" REMEDY);
	if (json_error_code(problem) == json_error_end_of_input_expected)
		return error_set(err,
		                 "there is more after the report's end, on line %d; keep one "
		                 "report in a file, as -o FILE does",
		                 problem->line);
	/* A cut inside a word, an escape or a character is not reported as an early end. */
	if (json_error_code(problem) == json_error_premature_end_of_input ||
	    ((size_t)problem->position + 4 >= size && text[size - 1] != '}' &&
	     text[size - 1] != '\n'))
		return error_set(err, "it is cut short after %zu bytes; copy or save it again",
		                 size);
	return error_set(err, "it is not valid JSON: line %d, column %d: %s; use an unedited copy",
	                 problem->line, problem->column, problem->text);
}

static bool read_utf8(const char *text, size_t size, struct report *report, struct error *err)
{
	const struct place top = {.err = err};
	json_error_t problem;
	json_t *json = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);

	if (!json)
		return explain_syntax(text, size, &problem, err);

	bool ok = read_version(json, err) && read_kind(report, json, err) &&
	          read_fields(&report_run_schema, &report->run, json, &top) &&
	          read_fields(&report_schema, report, json, &top) &&
	          read_summaries(report, json, &top);

	json_decref(json);
	if (!ok)
		report_free(report);
	return ok;
}

/* PowerShell's redirection saves UTF-16. What converts is read, so a cut is told as one. */
static bool read_utf16(const char *text, size_t size, struct report *report, struct error *err)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");

	if ((intptr_t)converter == -1)
		return error_set(
		        err, "it is in UTF-16, which this system cannot convert; save it as UTF-8");
	size_t room = 2 * size;
	char *from = (char *)text, *converted = mem_zalloc(room), *to = converted;

	iconv(converter, &from, &size, &to, &room);
	iconv_close(converter);
	bool ok = read_utf8(converted, (size_t)(to - converted), report, err);

	free(converted);
	return ok;
}

static bool starts_with(const char *text, size_t size, const char *mark)
{
	return size >= strlen(mark) && !strncmp(text, mark, strlen(mark));
}

bool report_from_json(const char *text, size_t size, struct report *report, struct error *err)
{
	static const char utf8_mark[] = "\xef\xbb\xbf";
	size_t skipped = starts_with(text, size, utf8_mark) ? strlen(utf8_mark) : 0;

	*report = (struct report){0};
	if (starts_with(text, size, "\xff\xfe") || starts_with(text, size, "\xfe\xff"))
		return read_utf16(text, size, report, err);
	if (starts_with(text, size, "\x1f\x8b"))
		return error_set(err, "it is compressed, or a pprof file, and not a sonde report; "
		                      "unpack a saved one with gunzip");
	return read_utf8(text + skipped, size - skipped, report, err);
}
