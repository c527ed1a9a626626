/* The bars of quantize(), lquantize() and llquantize(). */
#include <inttypes.h>
#include <stdio.h>

#include "d/print/printer_private.h"

#define BAR 40

static const char marks[BAR + 1] = "@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@";

void bar_scale_add(struct bar_scale *scale, int64_t count)
{
	long double size = (long double)aggregation_magnitude(count);

	scale->whole = scale->zooms ? MAX_OF(scale->whole, size) : scale->whole + size;
	scale->has_positive |= count > 0;
	scale->has_negative |= count < 0;
}

int bar_length(const struct bar_scale *scale, int64_t count, int room)
{
	return count ? (int)((long double)aggregation_magnitude(count) * room / scale->whole + 0.5L)
	             : 0;
}

void print_bar_heading(struct buffer *out)
{
	buffer_printf(out, "%41s %-9s\n", "------------- Distribution -------------", "count");
}

/* Negative counts grow to the left of the axis. */
void print_bar(struct buffer *out, const struct bar_scale *scale, int64_t count, int64_t normal)
{
	int room = scale->has_positive && scale->has_negative ? BAR / 2 : BAR;
	int length = bar_length(scale, count, room);

	if (scale->has_negative)
		buffer_printf(out, "%*.*s", room, count < 0 ? length : 0, marks);
	buffer_add(out, "|", 1);
	if (scale->has_positive || !scale->has_negative)
		buffer_printf(out, "%-*.*s", room, count > 0 ? length : 0, marks);
	buffer_printf(out, " %-9" PRId64 "\n", normalized((uint64_t)count, normal));
}

bool bucket_label(const struct aggregation_shape *shape, uint32_t bucket, bool is_first,
                  struct bucket_label *label)
{
	bool logarithmic = shape->function == AGGREGATE_LLQUANTIZE;
	__int128 value;

	*label = (struct bucket_label){.relation = ""};
	if (!aggregation_bucket_value(shape, bucket, &value))
		return false;
	if (shape->function != AGGREGATE_QUANTIZE && bucket == 0)
		label->relation = logarithmic ? "<=" : "<";
	if (shape->function != AGGREGATE_QUANTIZE && bucket == shape->words - 1)
		label->relation = ">=";
	if (logarithmic && bucket == shape->words / 2 && shape->low) {
		aggregation_bucket_value(shape, bucket + 1, &value);
		label->relation = is_first ? "<" : "abs() <";
	}
	snprintf(label->value, sizeof(label->value), "%s%" PRIu64, value < 0 ? "-" : "",
	         (uint64_t)(value < 0 ? -value : value));
	snprintf(label->text, sizeof(label->text), "%.8s%s%s", label->relation,
	         *label->relation ? " " : "", label->value);
	return true;
}

/* One empty bucket is shown beyond each end. */
static uint32_t widen(const struct aggregation_shape *shape, uint32_t bucket, int direction)
{
	__int128 value;

	while (direction < 0 ? bucket > 0 : bucket < shape->words - 1) {
		bucket += (uint32_t)direction;
		if (aggregation_bucket_value(shape, bucket, &value))
			break;
	}
	return bucket;
}

/* The bucket around which a histogram with no counts is shown. */
static uint32_t bucket_when_empty(const struct aggregation_shape *shape)
{
	if (shape->function == AGGREGATE_LQUANTIZE)
		return 1;
	return shape->words / 2 + (shape->function == AGGREGATE_LLQUANTIZE);
}

void histogram_widen(const struct aggregation_shape *shape, uint32_t *first, uint32_t *last)
{
	if (*first > *last)
		*first = *last = bucket_when_empty(shape);
	*first = widen(shape, *first, -1);
	*last = widen(shape, *last, 1);
}

void print_histogram(struct printer *printer, const struct kept_aggregation *kept,
                     const uint64_t *data)
{
	const struct aggregation_shape *shape = &kept->data.shape;
	struct bar_scale scale = {.zooms = printer->options->aggzoom};
	struct buffer *out = &printer->out;
	uint32_t first = shape->words, last = 0;

	for (uint32_t i = 0; i < shape->words; i++) {
		if (!data[i])
			continue;
		first = MIN_OF(first, i);
		last = i;
		bar_scale_add(&scale, (int64_t)data[i]);
	}
	histogram_widen(shape, &first, &last);
	buffer_printf(out, "\n%16s ", "value");
	print_bar_heading(out);
	for (uint32_t i = first; i <= last; i++) {
		struct bucket_label label;

		if (!bucket_label(shape, i, i == first, &label))
			continue;
		buffer_printf(out, "%16s ", label.text);
		print_bar(out, &scale, (int64_t)data[i], kept->normal);
	}
}
