#include "ui/cli/help.h"

#include <string.h>

#include "base/buffer.h"
#include "ui/cli/commands.h"
#include "ui/cli/dtrace_flags.h"

enum {
	HELP_COLUMN = 30
};

void help_overview(struct buffer *out)
{
	buffer_printf(out, "sonde times the functions of a running program, with no rebuild, "
	                   "restart or root.\n\n"
	                   "usage: sonde COMMAND [OPTIONS] ...\n"
	                   "       sonde -n PROGRAM | -s FILE | -l ...   D scripts, with the flags "
	                   "of dtrace(1)\n\nCommands:\n");
	for (const struct command *const *command = commands(); *command; command++)
		buffer_printf(out, "  %-9s%s\n", (*command)->name, (*command)->summary);
	buffer_printf(out,
	              "\nExamples:\n"
	              "  sonde top\n"
	              "  sonde time malloc free -- ls -l\n"
	              "  sonde time -p $(pidof redis-server) '*Command' -d 10\n"
	              "  sonde -n 'syscall:::entry { @[probefunc] = count(); }' -c ls\n"
	              "\n'sonde COMMAND --help' has a command's options, and 'sonde -n --help' "
	              "those of\nD scripts. 'sonde --version' prints the version.\n");
}

static void add_option(const struct option_row *row, struct buffer *out)
{
	size_t start = out->size;

	if (row->letter)
		buffer_printf(out, "  -%c%s", row->letter, row->name ? ", " : "");
	if (row->name)
		buffer_printf(out, "%s--%s", row->letter ? "" : "      ", row->name);
	if (row->value)
		buffer_printf(out, " %s", row->value);
	for (const char *line = row->help; *line; start = out->size) {
		int length = (int)strcspn(line, "\n");

		if (out->size - start >= HELP_COLUMN) {
			buffer_printf(out, "\n");
			continue;
		}
		buffer_printf(out, "%*s%.*s\n", HELP_COLUMN - (int)(out->size - start), "", length,
		              line);
		line += length + (line[length] == '\n');
	}
}

void help_command(const struct command *command, struct buffer *out)
{
	option_row_vec rows = {0};

	buffer_printf(out, "sonde %s: %s\n\nusage: sonde %s %s\n\n", command->name,
	              command->summary, command->name, command->usage);
	if (command->details)
		buffer_printf(out, "%s\n", command->details);
	if (strstr(command->usage, "FUNCTION"))
		buffer_printf(out, "FUNCTION is [OBJECT:]GLOB, on raw or demangled names, or "
		                   "OBJECT:0xADDRESS.\n");
	if (command->launches)
		buffer_printf(out, "TARGET is -p PID..., --name PROGRAM or -- COMMAND ARG...\n");
	buffer_printf(out, "%sOptions:\n", out->data[out->size - 2] == '\n' ? "" : "\n");
	command_options(command, &rows);
	vec_foreach (row, &rows)
		add_option(*row, out);
	vec_free(&rows);
	buffer_printf(out, "\nExamples:\n%s", command->examples);
}

void help_d_mode(struct buffer *out)
{
	buffer_printf(out, "usage: sonde %s %s\n\n%s\nOptions:\n", dtrace_command.name,
	              dtrace_command.usage, dtrace_command.details);
	option_foreach (row, dtrace_command.options)
		add_option(row, out);
	buffer_printf(out, "\nExamples:\n%s", dtrace_command.examples);
}
