#include "ui/client/series.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kind.h"

struct series {
	const struct options *options;
	char *folder;      /* absolute */
	VEC(char *) files; /* a ring of paths, once it is full */
	size_t written;
	uint64_t last_ms; /* in the newest file's name */
};

bool series_is_wanted(const char *path)
{
	struct stat folder;

	return path && *path && strcmp(path, "-") != 0 &&
	       (path[strlen(path) - 1] == '/' ||
	        (stat(path, &folder) == 0 && S_ISDIR(folder.st_mode)));
}

enum format series_format(const struct options *options)
{
	return options_given(options, "format") ? options->format : FORMAT_JSON;
}

struct series *series_open(const struct options *options, struct error *err)
{
	const char *path = options->output;
	char *folder = mkdir(path, 0777) == 0 || errno == EEXIST ? realpath(path, NULL) : NULL;

	if (folder && faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) == 0)
		return mem_dup(&(struct series){.options = options, .folder = folder},
		               sizeof(struct series));
	error_set_errno(err, errno, "cannot write into the folder '%s'", path);
	error_append(err, "; give -o one that you can write to");
	free(folder);
	return NULL;
}

/* The time is in UTC, so that the names sort in order across a change of the clocks. */
static char *path_for(struct series *series, const struct report *report)
{
	enum format format = series_format(series->options);
	const char *ending = format == FORMAT_TEXT       ? "txt"
	                     : format == FORMAT_PERFETTO ? "perfetto.json"
	                                                 : format_name(format);
	char when[sizeof("20260101T000000")] = "";
	struct tm parts;

	series->last_ms = MAX_OF(report->run.start_unix_ns / NS_PER_MS, series->last_ms + 1);
	if (gmtime_r(&(time_t){(time_t)(series->last_ms / 1000)}, &parts))
		strftime(when, sizeof(when), "%Y%m%dT%H%M%S", &parts);
	return mem_printf("%s/%s-%d-%s.%03uZ.%s", series->folder, report->kind->name,
	                  report->run.pids.count ? report->run.pids.items[0] : 0, when,
	                  (unsigned)(series->last_ms % 1000), ending);
}

/* Takes over the path. */
static void keep(struct series *series, char *path)
{
	uint64_t most = series->options->keep ?: SERIES_KEPT_BY_DEFAULT;

	if (series->written < most) {
		vec_push(&series->files, path);
	} else {
		char **oldest = &series->files.items[series->written % most];

		unlink(*oldest);
		free(*oldest);
		*oldest = path;
	}
	series->written++;
}

bool series_write(struct series *series, struct report *interval, struct error *err)
{
	const struct options *options = series->options;

	interval->run.start_unix_ns += interval->interval_start_ns;
	interval->interval_start_ns = 0;
	interval->is_interval = false;
	char *path = path_for(series, interval);
	struct output *output = output_open(path, series_format(options), err);

	if (output)
		output_shape(output, options->lines, options->tree, &options->narrowing);
	bool ok = output && output_report(output, interval, err);

	output_close(output);
	if (ok) {
		keep(series, path);
		return true;
	}
	/* The same words each time make one warning, and not one for each file. */
	if (err->code > 0)
		error_set_errno(err, err->code, "cannot write into the folder '%s'",
		                series->folder);
	free(path);
	return false;
}

size_t series_written(const struct series *series)
{
	return series->written;
}

void series_close(struct series *series)
{
	if (!series)
		return;
	vec_free_with_items(&series->files);
	free(series->folder);
	free(series);
}
