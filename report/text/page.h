/* What the text reports are built from. Every string given to these may be untrusted. */
#pragma once
#include "base/text.h"
#include "report/report.h"

struct page {
	struct buffer *out;
	unsigned columns; /* of the terminal, or 0 for a file or a pipe */
	bool brief;       /* leave out what the viewer has just shown */
};

/* How many items to show: fewer on a terminal, where a person has to scroll through them. */
static inline size_t page_limit(const struct page *page, size_t on_terminal, size_t in_file)
{
	return page->columns ? on_terminal : in_file;
}

/* Adds a line with its control characters spelled out. On a terminal it is wrapped at spaces, and
 * the continuation lines are indented a little further than the first. */
void page_line(const struct page *page, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
void page_gap(const struct page *page);

/* Says how many more `things` there are and where to see them, unless `hidden` is 0. */
void page_more(const struct page *page, size_t hidden, const char *things);

/* Appends a bar and the spaces that make it `width` wide. Any count above 0 gets a sliver. */
void page_add_bar(struct buffer *out, uint64_t count, uint64_t most, unsigned width);

void page_histogram(const struct page *page, const struct histogram *histogram);

/* Adds a line for each frame, with its file and line number. */
void page_stack(const struct page *page, unsigned indent, const report_stack *stack);

/* Adds a label and then "inner < outer < ...". Continuation lines are indented past the label. */
void page_path(const struct page *page, const char *label, const report_stack *stack);

/* "1 call" or "2,000 calls", for nouns that take an s. */
struct counted {
	char text[64];
};

struct counted counted(uint64_t count, const char *noun);

/* part as a percentage of whole. */
struct text_number share_of(uint64_t part, uint64_t whole);
