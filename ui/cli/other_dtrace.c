#include "ui/cli/other_dtrace.h"

#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OTHER_DTRACE "/usr/bin/dtrace"

static bool has_flag(char **argv, const char *flag)
{
	while (*argv && strcmp(*argv, "--") != 0 && strcmp(*argv, flag) != 0)
		argv++;
	return *argv && strcmp(*argv, flag) == 0;
}

void other_dtrace_run_for_build(char **argv)
{
	struct stat other, self;

	if ((has_flag(argv, "-h") || has_flag(argv, "-G")) && has_flag(argv, "-s") &&
	    stat(OTHER_DTRACE, &other) == 0 && stat("/proc/self/exe", &self) == 0 &&
	    (other.st_dev != self.st_dev || other.st_ino != self.st_ino))
		execv(OTHER_DTRACE, argv);
}
