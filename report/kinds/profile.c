/* How the figures of `sonde profile` are saved, sorted, merged and subtracted. */
#include "report/kinds/profile.h"

#include "report/fields.h"

static int compare_samples(const void *left, const void *right)
{
	const struct report_sample *a = left, *b = right;

	return COMPARE(b->count, a->count) ?: report_compare_stacks(&a->stack, &b->stack)
	       ?: report_compare_text(a->syscall, b->syscall) ?: report_compare_text(a->on, b->on) ?: COMPARE(a->tid, b->tid) ?: report_compare_stacks(&a->waker_stack, &b->waker_stack);
}

static int compare_parts(const void *left, const void *right)
{
	const struct report_sample_part *a = left, *b = right;

	return COMPARE(b->count, a->count) ?: COMPARE(a->tid, b->tid);
}

#define RECORD struct report_sample_part
static const struct field part_fields[] = {
        FIELD(tid, ID, REQUIRED, .key = KEY_NAME),
        FIELD(count, COUNT, REQUIRED, SUM),
};
static const struct schema part_schema =
        SCHEMA(part_fields, .compare = compare_parts, .drops_idle = true);
#undef RECORD

#define RECORD struct report_sample
static const struct field sample_fields[] = {
        FIELD(stack, STACK, REQUIRED, .key = KEY_NAME),
        FIELD(count, COUNT, REQUIRED, SUM),
        FIELD(waiting, FLAG, .key = KEY_NAME),
        FIELD(syscall, STRING, .key = KEY_NAME),
        FIELD(on, STRING, .key = KEY_NAME),
        FIELD(tid, ID, .key = KEY_NAME),
        FIELD(threads, LIST, SUM, .items = &part_schema),
        FIELD(waker_stack, STACK, .key = KEY_NAME),
};
static const struct schema sample_schema = SCHEMA(sample_fields, .compare = compare_samples,
                                                  .folds_repeats = true, .drops_idle = true);
#undef RECORD

void report_samples_add(report_samples *samples, struct map *rows, struct report_sample sample)
{
	vec_push(samples, sample);
	list_fold_last(&sample_schema, (struct list *)samples, rows);
}

void report_sample_free(struct report_sample *sample)
{
	schema_free(&sample_schema, sample);
}

struct report_sample report_sample_copy(const struct report_sample *sample)
{
	struct report_sample copy;

	schema_copy(&sample_schema, &copy, sample);
	return copy;
}

void report_samples_free(report_samples *samples)
{
	vec_foreach (sample, samples)
		report_sample_free(sample);
	vec_free(samples);
}

#define RECORD struct report_profile
static const struct field profile_fields[] = {
        FIELD(hz, COUNT, ALWAYS),
        FIELD(wall, FLAG, ALWAYS),
        FIELD(sampler, STRING),
        FIELD(grouped_by, STRING),
        FIELD(periods_squared, COUNT, SUM),
        FIELD(samples, LIST, SUM, .items = &sample_schema, ALWAYS),
        FIELD(sources, LIST, SUM, .items = &report_source_schema),
        FIELD(own_lines, LIST, SUM, .items = &sample_schema),
};
const struct schema report_profile_schema = SCHEMA(profile_fields);
