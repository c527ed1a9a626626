/* sonde profile. */
#include "analyses/profile/service.h"
#include "ui/cli/commands.h"
#include "ui/client/trace_run.h"

static int run_profile(const struct options *options)
{
	struct profile_config config = {.hz = options->hz,
	                                .wall = options->wall,
	                                .follow = options->follow,
	                                .method = options->sampler};

	return trace_run(&(struct trace_plan){
	        .options = options, .service = &profile_service, .config = &config});
}

const struct command profile_command = {
        .name = "profile",
        .usage = "[OPTIONS] TARGET",
        .summary = "sample stacks, to show where the time goes",
        .details =
                "Needs no frame pointers. Reports when the target exits, after -d, or on Ctrl-C.\n",
        .examples = "  sonde profile -p $(pidof redis-server) -d 10\n"
                    "  sonde profile --wall -- sleep 1\n"
                    "  sonde profile --format folded -o gzip.folded -- gzip -k big.tar\n",
        .options = OPTIONS_TRACE | OPTION_HZ | OPTION_WALL | OPTION_SAMPLER,
        .needs_target = true,
        .run = run_profile,
};
