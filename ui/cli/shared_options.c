#include "ui/cli/shared_options.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"
#include "ui/client/options.h"

enum {
	MIN_INTERVAL_MS = 10
};

static bool parse_pids(const char *text, void *field, struct error *err)
{
	return options_parse_pids(text, field, err);
}

static bool parse_interval(const char *text, void *field, struct error *err)
{
	return text_parse_duration(text, field, err) &&
	       (*(uint64_t *)field >= MIN_INTERVAL_MS * NS_PER_MS ||
	        error_set(err, "the shortest interval is %dms", MIN_INTERVAL_MS));
}

static bool parse_keep(const char *text, void *field, struct error *err)
{
	return text_parse_count(text, field, err) &&
	       (*(uint64_t *)field || error_set(err, "at least one file must be kept"));
}

/* --json has no value. */
static bool parse_format(const char *text, void *field, struct error *err)
{
	return format_parse(text ?: "json", field, err);
}

#define AT(field) .offset = offsetof(struct options, field)

/* These never travel as JSON, so a row with a parser of its own needs no type. */
static const struct option_row rows[] = {
        {"pid", 'p', AT(pids), .value = "PID...", .parse = parse_pids,
         .help = "running processes, as pidof or pgrep print them",
         .manual = "Running processes, separated by spaces, newlines or commas. Their figures add "
                   "up."},
        {"name", .type = OPTION_WORDS, AT(names), .value = "PROGRAM",
         .help = "the running processes of that name",
         .manual = "The running processes of that [name](commands.md#targets): every user's for "
                   "root, else your own."},
        {"system", .type = OPTION_FLAG, AT(system),
         .help = "every process, and the kernel; needs root",
         .manual =
                 "The whole system, through the [kernel engine](kernel.md), which needs root. With "
                 "`-- COMMAND`, the trace lasts as long as that does."},
        {"follow", 'f', OPTION_FLAG, AT(follow), .help = "trace children too, across fork and exec",
         .manual = "Trace children too, those already running included, across fork and exec."},
        {"no-follow", .type = OPTION_FLAG, AT(no_follow), .help = "leave a server's workers out",
         .manual =
                 "Leave out the [workers](viewer.md#workers), which the viewer otherwise follows."},
        {"duration", 'd', OPTION_DURATION, AT(duration_ns), .value = "TIME",
         .help = "detach after that long: 10, 1.5s, 200ms, 2m",
         .manual = "Detach and report after that long; 0 is no limit. A launched command runs on, "
                   "and sonde waits for it."},
        {"interval", 'i', AT(interval_ns), .value = "TIME", .parse = parse_interval,
         .help = "also report at that interval",
         .manual = "Also report at that interval, of 10 ms or more: as text, the interval's "
                   "figures; in other formats, the totals so far."},
        {"output", 'o', OPTION_WORD, AT(output), .value = "FILE",
         .help = "write the report there, not to standard output",
         .manual = "Write the report there, not to standard output. If that fails at the end of a "
                   "trace, the report goes to standard error."},
        {"keep", AT(keep), .value = "N", .parse = parse_keep,
         .help = "the files to keep in a folder; 1440 by default",
         .manual = "Keep only that many of the newest [files of "
                   "intervals](background.md#a-file-for-each-interval). The default is 1440."},
        {"format", AT(format), .value = "FORMAT", .parse = parse_format,
         .help = "text, json, csv, openmetrics, and where they\n"
                 "apply folded, pprof, perfetto, html",
         .manual = "The [format](reports.md#formats) is text, json, csv or openmetrics; where they "
                   "apply, folded, pprof, perfetto or html. `list` takes text, json or csv, "
                   "and `report --diff` those or html."},
        {"json", AT(format), .parse = parse_format, .help = "write JSON",
         .manual = "The same as `--format json`."},
        {"lines", .type = OPTION_FLAG, AT(lines), .help = "rank source lines, not functions",
         .manual = "Rank the [source lines](profile.md#lines) of a profile or a heap, not its "
                   "functions."},
        {"tree", .type = OPTION_FLAG, AT(tree), .help = "show a call tree, not a list of paths",
         .manual = "Show a [call tree](profile.md#the-call-tree) from the top, and no list of "
                   "paths."},
        {"focus", .type = OPTION_WORDS, AT(narrowing.focus), .value = "GLOB",
         .help = "keep only the stacks with such a frame",
         .manual = "[Keep only](profile.md#narrowing) the stacks that have such a frame. If given "
                   "several times, one of them will do."},
        {"ignore", .type = OPTION_WORDS, AT(narrowing.ignore), .value = "GLOB",
         .help = "leave out the stacks with such a frame",
         .manual = "Leave out the stacks that have such a frame. It may be given several times."},
        {"thread", .type = OPTION_WORDS, AT(narrowing.threads), .value = "GLOB",
         .help = "keep only the threads with such a name or id",
         .manual = "Keep only the threads with such a name or id. If given several times, one of "
                   "them will do."},
        {"engine", .type = OPTION_CHOICE, AT(trap_only), .value = "auto|trap",
         .help = "trap plants int3 only, and no jumps",
         .manual = "With `trap`, plant int3 only, and no jumps."},
        {"no-agent", .type = OPTION_FLAG, AT(no_agent),
         .help = "map nothing into the target; time calls by int3",
         .manual = "Map nothing into the target, for one that [can hold no "
                   "code](safety.md#targets-that-can-hold-no-code). Every probe is an int3, which "
                   "kills the target if sonde dies by SIGKILL."},
        {"trust-seccomp", .type = OPTION_FLAG, AT(trust_seccomp),
         .help = "go ahead under an unreadable seccomp filter",
         .manual = "Go ahead under a [seccomp filter](safety.md#sandboxes-and-containers) that "
                   "sonde cannot read. If the filter kills for one of sonde's system calls, the "
                   "target dies."},
        {"ascii", .type = OPTION_FLAG, AT(ascii), .help = "draw with ASCII only"},
        {"help", 'h', OPTION_FLAG, AT(help), .help = "show this help",
         .manual = "Print the command's help. `sonde --version` prints the version."},
};

const struct option_table shared_options = {.rows = rows, .count = ARRAY_SIZE(rows)};
