/* What the commands that time functions share. */
#pragma once
#include "analyses/timing/service.h"
#include "ui/cli/options.h"

enum {
	OPTIONS_TIMING = OPTION_ENGINE | OPTION_NO_AGENT | OPTION_TRUST_SECCOMP | OPTION_SLOWER |
	                 OPTION_MAX_OVERHEAD,
	UNATTENDED_OVERHEAD_PERCENT = 5, /* the default limit of top and start */
};

/* Fills config, which borrows from the options. Failure is a usage error. */
bool time_configure(const struct options *options, double default_overhead_percent,
                    struct time_config *config, struct error *err);
