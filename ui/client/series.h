/* A folder that gets a file for each interval of a trace. Only the newest files are kept, and none
 * is ever removed that this series did not write. */
#pragma once
#include "ui/client/options.h"

struct series;

enum {
	SERIES_KEPT_BY_DEFAULT = 1440 /* a day of minutes */
};

/* Whether the path of -o names a folder: one that exists, or any path that ends with a slash. */
bool series_is_wanted(const char *path);

/* The format of its files: JSON, unless the options give one. */
enum format series_format(const struct options *options);

/* Makes the folder if need be, and checks that it can be written. The series borrows the options,
 * and outlives a change of directory. On failure returns NULL and fills err. */
struct series *series_open(const struct options *options, struct error *err);

/* Writes a report from report_subtract as one of a run that is just that interval. */
bool series_write(struct series *series, struct report *interval, struct error *err);

size_t series_written(const struct series *series); /* how many intervals, kept or not */

void series_close(struct series *series); /* accepts NULL */
