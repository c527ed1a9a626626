/* The commands: one for each analysis that declares one, and those that ui/cli defines itself. */
#pragma once
#include "base/command.h"
#include "ui/cli/scanner.h"
#include "ui/client/options.h"

struct service;

extern const struct command top_command, list_command, report_command;
extern const struct command start_command, status_command, stop_command;

/* Every command, in the order of --help, and then NULL. */
const struct command *const *commands(void);
const struct command *command_find(const char *name); /* or NULL */

/* The service of that name if it has a command and a kind of report, and so can run in the
 * background; else NULL. */
const struct service *command_analysis(const char *name);

/* `sonde start` takes the options of the analysis that its first word names. If `words`, which
 * follow "start", begin with one, this returns the command that reads the rest; else NULL. */
const struct command *start_command_for(char *const *words);

/* Appends the options that the command takes, shared or its own, in the order of its --help. */
void command_options(const struct command *command, option_row_vec *rows);

/* The row that gets the command's operands, or NULL if it takes none. */
const struct option_row *command_operands(const struct command *command);

/* Whether any command takes an option with this letter, if it is not 0, or with this name. */
bool commands_have_option(char letter, const char *name);

/* Reads one or more saved reports, and merges them into *sum, which is overwritten. */
bool reports_load(const word_vec *paths, struct report *sum, struct error *err);

/* Runs options->command, and returns the exit status. */
int command_run(const struct options *options);
