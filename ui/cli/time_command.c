#include "ui/cli/time_command.h"

#include "base/error.h"
#include "ui/cli/commands.h"
#include "ui/client/say.h"
#include "ui/client/trace_run.h"

bool time_configure(const struct options *options, double default_overhead_percent,
                    struct time_config *config, struct error *err)
{
	*config = (struct time_config){
	        .patterns = options->operands.items,
	        .pattern_count = options->operands.count,
	        .options.slower_ns = options->slower_ns,
	        .options.max_overhead_percent = options->given & OPTION_MAX_OVERHEAD
	                                                ? options->max_overhead_percent
	                                                : default_overhead_percent,
	        .follow = options->follow,
	};
	return options_check_patterns(&options->operands, err);
}

static int run_time(const struct options *options)
{
	struct time_config config;
	struct error err;

	if (!time_configure(options, 0, &config, &err))
		return say_usage(options->command, "%s", err.message);
	return trace_run(&(struct trace_plan){
	        .options = options, .service = &time_service, .config = &config});
}

const struct command time_command = {
        .name = "time",
        .usage = "[OPTIONS] FUNCTION... TARGET",
        .summary = "count and time the calls of some functions",
        .details = "Reports when the target exits, after -d, or on Ctrl-C.\n",
        .examples = "  sonde time malloc free -- ls -l\n"
                    "  sonde time -p $(pidof redis-server) '*Command' -d 10\n"
                    "  sonde time --slower 1ms 'libc:*sleep' -- sleep 0.1\n",
        .options = OPTIONS_TRACE | OPTIONS_TIMING,
        .operand = "FUNCTION",
        .needs_operand = true,
        .needs_target = true,
        .run = run_time,
};
