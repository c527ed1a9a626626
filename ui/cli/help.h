/* The text of --help. Each of these appends to out. */
#pragma once

struct buffer;
struct command;

void help_overview(struct buffer *out);
void help_command(const struct command *command, struct buffer *out);
void help_d_mode(struct buffer *out);
