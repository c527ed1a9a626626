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
	const struct vm_record *record; /* the one that is being printed, or NULL */
	bool has_json_line;             /* one has been begun */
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
bool unpack_key(const struct script_aggregation *aggregation, const void *key, size_t size,
                struct value *values);
void print_aggregations(struct printer *printer, const struct script_format *format,
                        const uint32_t *indices, size_t count);
void truncate_aggregation(struct printer *printer, uint32_t index, int64_t count);

static inline int64_t normalized(uint64_t count, int64_t normal)
{
	return (int64_t)((__int128)(int64_t)count / normal);
}

/* print_histogram.c */
struct bar_scale {
	bool zooms;        /* a whole bar stands for the largest count, and not for their sum */
	long double whole; /* this and the rest start at zero */
	bool has_positive, has_negative;
};

struct bucket_label {
	const char *relation; /* such as ">=", or "" */
	char value[24], text[40];
};

void bar_scale_add(struct bar_scale *scale, int64_t count);
int bar_length(const struct bar_scale *scale, int64_t count, int room);
void print_bar_heading(struct buffer *out);
void print_bar(struct buffer *out, const struct bar_scale *scale, int64_t count, int64_t normal);

/* False for a bucket that no integer can fall in. */
bool bucket_label(const struct aggregation_shape *shape, uint32_t bucket, bool is_first,
                  struct bucket_label *label);

/* Turns the first and last buckets that have counts into those to show. */
void histogram_widen(const struct aggregation_shape *shape, uint32_t *first, uint32_t *last);
void print_histogram(struct printer *printer, const struct kept_aggregation *kept,
                     const uint64_t *data);

/* print_drawn.c. False if the options do not ask for a drawing of that aggregation. */
bool print_drawn(struct printer *printer, uint32_t index, struct aggregation_row *const *rows,
                 size_t count);

/* print_json.c. The last two begin a line if need be. The action is one that prints values. */
void print_json_begin(struct printer *printer);
void print_json_end(struct printer *printer);
void print_json_action(struct printer *printer, const struct script_action *action,
                       const struct value *values);
void print_json_aggregation(struct printer *printer, uint32_t index,
                            struct aggregation_row *const *rows, size_t count);

/* print_type.c */
void print_typed(struct printer *printer, const struct dtype *type, uint64_t address,
                 const struct value *bytes);

/* As in DTrace, a key narrower than an int has no sign. */
static inline uint64_t key_integer(const struct value *value)
{
	uint32_t size = value->field->size;

	return size < 4 ? value_word(value, 0) & ((1U << 8 * size) - 1) : value_word(value, 0);
}
