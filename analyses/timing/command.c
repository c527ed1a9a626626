/* The command `sonde time`, and the options that `top` and `start` share with it. */
#include "base/command.h"

#include "analyses/timing/service.h"
#include "base/macros.h"
#include "base/text.h"
#include "stacks/runtimes.h"
#include "symbols/lookup/pattern.h"

/* In the config 0 means "not given", so a threshold of 0 becomes 1 ns. No call is faster. */
static bool parse_threshold(const char *text, void *field, struct error *err)
{
	uint64_t *ns = field;

	if (!text_parse_duration(text, ns, err))
		return false;
	*ns = MAX_OF(*ns, 1);
	return true;
}

static bool check(const void *config, struct error *err)
{
	return patterns_check(&((const struct time_config *)config)->patterns, err);
}

#define AT(field) .offset = offsetof(struct time_config, field)

static const struct option_row rows[] = {
        {"functions", .type = OPTION_WORDS, AT(patterns), .value = "FUNCTION"},
        {"inlined", .type = OPTION_FLAG, AT(options.inlined), .help = "probe inlined copies too",
         .manual = "Probe the functions' [inlined copies](inlined.md#inlined-functions) too."},
        {"slower", .type = OPTION_DURATION, AT(options.slower_ns), .value = "TIME",
         .parse = parse_threshold, .help = "keep slower calls, with stack and arguments",
         .manual = "Keep [calls slower than that](slow-calls.md), with thread, stack, arguments "
                   "and return value."},
        {"why", .type = OPTION_FLAG, AT(options.why), .help = "say where slow calls' time went",
         .manual = "Say [where the time of each slow call went](why.md): running, waiting for a "
                   "processor, or blocked, and on what. Without `--slower`, a call is slow from 1 "
                   "ms on, and its arguments are not kept."},
        {"max-overhead", .type = OPTION_PERCENT, AT(options.max_overhead_percent),
         .value = "PERCENT", .help = "pause the costliest probes to stay below that",
         .manual = "Pause the costliest probes to keep the [overhead](commands.md#overhead) below "
                   "that, and say so. The default is 5 for `top` and `start`, while `time` only "
                   "warns; 0 is no limit. `start` tries a paused probe again once the target has "
                   "made up for its cost."},
        RUNTIMES_NATIVE_OPTION(offsetof(struct time_config, options.native)),
        {"retries", .type = OPTION_FLAG, AT(options.retries)},
};

const struct option_table time_options = {rows, ARRAY_SIZE(rows), sizeof(struct time_config),
                                          check};

const struct command time_command = {
        .name = "time",
        .usage = "[OPTIONS] FUNCTION... TARGET",
        .summary = "count and time the calls of some functions",
        .details = "Reports when the target exits, after -d, or on Ctrl-C.\n",
        .examples = "  sonde time malloc free -- ls -l\n"
                    "  sonde time -p $(pidof redis-server) '*Command' -d 10\n"
                    "  sonde time parse.c:120 parse.c:120-140 -- ./parser\n"
                    "  sonde time --slower 1ms 'libc:*sleep' -- sleep 0.1\n"
                    "  sonde time --why -p $(pidof redis-server) processCommand -d 10\n"
                    "  sudo sonde time 'kernel:vfs_*' --system -d 10\n",
        .shared = TIME_SHARED,
        .options = &time_options,
        .operands = "functions",
        .needs_operand = true,
        .needs_target = true,
        .launches = true,
};
