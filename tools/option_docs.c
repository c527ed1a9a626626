/* Copies a page from standard input to standard output, and fills in what the tables of options
 * say. The text goes after a marker line (see `markers`), and replaces any table that was there.
 * The Makefile runs this on the manual page, and on the pages in docs/ for `make docs`. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/strings.h"
#include "ui/cli/dtrace_flags.h"
#include "ui/cli/shared_options.h"

#define command_foreach(command)                                                                   \
	for (const struct command *const *command = commands(); *command; command++)

typedef void markup(const char *text);

static void put_markdown(const char *text)
{
	for (; *text; text++)
		printf("%s%c", *text == '|' ? "\\" : "", *text);
}

/* Turns `code` into bold, and a link into its words. */
static void put_scdoc(const char *text)
{
	for (; *text; text++) {
		if (starts_with(text, "]("))
			text = strchr(text, ')');
		else if (*text != '[')
			putchar(*text == '`' ? '*' : *text);
	}
}

/* Underlines the words in capitals, which stand for values. */
static void put_scdoc_usage(const char *text)
{
	while (*text) {
		int capitals = (int)strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");

		if (capitals)
			printf("_%.*s_", capitals, text);
		else
			putchar(*text);
		text += capitals ?: 1;
	}
}

static void put_meaning(const struct option_row *row, markup *put)
{
	if (row->manual) {
		put(row->manual);
		return;
	}
	putchar(toupper(*row->help));
	put(row->help + 1);
	putchar('.');
}

static bool takes(const struct command *command, const struct option_row *wanted)
{
	option_row_vec rows = {0};
	bool found = false;

	command_options(command, &rows);
	vec_foreach (row, &rows)
		found |= *row == wanted;
	vec_free(&rows);
	return found;
}

static void put_commands_with(const struct option_row *row, const char *separator)
{
	const char *before = "";
	bool is_everywhere = true;

	command_foreach (command)
		is_everywhere &= takes(*command, row);
	if (is_everywhere) {
		printf(" all");
		return;
	}
	command_foreach (command) {
		if (takes(*command, row)) {
			printf("%s %s", before, (*command)->name);
			before = separator;
		}
	}
}

/* Calls `put` once for each table that a command has of its own. */
static void put_own_tables(void (*put)(const struct option_table *table))
{
	command_foreach (command) {
		const struct command *const *first = commands();

		while ((*first)->options != (*command)->options)
			first++;
		if (first == command && (*command)->options)
			put((*command)->options);
	}
}

/* ---- The manual page ---- */

static void put_entries(const struct option_table *table)
{
	bool needs_heading = table != &shared_options && table != dtrace_command.options;

	option_foreach (row, table) {
		if (!row->help)
			continue;
		if (needs_heading) {
			printf("\n## For");
			put_commands_with(row, ",");
			printf("\n");
			needs_heading = false;
		}
		printf("\n");
		if (row->letter)
			printf("*-%c*%s", row->letter, row->name ? ", " : "");
		if (row->name)
			printf("*--%s*", row->name);
		printf("%s", row->value ? " " : "");
		put_scdoc_usage(row->value ?: "");
		printf("\n\t");
		put_meaning(row, put_scdoc);
		printf("\n");
	}
}

static void put_synopsis(void)
{
	command_foreach (command) {
		printf("*sonde %s* ", (*command)->name);
		put_scdoc_usage((*command)->usage);
		printf("++\n");
	}
}

static void put_manual_options(void)
{
	put_entries(&shared_options);
	put_own_tables(put_entries);
}

static void put_manual_flags(void)
{
	put_entries(dtrace_command.options);
}

/* ---- The pages in docs/ ---- */

static void put_rows(const struct option_table *table)
{
	option_foreach (row, table) {
		if (!row->help)
			continue;
		printf("| `");
		if (row->letter)
			printf("-%c%s", row->letter, row->name ? "`, `" : "");
		if (row->name)
			printf("--%s", row->name);
		printf("%s", row->value ? " " : "");
		put_markdown(row->value ?: "");
		printf("` |");
		if (table != dtrace_command.options) {
			put_commands_with(row, "");
			printf(" |");
		}
		printf(" ");
		put_meaning(row, put_markdown);
		printf(" |\n");
	}
}

static void put_table_of_options(void)
{
	printf("| Option | Commands | Meaning |\n|---|---|---|\n");
	put_rows(&shared_options);
	put_own_tables(put_rows);
}

static void put_table_of_flags(void)
{
	printf("| Flag | Meaning |\n|---|---|\n");
	put_rows(dtrace_command.options);
}

static const struct {
	const char *line;
	void (*put)(void);
} markers[] = {
        {"; The usage of each command goes here.\n", put_synopsis},
        {"; The options go here.\n", put_manual_options},
        {"; The flags of D mode go here.\n", put_manual_flags},
        {"<!-- make docs writes the options here -->\n", put_table_of_options},
        {"<!-- make docs writes the flags of D mode here -->\n", put_table_of_flags},
};

int main(void)
{
	bool follows_marker = false;
	char *line = NULL;
	size_t size = 0;

	while (getline(&line, &size, stdin) > 0) {
		if (follows_marker && line[0] == '|')
			continue;
		follows_marker = false;
		fputs(line, stdout);
		for (size_t i = 0; i < ARRAY_SIZE(markers); i++) {
			if (strcmp(line, markers[i].line) == 0) {
				markers[i].put();
				follows_marker = true;
			}
		}
	}
	free(line);
	return fflush(stdout) != 0 || ferror(stdout) || ferror(stdin);
}
