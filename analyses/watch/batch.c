#include "analyses/watch/batch.h"

#include <limits.h>
#include <string.h>

#include "analyses/timing/kernel_rows.h"
#include "analyses/watch/catalogue.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"

/* The members of a frame's array, and of a sample's. */
enum {
	FRAME_NAME,
	FRAME_FILE,
	FRAME_LINE,
	FRAME_RUNTIME,
	FRAME_INLINED,
	FRAME_PATTERN,
};

enum {
	SAMPLE_STACK,
	SAMPLE_COUNT,
	SAMPLE_TID,
	SAMPLE_WAITING,
	SAMPLE_SYSCALL,
	SAMPLE_ON,
};

static json_t *text_or_null(const char *text)
{
	return text ? json_text(text) : json_null();
}

/* A function is named by its address, since its name may be another's too, or look like a glob. */
static char *pattern_of(const struct stack_place *place, const struct report_frame *frame)
{
	const struct code_range *range =
	        place->image ? image_range_at(place->image, place->addr) : NULL;

	if (!range || range->is_plt || image_path(place->image)[0] == '[')
		return NULL;
	return frame->inlined ? mem_printf("%s:%s", image_name(place->image), frame->name)
	                      : catalogue_pattern(place->image, range->owner ?: range->addr);
}

static json_t *frames_of(struct batch_writer *writer, struct stack_place *place, bool lines)
{
	json_t *indexes = map_get(&writer->places, (uintptr_t)place);

	if (indexes)
		return indexes;

	report_stack named = stack_name_places(&place, 1, lines);

	indexes = json_array();
	vec_foreach (frame, &named) {
		char *pattern = pattern_of(place, frame);

		json_array_append_new(indexes,
		                      json_integer((json_int_t)json_array_size(writer->frames)));
		json_array_append_new(writer->frames,
		                      json_pack("[ooIibo]", json_text(frame->name),
		                                text_or_null(frame->file), (json_int_t)frame->line,
		                                frame->runtime, frame->inlined,
		                                text_or_null(pattern)));
		free(pattern);
	}
	report_stack_free(&named);
	map_put(&writer->places, (uintptr_t)place, indexes);
	return indexes;
}

void batch_add(struct batch_writer *writer, const struct report_sample *sample,
               const stack_places *places, bool lines)
{
	json_t *stack = json_array();

	if (!writer->samples) {
		writer->frames = json_array();
		writer->samples = json_array();
	}
	vec_foreach (place, places)
		json_array_extend(stack, frames_of(writer, *place, lines));
	json_array_append_new(writer->samples,
	                      json_pack("[oIiboo]", stack, (json_int_t)sample->count, sample->tid,
	                                sample->waiting, text_or_null(sample->syscall),
	                                text_or_null(sample->on)));
}

json_t *batch_finish(struct batch_writer *writer)
{
	map_foreach (entry, &writer->places)
		json_decref(entry->value);
	map_free(&writer->places);
	return writer->samples
	               ? json_pack("{so so}", "frames", writer->frames, "samples", writer->samples)
	               : NULL;
}

/* ---- Reading ---- */

static const char *text_at(const json_t *array, size_t index)
{
	return json_string_value(json_array_get(array, index));
}

static char *copy_at(const json_t *array, size_t index)
{
	return text_at(array, index) ? mem_strdup(text_at(array, index)) : NULL;
}

static uint32_t number_at(const json_t *array, size_t index)
{
	return (uint32_t)json_integer_value(json_array_get(array, index));
}

/* Static functions of one name are told apart by their files. */
static struct dict_key function_key(const struct report_frame *frame)
{
	return dict_text(frame->name,
	                 frame->file ? map_hash(frame->file, strlen(frame->file), 0) : 0);
}

static struct report_frame read_frame(struct batch_reader *reader, const json_t *item)
{
	struct report_frame frame = {
	        .name = frame_text_from_pool(&reader->texts, text_at(item, FRAME_NAME) ?: "?"),
	        .file = frame_text_from_pool(&reader->texts, text_at(item, FRAME_FILE)),
	        .line = number_at(item, FRAME_LINE),
	        .runtime = (uint8_t)MIN_OF(number_at(item, FRAME_RUNTIME), RUNTIME_KERNEL),
	        .inlined = json_is_true(json_array_get(item, FRAME_INLINED))};

	if (text_at(item, FRAME_PATTERN)) {
		struct dict_entry *entry = dict_add(&reader->patterns, function_key(&frame));

		free(entry->value);
		entry->value = copy_at(item, FRAME_PATTERN);
	}
	return frame;
}

void batch_read(struct batch_reader *reader, const json_t *batch, report_samples *out)
{
	report_frames frames = {0};
	const json_t *item;
	size_t index;

	json_array_foreach (json_object_get(batch, "frames"), index, item)
		vec_push(&frames, read_frame(reader, item));
	json_array_foreach (json_object_get(batch, "samples"), index, item) {
		const json_t *stack = json_array_get(item, SAMPLE_STACK);
		struct report_sample sample = {
		        .count = number_at(item, SAMPLE_COUNT),
		        .tid = (int)number_at(item, SAMPLE_TID),
		        .waiting = json_is_true(json_array_get(item, SAMPLE_WAITING)),
		        .syscall = copy_at(item, SAMPLE_SYSCALL),
		        .on = copy_at(item, SAMPLE_ON)};

		for (size_t i = 0; i < json_array_size(stack); i++)
			if (number_at(stack, i) < frames.count)
				vec_push(&sample.stack,
				         report_frame_share(&frames.items[number_at(stack, i)]));
		if (!sample.stack.count)
			report_stack_push(&sample.stack, "[unknown]", NULL);
		vec_push(out, sample);
	}
	report_frames_free(&frames);
}

char *batch_pattern(const struct batch_reader *reader, const struct report_frame *frame)
{
	const char *pattern = dict_get(&reader->patterns, function_key(frame));

	if (frame->runtime == RUNTIME_PYTHON && frame->file)
		return mem_printf("%s:%s", frame->file, frame->name);
	if (frame->runtime == RUNTIME_KERNEL && *frame->name != '[') {
		const char *end = strchr(frame->name, '.') ?: strstr(frame->name, KERNEL_MARK);

		return mem_printf(KERNEL_PREFIX "%.*s", end ? (int)(end - frame->name) : INT_MAX,
		                  frame->name);
	}
	return pattern ? mem_strdup(pattern) : NULL;
}

void batch_reader_free(struct batch_reader *reader)
{
	frame_text_free_pool(&reader->texts);
	dict_free_with_values(&reader->patterns);
}
