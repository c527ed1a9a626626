#include "ui/top/terminal/glyphs.h"

#include <math.h>

#include "base/macros.h"
#include "base/text.h"
#include "stats/histogram.h"

static const struct glyphs unicode = {
        .spark = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"},
        .bar = {"▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"},
        .heat = {"░", "▒", "▓", "█"},
        .rule = "─",
        .edge = "│",
        .branch = "├",
        .last_branch = "└",
        .open = "▾",
        .closed = "▸",
        .fold = "┆",
        .descending = "▼",
        .ascending = "▲",
        .pointer = "▲",
        .caret = "▏",
        .ellipsis = "…",
};

static const struct glyphs ascii = {
        .spark = {"_", ".", ".", "-", "-", "=", "=", "#"},
        .bar = {"#", "#", "#", "#", "#", "#", "#", "#"},
        .heat = {".", ":", "*", "#"},
        .rule = "-",
        .edge = "|",
        .branch = "|",
        .last_branch = "`",
        .open = "-",
        .closed = "+",
        .fold = ":",
        .descending = "v",
        .ascending = "^",
        .pointer = "^",
        .caret = "_",
        .ellipsis = "...",
};

const struct glyphs *glyphs(void)
{
	return text_is_ascii() ? &ascii : &unicode;
}

static int spark_cell(uint64_t ns, int width)
{
	double decades = log10((double)MAX_OF(ns, 10)) - 1;

	return MIN_OF((int)(decades * width / SPARK_DECADES + 1e-9), width - 1);
}

void chart_spark_axis(struct pen *pen, enum style style, int width)
{
	const struct {
		uint64_t ns;
		const char *label;
	} ticks[] = {{1000, text_is_ascii() ? "1us" : "1µs"}, {1000000, "1ms"}, {1000000000, "1s"}};
	int left = pen->x;

	if (width >= 3 * SPARK_DECADES)
		pen_text(pen, style, "10ns");
	for (size_t i = 0; i < ARRAY_SIZE(ticks); i++) {
		pen->x = left + spark_cell(ticks[i].ns, width);
		pen_text(pen, style, ticks[i].label);
	}
	pen->x = left + width;
}

/* From 1 to `steps`. */
static int scale(uint64_t count, uint64_t most, int steps)
{
	int step = (int)lround((double)count / (double)most * steps);

	return MAX_OF(step, 1);
}

void chart_sparkline(struct pen *pen, const struct histogram *histogram, int width)
{
	uint64_t counts[SPARK_WIDTH_LIMIT] = {0}, most = 0;

	width = MIN_OF(width, SPARK_WIDTH_LIMIT);
	vec_foreach (bin, &histogram->bins) {
		uint64_t *count = &counts[spark_cell(bucket_lo_ns(bin->bucket), width)];

		*count = count_add(*count, bin->count);
		most = MAX_OF(most, *count);
	}
	for (int i = 0; i < width; i++)
		pen_glyph(pen, STYLE_ACCENT,
		          counts[i] ? glyphs()->spark[scale(counts[i], most, 8) - 1] : " ", 1);
}

void chart_bar(struct pen *pen, uint64_t count, uint64_t most, int width)
{
	int eighths = count ? scale(count, most, 8 * width) : 0, left = pen->x;

	pen_glyph(pen, STYLE_ACCENT, glyphs()->bar[7], eighths / 8);
	if (eighths % 8)
		pen_glyph(pen, STYLE_ACCENT, glyphs()->bar[eighths % 8 - 1], 1);
	pen->x = left + width;
}

void chart_heat(struct pen *pen, uint64_t count, uint64_t most)
{
	if (!count) {
		pen->x++;
		return;
	}

	/* Each level is about five times the last, so that rare calls stay visible beside common
	 * ones. */
	double share = (double)count / (double)most;
	int level = (share >= 0.02) + (share >= 0.1) + (share >= 0.5);

	pen_glyph(pen, STYLE_HEAT + level, glyphs()->heat[level], 1);
}
