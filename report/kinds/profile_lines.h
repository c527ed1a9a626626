/* A profile by lines of source: their shares, and their text. */
#pragma once
#include "report/kinds/profile.h"

/* It borrows from the samples. */
struct line_share {
	const char *file, *function;
	uint32_t line;
	uint64_t total; /* samples with it on the stack, each counted once */
};

typedef VEC(struct line_share) line_shares; /* by file and line; release with vec_free() */

line_shares shares_by_line(const report_samples *samples);

/* Names each frame that has a line "file.c:12 function", so that every format ranks lines. */
void profile_name_lines(struct report *report);

/* The profile's entry for a file, or NULL. */
struct report_source *profile_find_source(const struct report_profile *profile, const char *file);

/* Returns an O_PATH descriptor of a source file, which the caller closes; or -1. */
typedef int source_finder(void *context, const char *file);

/* Gives the profile's sources the text around their sampled lines, or the reason why they have
 * none. It reads the hottest files only, and skips those that have text already. A NULL finder
 * looks in sonde's own file system. */
void profile_read_sources(struct report *report, source_finder *find, void *context);
