/* The bars of quantize(), lquantize() and llquantize(). */
#include <inttypes.h>
#include <stdio.h>

#include "d/print/printer_private.h"

#define BAR 40

static const char marks[BAR + 1] = "@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@";

struct scale {
	long double total;
	bool has_positive, has_negative;
};

/* Negative counts grow to the left of the axis. */
static void print_bar(struct buffer *out, const struct scale *scale, int64_t count, int64_t normal)
{
	int room = scale->has_positive && scale->has_negative ? BAR / 2 : BAR;
	int length = count ? (int)((long double)aggregation_magnitude(count) * room / scale->total +
	                           0.5L)
	                   : 0;

	if (scale->has_negative)
		buffer_printf(out, "%*.*s", room, count < 0 ? length : 0, marks);
	buffer_add(out, "|", 1);
	if (scale->has_positive || !scale->has_negative)
		buffer_printf(out, "%-*.*s", room, count > 0 ? length : 0, marks);
	buffer_printf(out, " %-9" PRId64 "\n", (int64_t)((__int128)count / normal));
}

static void print_label(struct buffer *out, const struct aggregation_shape *shape, uint32_t bucket,
                        __int128 value, bool is_first)
{
	bool logarithmic = shape->function == AGGREGATE_LLQUANTIZE;
	const char *prefix = "";
	char label[64];

	if (shape->function != AGGREGATE_QUANTIZE && bucket == 0)
		prefix = logarithmic ? "<= " : "< ";
	if (shape->function != AGGREGATE_QUANTIZE && bucket == shape->words - 1)
		prefix = ">= ";
	if (logarithmic && bucket == shape->words / 2 && shape->low) {
		aggregation_bucket_value(shape, bucket + 1, &value);
		prefix = is_first ? "< " : "abs() < ";
	}
	snprintf(label, sizeof(label), "%s%s%" PRIu64, prefix, value < 0 ? "-" : "",
	         (uint64_t)(value < 0 ? -value : value));
	buffer_printf(out, "%16s ", label);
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

void print_histogram(struct buffer *out, const struct aggregation_shape *shape,
                     const uint64_t *data, int64_t normal)
{
	struct scale scale = {0};
	uint32_t first = shape->words, last = 0;

	for (uint32_t i = 0; i < shape->words; i++) {
		if (!data[i])
			continue;
		first = MIN_OF(first, i);
		last = i;
		scale.total += (long double)aggregation_magnitude((int64_t)data[i]);
		scale.has_positive |= (int64_t)data[i] > 0;
		scale.has_negative |= (int64_t)data[i] < 0;
	}
	if (first == shape->words)
		first = last = bucket_when_empty(shape);
	buffer_printf(out, "\n%16s %41s %-9s\n", "value",
	              "------------- Distribution -------------", "count");
	first = widen(shape, first, -1);
	last = widen(shape, last, 1);
	for (uint32_t i = first; i <= last; i++) {
		__int128 value;

		if (!aggregation_bucket_value(shape, i, &value))
			continue;
		print_label(out, shape, i, value, i == first);
		print_bar(out, &scale, (int64_t)data[i], normal);
	}
}
