/* The commands: one for each analysis that declares one, and those that ui/cli defines itself. */
#pragma once
#include "base/command.h"
#include "ui/cli/scanner.h"
#include "ui/client/options.h"

extern const struct command top_command, list_command, report_command;
extern const struct command start_command, status_command, stop_command;

/* Every command, in the order of --help, and then NULL. */
const struct command *const *commands(void);
const struct command *command_find(const char *name); /* or NULL */

/* Appends the options that the command takes, shared or its own, in the order of its --help. */
void command_options(const struct command *command, option_row_vec *rows);

/* The row that gets the command's operands, or NULL if it takes none. */
const struct option_row *command_operands(const struct command *command);

/* Whether any command takes an option with this letter, if it is not 0, or with this name. */
bool commands_have_option(char letter, const char *name);

/* Runs options->command, and returns the exit status. */
int command_run(const struct options *options);
