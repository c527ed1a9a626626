/* What the text reports are built from. Every string given to these may be untrusted. */
#pragma once
#include "base/text.h"
#include "report/report.h"

struct page {
	struct buffer *out;
	unsigned columns; /* of the terminal, or 0 for a file or a pipe */
	bool brief;       /* see render_text_brief */
};

/* How many items to show: a terminal gets what a person will scroll through, a file more. */
static inline size_t page_limit(const struct page *page, size_t on_terminal, size_t in_file)
{
	return page->columns ? on_terminal : in_file;
}

/* Adds a line, made safe. On a terminal it is wrapped at spaces, and hangs from its indent. */
void page_line(const struct page *page, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
void page_gap(const struct page *page);

/* Says that `hidden` more things (a plural) exist, and where to see them, unless there are none. */
void page_more(const struct page *page, size_t hidden, const char *things);

void page_histogram(const struct page *page, const struct histogram *histogram);

/* A frame a line, each with its file and line. */
void page_stack(const struct page *page, unsigned indent, const report_stack *stack);

/* Adds "inner < outer < ..." after a label, which further lines hang from. */
void page_path(const struct page *page, const char *label, const report_stack *stack);

/* "1 call" or "2,000 calls", for nouns that take an s. */
struct counted {
	char text[64];
};

struct counted counted(uint64_t count, const char *noun);

/* part as a percentage of whole. */
struct text_number share_of(uint64_t part, uint64_t whole);
