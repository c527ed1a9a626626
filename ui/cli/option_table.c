#include "ui/cli/option_table.h"

#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

enum {
	MIN_INTERVAL_MS = 10,
	HELP_COLUMN = 30,
};

static bool parse_flag(const char *text, void *field, struct error *err)
{
	(void)text, (void)err;
	*(bool *)field = true;
	return true;
}

static bool parse_word(const char *text, void *field, struct error *err)
{
	*(const char **)field = text;
	return *text || error_set(err, "the value is empty");
}

static bool parse_words(const char *text, void *field, struct error *err)
{
	vec_push((word_vec *)field, text);
	return *text || error_set(err, "the value is empty");
}

static bool parse_pids(const char *text, void *field, struct error *err)
{
	return options_parse_pids(text, field, err);
}

static bool parse_time(const char *text, void *field, struct error *err)
{
	return text_parse_duration(text, field, err);
}

static bool parse_duration(const char *text, void *field, struct error *err)
{
	return parse_time(text, field, err) &&
	       (*(uint64_t *)field > 0 || error_set(err, "the time must be more than 0"));
}

/* Zero means "not given" from here on, and no call is faster than a nanosecond. */
static bool parse_threshold(const char *text, void *field, struct error *err)
{
	uint64_t *ns = field;

	if (!parse_time(text, ns, err))
		return false;
	*ns += *ns == 0;
	return true;
}

static bool parse_interval(const char *text, void *field, struct error *err)
{
	return parse_time(text, field, err) &&
	       (*(uint64_t *)field >= MIN_INTERVAL_MS * NS_PER_MS ||
	        error_set(err, "the shortest interval is %dms", MIN_INTERVAL_MS));
}

static bool parse_percent(const char *text, void *field, struct error *err)
{
	return text_parse_percent(text, field, err);
}

static bool parse_hz(const char *text, void *field, struct error *err)
{
	uint64_t *hz = field;

	return text_parse_count(text, hz, err) &&
	       ((*hz >= 1 && *hz <= SAMPLER_HZ_MAX) ||
	        error_set(err, "the rate is from 1 to %d", SAMPLER_HZ_MAX));
}

static bool parse_format(const char *text, void *field, struct error *err)
{
	return format_parse(text, field, err);
}

static bool parse_json(const char *text, void *field, struct error *err)
{
	(void)text;
	return parse_format("json", field, err);
}

static bool parse_engine(const char *text, void *field, struct error *err)
{
	*(bool *)field = strcmp(text, "trap") == 0;
	return *(bool *)field || strcmp(text, "auto") == 0 ||
	       error_set(err, "there is no engine '%s'; choose auto or trap", text);
}

static bool parse_sampler(const char *text, void *field, struct error *err)
{
	enum sampler_method *method = field;

	*method = strcmp(text, "perf") == 0     ? SAMPLER_PERF_EVENT
	          : strcmp(text, "ptrace") == 0 ? SAMPLER_PTRACE
	                                        : SAMPLER_AUTO;
	return *method != SAMPLER_AUTO || strcmp(text, "auto") == 0 ||
	       error_set(err, "there is no sampler '%s'; choose auto, perf or ptrace", text);
}

static bool parse_measure(const char *text, void *field, struct error *err)
{
	for (enum diff_measure measure = 0; measure < DIFF_MEASURES; measure++) {
		if (strcmp(text, diff_measure_name(measure)) == 0) {
			*(enum diff_measure *)field = measure;
			return true;
		}
	}
	return error_set(err, "there is no figure '%s'; choose p50, p90, p99 or mean", text);
}

#define FIELD(name) offsetof(struct options, name)

const struct option_spec option_table[] = {
        {OPTION_PID, 'p', "pid", "PID...", parse_pids, FIELD(pids),
         "running processes, as pidof or pgrep print them"},
        {OPTION_NAME, 0, "name", "PROGRAM", parse_words, FIELD(names),
         "the running processes of that name"},
        {OPTION_FOLLOW, 'f', "follow", NULL, parse_flag, FIELD(follow),
         "trace children too, across fork and exec"},
        {OPTION_DURATION, 'd', "duration", "TIME", parse_duration, FIELD(duration_ns),
         "detach after that long: 10, 1.5s, 200ms, 2m"},
        {OPTION_INTERVAL, 'i', "interval", "TIME", parse_interval, FIELD(interval_ns),
         "also report at that interval"},
        {OPTION_OUTPUT, 'o', "output", "FILE", parse_word, FIELD(output),
         "write the report there, not to standard output"},
        {OPTION_FORMAT, 0, "format", "FORMAT", parse_format, FIELD(format),
         "text, json, csv, openmetrics, and where they\napply folded, pprof, perfetto, html"},
        {OPTION_JSON, 0, "json", NULL, parse_json, FIELD(format), "write JSON"},
        {OPTION_ENGINE, 0, "engine", "auto|trap", parse_engine, FIELD(trap_only),
         "trap plants int3 only, and no jumps"},
        {OPTION_NO_AGENT, 0, "no-agent", NULL, parse_flag, FIELD(no_agent),
         "map nothing into the target; time calls by int3"},
        {OPTION_TRUST_SECCOMP, 0, "trust-seccomp", NULL, parse_flag, FIELD(trust_seccomp),
         "go ahead under an unreadable seccomp filter"},
        {OPTION_SLOWER, 0, "slower", "TIME", parse_threshold, FIELD(slower_ns),
         "keep slower calls, with stack and arguments"},
        {OPTION_MAX_OVERHEAD, 0, "max-overhead", "PERCENT", parse_percent,
         FIELD(max_overhead_percent), "pause the costliest probes to stay below that"},
        {OPTION_ALL, 0, "all", NULL, parse_flag, FIELD(all),
         "record every lock event, contended or not"},
        {OPTION_ACQUIRE, 0, "acquire", "FUNCTION", parse_words, FIELD(acquire),
         "takes the lock that is its first argument"},
        {OPTION_RELEASE, 0, "release", "FUNCTION", parse_words, FIELD(release),
         "releases the lock that is its first argument"},
        {OPTION_HZ, 0, "hz", "N", parse_hz, FIELD(hz),
         "samples a second, for each thread; 99 by default"},
        {OPTION_WALL, 0, "wall", NULL, parse_flag, FIELD(wall), "sample waiting threads too"},
        {OPTION_SAMPLER, 0, "sampler", "auto|perf|ptrace", parse_sampler, FIELD(sampler),
         "perf events where allowed, else ptrace stops"},
        {OPTION_DIFF, 0, "diff", NULL, parse_flag, FIELD(diff),
         "show what changed between two reports"},
        {OPTION_FAIL_OVER, 0, "fail-over", "PERCENT", parse_percent, FIELD(fail_over_percent),
         "with --diff, fail if anything got that much slower"},
        {OPTION_BY, 0, "by", "p50|p90|p99|mean", parse_measure, FIELD(measure),
         "with --diff, the figure to compare; p50 by default"},
        {OPTION_ASCII, 0, "ascii", NULL, parse_flag, FIELD(ascii), "draw with ASCII only"},
        {OPTION_HELP, 'h', "help", NULL, parse_flag, FIELD(help), "show this help"},
        {0},
};

const struct option_spec *option_by_name(const struct option_spec *table, const char *name)
{
	option_foreach (spec, table)
		if (spec->name && strcmp(spec->name, name) == 0)
			return spec;
	return NULL;
}

const struct option_spec *option_by_letter(const struct option_spec *table, char letter)
{
	option_foreach (spec, table)
		if (letter && spec->letter == letter)
			return spec;
	return NULL;
}

bool spec_set(const struct option_spec *spec, const char *spelling, const char *value,
              struct options *options, struct error *err)
{
	struct error cause;

	options->given |= spec->bit;
	return spec->parse(value, (char *)options + spec->offset, &cause) ||
	       error_set(err, "%s: %s", spelling, cause.message);
}

void option_add_help(const struct option_spec *spec, struct buffer *out)
{
	size_t start = out->size;

	if (spec->letter)
		buffer_printf(out, "  -%c%s", spec->letter, spec->name ? ", " : "");
	if (spec->name)
		buffer_printf(out, "%s--%s", spec->letter ? "" : "      ", spec->name);
	if (spec->value)
		buffer_printf(out, " %s", spec->value);
	for (const char *line = spec->help; *line; start = out->size) {
		int length = (int)strcspn(line, "\n");

		if (out->size - start >= HELP_COLUMN) {
			buffer_printf(out, "\n");
			continue;
		}
		buffer_printf(out, "%*s%.*s\n", HELP_COLUMN - (int)(out->size - start), "", length,
		              line);
		line += length + (line[length] == '\n');
	}
}
