/* Private to the files that implement printer.h. */
#pragma once
#include <string.h>

#include "base/buffer.h"
#include "base/dict.h"
#include "base/macros.h"
#include "d/print/printer.h"
#include "stats/aggregation.h"

struct kept_aggregation {
	struct aggregation data;
	int64_t normal;
	bool printed;
};

struct printer {
	const struct script *script;
	struct script_options *options;
	struct printer_source source;
	struct sink sink;

	struct buffer out;
	struct kept_aggregation *aggregations;
	size_t aggregated_bytes;
	bool has_heading;
	struct map flows; /* each thread's indentation */
	struct vm_record last;
	struct dict kernel_names;
	uint64_t target_space;
};

/* One field of a record or a key, known to lie within it. */
struct value {
	const struct script_field *field;
	const uint8_t *bytes;
	size_t size; /* of a string, without its NUL */
};

static inline uint64_t value_word(const struct value *value, size_t index)
{
	uint64_t word;

	memcpy(&word, value->bytes + 8 * index, 8);
	return word;
}

/* The size at which an integer is printed, with a sign or without. */
static inline uint32_t shown_size(const struct value *value, bool is_signed)
{
	int64_t word = (int64_t)value_word(value, 0);

	if (value->field->is_elastic && word < 0 && word >= (is_signed ? INT32_MIN : -(1LL << 32)))
		return 4;
	return value->field->size;
}

/* printer.c */
void flush_if_long(struct printer *printer);

/* print_value.c. Unpacking steps *at over the values, and is false if they run past `end`. */
bool unpack_values(const struct script_field *fields, size_t count, const uint8_t **at,
                   const uint8_t *end, struct value *values);
void print_text(struct printer *printer, struct buffer *out, const struct value *value);
void print_stack(struct printer *printer, struct buffer *out, const struct value *value,
                 int indent);
void print_symbol(struct printer *printer, struct buffer *out, const struct value *value);
void print_bytes(struct buffer *out, const uint8_t *bytes, size_t size);
void print_traced(struct printer *printer, const struct value *value);
void print_key(struct printer *printer, const struct value *value);
long double float_of(const uint8_t *bytes, size_t size);

/* print_format.c. The first takes the values that "*" stands for. */
struct script_format resolve_stars(const struct script_format *format, const struct value **values);
void print_conversion(struct printer *printer, struct buffer *out,
                      const struct script_format *format, const struct value *value);
void print_formatted(struct printer *printer, struct buffer *out,
                     const struct script_format *format, const struct value *values);
void print_command(struct printer *printer, struct buffer *out, const struct script_format *format,
                   const struct value *values);

/* print_aggregation.c */
void print_aggregations(struct printer *printer, const struct script_format *format,
                        const uint32_t *indices, size_t count);
void truncate_aggregation(struct printer *printer, uint32_t index, int64_t count);

/* print_histogram.c */
void print_histogram(struct buffer *out, const struct aggregation_shape *shape,
                     const uint64_t *data, int64_t normal);

/* print_type.c */
void print_typed(struct printer *printer, const struct dtype *type, uint64_t address,
                 const struct value *bytes);

/* As in DTrace, a key narrower than an int has no sign. */
static inline uint64_t key_integer(const struct value *value)
{
	uint32_t size = value->field->size;

	return size < 4 ? value_word(value, 0) & ((1U << 8 * size) - 1) : value_word(value, 0);
}
