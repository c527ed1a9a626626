/* Reads the command line of any command but D mode. */
#pragma once
#include "ui/cli/commands.h"

/* argv starts with the command's name, and ends with NULL. Failure is a usage error. Free the
 * options either way. */
bool command_line_read(const struct command *command, char **argv, struct options *options,
                       struct error *err);
void command_line_free(struct options *options);

/* Stores an option's value, in the shared options or in the command's own config. The error
 * starts with the option's spelling. */
bool command_line_set(const struct token *token, struct options *options, struct error *err);
