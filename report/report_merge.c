#include "report/report_merge.h"

#include <string.h>

#include "base/dict.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kind.h"
#include "report/schema.h"

static void subtract_record(const struct schema *schema, void *record, const void *earlier);

static void merge_list(const struct field *field, void *into, const struct list *from)
{
	const struct schema *schema = field->items;
	void **matches =
	        field->rule == RULE_SUM ? schema_match(schema, from, into, KEY_SAME) : NULL;

	/* The matches are merged first, because growing the list moves them. */
	for (size_t i = 0; matches && i < from->count; i++)
		if (matches[i])
			(schema->merge ?: schema_merge_fields)(schema, matches[i],
			                                       list_item(schema, from, i));
	for (size_t i = 0; i < from->count; i++)
		if (!matches || !matches[i])
			schema_copy(schema, list_add(schema, into), list_item(schema, from, i));
	free(matches);
}

static struct dict set_of(const report_strings *strings)
{
	struct dict set = {0};

	vec_foreach (text, strings)
		dict_put(&set, dict_text(*text, 0), *text);
	return set;
}

static void merge_strings(report_strings *into, const report_strings *from)
{
	struct dict known = set_of(into);

	vec_foreach (text, from) {
		struct dict_entry *entry = dict_add(&known, dict_text(*text, 0));

		if (!entry->value)
			vec_push(into, mem_strdup(*text));
		entry->value = *text;
	}
	dict_free(&known);
}

static void keep_common(report_strings *into, const report_strings *from)
{
	struct dict others = set_of(from);
	size_t kept = 0;

	vec_foreach (pattern, into) {
		if (dict_get(&others, dict_text(*pattern, 0)))
			into->items[kept++] = *pattern;
		else
			free(*pattern);
	}
	into->count = kept;
	dict_free(&others);
}

static void merge_field(const struct field *field, void *into, const void *from)
{
	const void *other = field_in(field, from);
	void *value = field_in(field, into);

	if (field->type == FIELD_LIST) {
		merge_list(field, value, other);
	} else if (field->type == FIELD_OBJECT) {
		schema_merge_fields(field->items, value, other);
	} else if (field->rule == RULE_COMMON) {
		keep_common(value, other);
	} else if (field->type == FIELD_STRINGS) {
		merge_strings(value, other);
	} else if (field->type == FIELD_HISTOGRAM) {
		histogram_merge(value, other);
	} else if (field->type == FIELD_HEATMAP) {
		heatmap_merge(value, other);
	} else if (field->type == FIELD_REAL) {
		*(double *)value = MAX_OF(*(double *)value, *(const double *)other);
	} else if (field->rule == RULE_SUM) {
		*(uint64_t *)value = count_add(*(uint64_t *)value, *(const uint64_t *)other);
	} else if (field->rule == RULE_MAX) {
		*(uint64_t *)value = MAX_OF(*(uint64_t *)value, *(const uint64_t *)other);
	} else if (!field_is_set(field, into)) {
		if (field->type == FIELD_STACK)
			report_stack_free(value);
		field_copy(field, into, from);
	}
}

static uint64_t *fall_of(const struct field *field, void *record)
{
	return (uint64_t *)((char *)record + field->fall_offset);
}

void schema_net(uint64_t *rise, uint64_t *fall)
{
	uint64_t both = MIN_OF(*rise, *fall);

	*rise -= both;
	*fall -= both;
}

void schema_merge_fields(const struct schema *schema, void *into, const void *from)
{
	schema_foreach (field, schema)
		if (!field->alias && field->type != FIELD_DERIVED)
			merge_field(field, into, from);
	schema_foreach (field, schema)
		if (field->fall_offset)
			schema_net(field_in(field, into), fall_of(field, into));
}

static void forget_if_different(char **text, const char *other)
{
	if (*text && (!other || strcmp(*text, other) != 0)) {
		free(*text);
		*text = NULL;
	}
}

/* The run of a merged report has the facts that all its runs share, the earliest start and the sum
 * of their durations. */
static void merge_runs(struct report *into, const struct report *from)
{
	const struct schema *schema = &report_run_schema;
	struct report_run *run = &into->run;

	if (!into->merged_runs.count)
		schema_copy(schema, list_add(schema, &into->merged_runs), run);
	if (!from->merged_runs.count)
		schema_copy(schema, list_add(schema, &into->merged_runs), &from->run);
	forget_if_different(&run->command, from->run.command);
	forget_if_different(&run->host, from->run.host);
	vec_foreach (pid, &from->run.pids)
		vec_push(&run->pids, *pid);
	if (from->run.start_unix_ns)
		run->start_unix_ns =
		        MIN_OF(run->start_unix_ns ?: UINT64_MAX, from->run.start_unix_ns);
	run->duration_ns = count_add(run->duration_ns, from->run.duration_ns);
	run->exited = false;
	run->exit_status = 0;
}

bool report_merge(struct report *into, const struct report *from, struct error *err)
{
	if (into->kind != from->kind)
		return error_set(
		        err,
		        "a %s report does not merge with a %s report; give reports of one kind",
		        from->kind->name, into->kind->name);
	if (into->kind->can_merge && !into->kind->can_merge(into, from, err))
		return false;
	if (!report_narrowed_alike(into, from, err))
		return false;
	merge_runs(into, from);
	schema_merge_fields(&report_schema, into, from);
	vec_foreach (part, &from->parts)
		schema_merge_fields(part->kind->schema, report_part(into, part->kind),
		                    part->figures);
	into->is_interval = false;
	into->interval_start_ns = 0;
	return true;
}

static bool is_idle(const struct schema *schema, const void *record)
{
	schema_foreach (field, schema)
		if (field->type == FIELD_COUNT && field->rule != RULE_MAX &&
		    field_is_set(field, record))
			return false;
	return true;
}

static void subtract_list(const struct field *field, struct list *list, const void *earlier)
{
	const struct schema *schema = field->items;
	void **matches = schema_match(schema, list, earlier, KEY_SAME);
	size_t kept = 0;

	for (size_t i = 0; i < list->count; i++) {
		void *item = list_item(schema, list, i);
		bool is_past = matches[i] && field->rule == RULE_EVENTS;

		if (matches[i] && !is_past)
			subtract_record(schema, item, matches[i]);
		if (is_past || (matches[i] && schema->drops_idle && is_idle(schema, item))) {
			schema_free(schema, item);
			continue;
		}
		memmove(list_item(schema, list, kept++), item, schema->size);
	}
	list->count = kept;
	free(matches);
}

static void subtract_field(const struct field *field, void *value, const void *earlier)
{
	if (field->type == FIELD_LIST)
		subtract_list(field, value, earlier);
	else if (field->type == FIELD_OBJECT)
		subtract_record(field->items, value, earlier);
	else if (field->type == FIELD_HISTOGRAM)
		histogram_subtract(value, earlier);
	else if (field->type == FIELD_HEATMAP)
		heatmap_free(value);
	else
		*(uint64_t *)value = count_subtract(*(uint64_t *)value, *(const uint64_t *)earlier);
}

void schema_narrow(uint64_t *extreme_ns, uint64_t earlier_ns, const struct histogram *histogram,
                   bool maximum)
{
	uint64_t estimate_ns = histogram_percentile(histogram, maximum ? 100 : 0);

	if (!histogram->count)
		*extreme_ns = 0;
	else if (*extreme_ns == earlier_ns)
		*extreme_ns = maximum ? MIN_OF(estimate_ns, *extreme_ns)
		                      : MAX_OF(estimate_ns, *extreme_ns);
}

static void subtract_record(const struct schema *schema, void *record, const void *earlier)
{
	schema_foreach (field, schema)
		if (field->fall_offset)
			*fall_of(field, record) =
			        count_subtract(*(uint64_t *)field_in(field, earlier),
			                       *(uint64_t *)field_in(field, record));
	schema_foreach (field, schema)
		if (field->rule == RULE_SUM || field->rule == RULE_EVENTS)
			subtract_field(field, field_in(field, record), field_in(field, earlier));
	if (schema->after_subtract)
		schema->after_subtract(record, earlier);
}

void report_subtract(struct report *report, const struct report *earlier)
{
	subtract_record(&report_schema, report, earlier);
	vec_foreach (part, &report->parts)
		subtract_record(part->kind->schema, part->figures,
		                report_read_part(earlier, part->kind));
	report->is_interval = true;
	report->interval_start_ns = earlier->run.duration_ns;
	report->run.duration_ns = count_subtract(report->run.duration_ns, earlier->run.duration_ns);
}
