/* The commands. Each is defined in the file that runs it, and listed in main.c. */
#pragma once
#include "ui/cli/options.h"

extern const struct command time_command;
extern const struct command top_command;
extern const struct command locks_command;
extern const struct command profile_command;
extern const struct command list_command;
extern const struct command report_command;
extern const struct command start_command;
extern const struct command status_command;
extern const struct command stop_command;
