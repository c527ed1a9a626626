#include "report/text/page.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"

enum {
	BAR_WIDTH = 40,
	BAR_LEAST = 8,
	EVEN_ROWS_MOST = 10,
	EVEN_SPREAD_MOST = 8, /* times that differ more get a row for each power of two */
	EMPTY_ROWS_MOST = 2,  /* a longer gap is drawn as one row */
	FILE_COLUMNS = 100,
};

/* Prints safe text, and breaks it at spaces where the line is full. */
static void add_wrapped(const struct page *page, char *text)
{
	size_t indent = strspn(text, " "), used = 0;

	for (char *at = text; *at;) {
		size_t spaces = strspn(at, " "), length = spaces + strcspn(at + spaces, " ");
		char next = at[length];

		at[length] = '\0';
		if (used && used + text_width(at) > page->columns) {
			used = indent + 2 + text_width(at + spaces);
			buffer_printf(page->out, "\n%*s%s", (int)indent + 2, "", at + spaces);
		} else {
			used += text_width(at);
			buffer_add(page->out, at, length);
		}
		at += length;
		*at = next;
	}
}

void page_line(const struct page *page, const char *format, ...)
{
	struct buffer line = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&line, format, args);
	va_end(args);

	char *safe = text_safe(buffer_text(&line));

	if (page->columns)
		add_wrapped(page, safe);
	else
		buffer_add(page->out, safe, strlen(safe));
	page_gap(page);
	free(safe);
	buffer_free(&line);
}

void page_gap(const struct page *page)
{
	buffer_add(page->out, "\n", 1);
}

void page_more(const struct page *page, size_t hidden, const char *things)
{
	if (hidden)
		page_line(page, "(%s more %s; --json has them all)", text_count(hidden).text,
		          things);
}

struct counted counted(uint64_t count, const char *noun)
{
	struct counted result;

	snprintf(result.text, sizeof(result.text), "%s %s%s", text_count(count).text, noun,
	         count == 1 ? "" : "s");
	return result;
}

struct text_number share_of(uint64_t part, uint64_t whole)
{
	return text_percent(whole ? (double)part / (double)whole * 100 : 0);
}

struct row {
	uint64_t lo_ns, hi_ns, count;
};

typedef VEC(struct row) rows;

/* The width of each row if the rows are to be even, or 0 if each is to be twice as wide as the
 * last. Mixing the two would draw false peaks. The width is a power of two, so it never cuts a
 * bucket. */
static uint64_t even_width_ns(const struct histogram *histogram)
{
	unsigned last = vec_last(&histogram->bins)->bucket;
	uint64_t lo_ns = bucket_lo_ns(histogram->bins.items[0].bucket), hi_ns = bucket_lo_ns(last);
	uint64_t width_ns = bucket_lo_ns(last + 1) - hi_ns;

	if (hi_ns > MAX_OF(lo_ns, (uint64_t)EVEN_ROWS_MOST) * EVEN_SPREAD_MOST)
		return 0;
	while (hi_ns / width_ns - lo_ns / width_ns >= EVEN_ROWS_MOST)
		width_ns *= 2;
	return width_ns;
}

static struct row row_around(uint64_t ns, uint64_t width_ns)
{
	unsigned octave = octave_of_bucket(bucket_of(ns));

	if (!width_ns)
		return (struct row){octave_lo_ns(octave), octave_lo_ns(octave + 1), 0};
	return (struct row){ALIGN_DOWN(ns, width_ns), ALIGN_DOWN(ns, width_ns) + width_ns, 0};
}

static rows make_rows(const struct histogram *histogram)
{
	uint64_t width_ns = histogram->bins.count ? even_width_ns(histogram) : 0;
	rows made = {0};

	vec_foreach (bin, &histogram->bins) {
		uint64_t ns = bucket_lo_ns(bin->bucket);

		while (!made.count || ns >= vec_last(&made)->hi_ns)
			vec_push(&made,
			         row_around(made.count ? vec_last(&made)->hi_ns : ns, width_ns));
		vec_last(&made)->count = count_add(vec_last(&made)->count, bin->count);
	}
	return made;
}

void page_add_bar(struct buffer *out, uint64_t count, uint64_t most, unsigned width)
{
	static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
	unsigned length = (unsigned)((double)count / (double)most * width * 8 + 0.5);

	if (count && !length)
		length = 1;
	for (unsigned i = 0; i < width; i++) {
		unsigned part = MIN_OF(length, 8U);
		const char *ascii = part >= 4 ? "#" : i ? " " : ".";

		buffer_printf(out, "%s", !part ? " " : text_is_ascii() ? ascii : eighths[part]);
		length -= part;
	}
}

static void print_row(const struct page *page, const struct row *row, uint64_t most, uint64_t total)
{
	const unsigned labels = 2 + 7 + 3 + 7 + 1, share = 8;
	unsigned digits = (unsigned)strlen(text_count(most).text), width = BAR_WIDTH;
	unsigned others = labels + 1 + digits + share;

	if (page->columns && page->columns < others + width)
		width = page->columns > others + BAR_LEAST ? page->columns - others : BAR_LEAST;
	text_add_right(page->out, text_duration(row->lo_ns).text, 2 + 7);
	buffer_printf(page->out, " - ");
	text_add_left(page->out, text_duration(row->hi_ns).text, 7 + 1);
	page_add_bar(page->out, row->count, most, width);
	text_add_right(page->out, text_count(row->count).text, 1 + digits);
	if (row->count)
		text_add_right(page->out, share_of(row->count, total).text, share);
	page_gap(page);
}

void page_histogram(const struct page *page, const struct histogram *histogram)
{
	rows all = make_rows(histogram);
	uint64_t most = 0;

	vec_foreach (row, &all)
		most = MAX_OF(most, row->count);
	for (size_t i = 0; i < all.count; i++) {
		struct row row = all.items[i];
		size_t empty = 0;

		while (i + empty < all.count && !all.items[i + empty].count)
			empty++;
		if (empty > EMPTY_ROWS_MOST) {
			i += empty - 1;
			row.hi_ns = all.items[i].hi_ns;
		}
		print_row(page, &row, most, histogram->count);
	}
	vec_free(&all);
}

static size_t page_width(const struct page *page)
{
	return page->columns ? page->columns : FILE_COLUMNS;
}

/* Shortens a name to the room left after `used` columns, on a terminal. */
static char *fit_name(const struct page *page, const char *name, size_t used)
{
	const size_t least = 24;

	if (!page->columns)
		return text_safe(name);
	return text_shorten(name, page->columns > used + least ? page->columns - used : least);
}

void page_stack(const struct page *page, unsigned indent, const report_stack *stack)
{
	size_t shown = MIN_OF(stack->count, page_limit(page, 12, 64));

	for (size_t i = 0; i < shown; i++) {
		char *place = report_frame_remark(&stack->items[i]), *location = text_safe(place);
		char *name =
		        fit_name(page, stack->items[i].name, indent + 2 + text_width(location));

		buffer_printf(page->out, "%*s%s%s%s\n", (int)indent, "", name,
		              *location ? "  " : "", location);
		free(name);
		free(location);
		free(place);
	}
	if (shown < stack->count)
		page_line(page, "%*s(%s)", (int)indent, "",
		          counted(stack->count - shown, "more frame").text);
}

void page_path(const struct page *page, const char *label, const report_stack *stack)
{
	size_t indent = text_width(label), used = indent;
	size_t shown = MIN_OF(stack->count, page_limit(page, 12, 64));

	buffer_printf(page->out, "%s%s", label, stack->count ? "" : "?");
	for (size_t i = 0; i < MIN_OF(shown + 1, stack->count); i++) {
		char *name = fit_name(page, i < shown ? stack->items[i].name : "...", indent + 4);
		size_t width = text_width(name) + (i ? 3 : 0);

		if (i && used + width > page_width(page)) {
			buffer_printf(page->out, "\n%*s", (int)indent + 1, "");
			used = indent + 1;
		}
		buffer_printf(page->out, "%s%s", i ? " < " : "", name);
		used += width;
		free(name);
	}
	page_gap(page);
}
