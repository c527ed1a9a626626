/* Aggregations that are drawn with one line for each key: as bars under agghist, and as packed
 * histograms under aggpack. All the lines of one aggregation have the same scale. */
#include <inttypes.h>

#include "base/mem.h"
#include "base/text.h"
#include "d/print/printer_private.h"

enum {
	KEY_COLUMNS_LEAST = 16,
	LEVELS = 8
};

struct drawing {
	struct printer *printer;
	const struct kept_aggregation *kept;
	struct aggregation_row *const *rows;
	size_t count;
	char **labels;
	size_t key_columns;
};

/* The keys as they are usually printed, without their padding. A stack keeps its lines. */
static char *label_of(struct printer *printer, uint32_t index, const struct aggregation_row *row)
{
	const struct script_aggregation *described = &printer->script->aggregations.items[index];
	struct buffer label = {0}, *out = &printer->out;
	struct value keys[SCRIPT_TUPLE_LIMIT];
	size_t start = out->size;

	if (!unpack_key(described, row->key, row->key_size, keys))
		return mem_strdup("");
	for (size_t i = 0; i < described->key_count; i++) {
		print_key(printer, &keys[i]);
		const char *text = out->data + start, *end = out->data + out->size;

		while (text < end && *text == ' ')
			text++;
		while (end > text && end[-1] == ' ')
			end--;
		buffer_printf(&label, "%s%.*s", i ? " " : "", (int)(end - text), text);
		out->size = start;
	}
	return buffer_take(&label);
}

static const char *last_line(const char *label)
{
	const char *end = strrchr(label, '\n');

	return end ? end + 1 : label;
}

static void print_label(const struct drawing *drawing, const char *label)
{
	struct buffer *out = &drawing->printer->out;

	buffer_add(out, label, (size_t)(last_line(label) - label));
	text_add_right(out, last_line(label), drawing->key_columns);
	buffer_add(out, " ", 1);
}

static int64_t value_of(const struct drawing *drawing, size_t row)
{
	return aggregation_value(&drawing->kept->data.shape, drawing->rows[row]->data,
	                         drawing->kept->normal);
}

static void draw_bars(const struct drawing *drawing)
{
	struct bar_scale scale = {.zooms = drawing->printer->options->aggzoom};

	for (size_t i = 0; i < drawing->count; i++)
		bar_scale_add(&scale, value_of(drawing, i));
	print_label(drawing, "key");
	print_bar_heading(&drawing->printer->out);
	for (size_t i = 0; i < drawing->count; i++) {
		print_label(drawing, drawing->labels[i]);
		print_bar(&drawing->printer->out, &scale, value_of(drawing, i), 1);
	}
}

/* The buckets that the lines show. */
struct span {
	uint32_t first, last;
	struct bucket_label low, high;
};

static struct span span_of(const struct drawing *drawing)
{
	const struct aggregation_shape *shape = &drawing->kept->data.shape;
	struct span span = {.first = shape->words};

	for (size_t row = 0; row < drawing->count; row++) {
		for (uint32_t i = 0; i < shape->words; i++) {
			if (!drawing->rows[row]->data[i])
				continue;
			span.first = MIN_OF(span.first, i);
			span.last = MAX_OF(span.last, i);
		}
	}
	histogram_widen(shape, &span.first, &span.last);
	bucket_label(shape, span.first, true, &span.low);
	bucket_label(shape, span.last, false, &span.high);
	return span;
}

/* A bucket that has anything is never blank. Negative counts are left out. */
static void draw_packed_line(const struct drawing *drawing, const struct span *span,
                             const uint64_t *data, struct buffer *line)
{
	static const char *const blocks[LEVELS] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	static const char *const letters[LEVELS] = {"_", "_", "x", "x", "x", "X", "X", "X"};
	struct bar_scale scale = {.zooms = drawing->printer->options->aggzoom};
	struct bucket_label label;

	for (uint32_t i = span->first; i <= span->last; i++)
		bar_scale_add(&scale, (int64_t)data[i]);
	for (uint32_t i = span->first; i <= span->last; i++) {
		int level = bar_length(&scale, (int64_t)data[i], LEVELS - 1);

		if (bucket_label(&drawing->kept->data.shape, i, false, &label))
			buffer_printf(line, "%s",
			              (int64_t)data[i] <= 0 ? " "
			              : text_is_ascii()     ? letters[level]
			                                    : blocks[level]);
	}
}

static void draw_packed(const struct drawing *drawing)
{
	const struct span span = span_of(drawing);
	struct buffer *out = &drawing->printer->out, line = {0};
	int low_columns = MAX_OF((int)strlen(span.low.text), 3);
	int high_columns = MAX_OF((int)strlen(span.high.text), 3);

	for (size_t row = 0; row < drawing->count; row++) {
		const uint64_t *data = drawing->rows[row]->data;
		uint64_t total = 0;

		line.size = 0;
		draw_packed_line(drawing, &span, data, &line);
		if (row == 0) {
			print_label(drawing, "key");
			buffer_printf(out, " %*s .", low_columns, "min");
			for (size_t i = text_width(buffer_text(&line)); i > 0; i--)
				buffer_add(out, "-", 1);
			buffer_printf(out, ". %-*s | count\n", high_columns, "max");
		}
		for (uint32_t i = span.first; i <= span.last; i++)
			total += data[i];
		print_label(drawing, drawing->labels[row]);
		buffer_printf(out, " %*s :%s: %-*s | %" PRId64 "\n", low_columns, span.low.text,
		              buffer_text(&line), high_columns, span.high.text,
		              normalized(total, drawing->kept->normal));
	}
	buffer_free(&line);
}

bool print_drawn(struct printer *printer, uint32_t index, struct aggregation_row *const *rows,
                 size_t count)
{
	const struct kept_aggregation *kept = &printer->aggregations[index];
	bool is_histogram = aggregation_is_histogram(&kept->data.shape);

	if (!count || !(is_histogram ? printer->options->aggpack : printer->options->agghist))
		return false;
	struct drawing drawing = {
	        printer, kept, rows, count, mem_array(count, sizeof(char *)), KEY_COLUMNS_LEAST};

	for (size_t i = 0; i < count; i++) {
		drawing.labels[i] = label_of(printer, index, rows[i]);
		drawing.key_columns =
		        MAX_OF(drawing.key_columns, text_width(last_line(drawing.labels[i])) + 2);
	}
	buffer_add(&printer->out, "\n", 1);
	(is_histogram ? draw_packed : draw_bars)(&drawing);
	for (size_t i = 0; i < count; i++)
		free(drawing.labels[i]);
	free(drawing.labels);
	return true;
}
