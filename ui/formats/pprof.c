/* pprof's gzipped protocol buffer. The numbers below are the fields of its profile.proto. */
#define ZLIB_CONST
#include <string.h>
#include <zlib.h>

#include "base/buffer.h"
#include "base/dict.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/varint.h"
#include "report/kind.h"
#include "ui/formats/narrow.h"
#include "ui/formats/render.h"

enum {
	PPROF_SAMPLE_TYPE = 1,
	PPROF_SAMPLE = 2,
	PPROF_MAPPING = 3,
	PPROF_LOCATION = 4,
	PPROF_FUNCTION = 5,
	PPROF_STRING = 6,
	PPROF_TIME_NANOS = 9,
	PPROF_DURATION_NANOS = 10,
	PPROF_PERIOD_TYPE = 11,
	PPROF_PERIOD = 12,
	PPROF_COMMENT = 13,
	PPROF_DEFAULT_SAMPLE_TYPE = 14,
};
enum {
	VALUE_TYPE = 1,
	VALUE_UNIT = 2
};
enum {
	SAMPLE_LOCATIONS = 1,
	SAMPLE_VALUES = 2
};
enum {
	MAPPING_ID = 1,
	MAPPING_FILE = 5,
	MAPPING_HAS_FUNCTIONS = 7
};
enum {
	LOCATION_ID = 1,
	LOCATION_MAPPING = 2,
	LOCATION_LINE = 4
};
enum {
	LINE_FUNCTION = 1,
	LINE_NUMBER = 2
};
enum {
	FUNCTION_ID = 1,
	FUNCTION_NAME = 2,
	FUNCTION_FILE = 4
};
enum {
	WIRE_NUMBER = 0,
	WIRE_BYTES = 2
};
enum {
	ONLY_MAPPING = 1
};

struct encoder {
	struct buffer profile;
	struct dict strings, functions, locations; /* those written so far */
	size_t value_count, first_listed;
};

static void add_number(struct buffer *out, unsigned field, uint64_t number)
{
	varint_add(out, field << 3 | WIRE_NUMBER);
	varint_add(out, number);
}

/* Adds a string, a packed list or a message, and frees it. */
static void add_bytes(struct buffer *out, unsigned field, struct buffer *bytes)
{
	varint_add(out, field << 3 | WIRE_BYTES);
	varint_add(out, bytes->size);
	buffer_add(out, bytes->data, bytes->size);
	buffer_free(bytes);
}

/* Numbers keys from 1 in the order they come. Returns whether this one is new. */
static bool enumerate(struct dict *dict, struct dict_key key, uint64_t *number)
{
	size_t known = dict->entries.count;

	*number = dict_add(dict, key)->index + 1;
	return *number > known;
}

static uint64_t string_index(struct encoder *encoder, const char *text)
{
	struct buffer valid = {0};
	uint64_t number;

	if (enumerate(&encoder->strings, dict_text(text, 0), &number)) {
		text_add_printable(&valid, text);
		add_bytes(&encoder->profile, PPROF_STRING, &valid);
	}
	return number - 1;
}

static uint64_t function_id(struct encoder *encoder, const char *name, const char *file)
{
	const uint64_t key[] = {string_index(encoder, name), string_index(encoder, file)};
	struct buffer function = {0};
	uint64_t id;

	if (enumerate(&encoder->functions, (struct dict_key){key, sizeof(key), 0}, &id)) {
		add_number(&function, FUNCTION_ID, id);
		add_number(&function, FUNCTION_NAME, key[0]);
		add_number(&function, FUNCTION_FILE, key[1]);
		add_bytes(&encoder->profile, PPROF_FUNCTION, &function);
	}
	return id;
}

/* A location is one frame of the machine: the frames that were inlined there, innermost first, and
 * then the function that they are part of. */
static uint64_t location_id(struct encoder *encoder, const struct report_frame *frames,
                            size_t count)
{
	struct buffer location = {0};
	uint64_t id;

	for (size_t i = 0; i < count; i++) {
		struct buffer line = {0};

		add_number(&line, LINE_FUNCTION,
		           function_id(encoder, frames[i].name, frames[i].file ?: ""));
		add_number(&line, LINE_NUMBER, frames[i].line);
		add_bytes(&location, LOCATION_LINE, &line);
	}
	if (enumerate(&encoder->locations, (struct dict_key){location.data, location.size, 0},
	              &id)) {
		add_number(&location, LOCATION_ID, id);
		add_number(&location, LOCATION_MAPPING, ONLY_MAPPING);
		add_bytes(&encoder->profile, PPROF_LOCATION, &location);
	}
	buffer_free(&location);
	return id;
}

/* The index of the value that comes at that place in a sample. */
static size_t listed(const struct encoder *encoder, size_t place)
{
	return (encoder->first_listed + place) % encoder->value_count;
}

static void add_sample(const struct weighted_stack *stack, void *context)
{
	struct buffer sample = {0}, locations = {0}, values = {0};
	struct encoder *encoder = context;

	if (stack->leaf)
		varint_add(&locations,
		           location_id(encoder, &(struct report_frame){.name = stack->leaf}, 1));
	for (size_t first = 0, end = 1; end <= stack->stack->count; end++) {
		if (stack->stack->items[end - 1].inlined && end < stack->stack->count)
			continue;
		varint_add(&locations,
		           location_id(encoder, &stack->stack->items[first], end - first));
		first = end;
	}
	for (size_t i = 0; i < encoder->value_count; i++)
		varint_add(&values, stack->values[listed(encoder, i)]);
	add_bytes(&sample, SAMPLE_LOCATIONS, &locations);
	add_bytes(&sample, SAMPLE_VALUES, &values);
	add_bytes(&encoder->profile, PPROF_SAMPLE, &sample);
}

static void add_value_type(struct encoder *encoder, unsigned field, struct stack_value_type type)
{
	struct buffer message = {0};

	add_number(&message, VALUE_TYPE, string_index(encoder, type.name));
	add_number(&message, VALUE_UNIT, string_index(encoder, type.unit));
	add_bytes(&encoder->profile, field, &message);
}

static void add_value_types(struct encoder *encoder, const struct report *report)
{
	struct stack_legend legend = report->kind->stack_legend(report);

	while (encoder->value_count < STACK_VALUES && legend.types[encoder->value_count].name)
		encoder->value_count++;
	encoder->first_listed = legend.first_listed;
	for (size_t i = 0; i < encoder->value_count; i++)
		add_value_type(encoder, PPROF_SAMPLE_TYPE, legend.types[listed(encoder, i)]);
	add_number(&encoder->profile, PPROF_DEFAULT_SAMPLE_TYPE,
	           string_index(encoder, legend.types[legend.main].name));
	if (legend.period) {
		add_value_type(encoder, PPROF_PERIOD_TYPE, legend.types[legend.main]);
		add_number(&encoder->profile, PPROF_PERIOD, legend.period);
	}
}

/* A single mapping, marked as already named, keeps pprof from looking for the program. */
static void add_mapping(struct encoder *encoder, const struct report *report)
{
	char *program = report_program(report);
	struct buffer mapping = {0};

	add_number(&mapping, MAPPING_ID, ONLY_MAPPING);
	add_number(&mapping, MAPPING_FILE, string_index(encoder, program));
	add_number(&mapping, MAPPING_HAS_FUNCTIONS, true);
	add_bytes(&encoder->profile, PPROF_MAPPING, &mapping);
	free(program);
}

/* If zlib cannot start, this adds the plain bytes, which pprof reads too. */
static void add_gzipped(struct buffer *out, const struct buffer *plain)
{
	enum {
		GZIP_WINDOW = 16 + MAX_WBITS,
		MEMORY_LEVEL = 8
	};
	z_stream stream = {.next_in = (const Bytef *)plain->data, .avail_in = (uInt)plain->size};
	Bytef chunk[16384];
	int status;

	if (plain->size != stream.avail_in ||
	    deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
	                 Z_DEFAULT_STRATEGY) != Z_OK) {
		buffer_add(out, plain->data, plain->size);
		return;
	}
	do {
		stream.next_out = chunk;
		stream.avail_out = sizeof(chunk);
		status = deflate(&stream, Z_FINISH);
		buffer_add(out, chunk, sizeof(chunk) - stream.avail_out);
	} while (status == Z_OK);
	deflateEnd(&stream);
}

void render_pprof(const struct report *report, struct buffer *out)
{
	struct encoder encoder = {0};
	char *narrowing = narrowing_summary(report);

	string_index(&encoder, ""); /* must be the first */
	add_value_types(&encoder, report);
	add_mapping(&encoder, report);
	add_number(&encoder.profile, PPROF_TIME_NANOS, report->run.start_unix_ns);
	add_number(&encoder.profile, PPROF_DURATION_NANOS, report->run.duration_ns);
	if (narrowing)
		add_number(&encoder.profile, PPROF_COMMENT, string_index(&encoder, narrowing));
	free(narrowing);
	report->kind->stacks(report, add_sample, &encoder);
	add_gzipped(out, &encoder.profile);
	buffer_free(&encoder.profile);
	dict_free(&encoder.strings);
	dict_free(&encoder.functions);
	dict_free(&encoder.locations);
}
