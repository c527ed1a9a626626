#include "ui/cli/complete.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/text.h"
#include "daemon/kept_reports.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"
#include "ui/cli/dtrace_flags.h"
#include "ui/cli/objects.h"

struct completion {
	const struct command *command;
	option_row_vec rows;
	char **words, **current;
	const char *kept; /* the start of the current word, which every candidate gets too */
	struct buffer *out;
};

/* A shell inserts a candidate without quoting it, so only words that need no quotes are offered. */
static bool is_harmless(const char *word)
{
	static const char plain[] =
	        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/=@";

	for (const char *at = word; *at; at++)
		if (isascii(*at) && !strchr(plain, *at))
			return false;
	char *shown = text_safe(word);
	bool is_same = strcmp(shown, word) == 0;

	free(shown);
	return is_same;
}

static void offer(const struct completion *completion, const char *word, const char *description)
{
	char *whole = mem_printf("%s%s", completion->kept, word);
	const char *typed = *completion->current;

	if (*word && starts_with(whole, typed) && is_harmless(whole)) {
		char *line = mem_strndup(description, strcspn(description, "\n"));

		buffer_printf(completion->out, "%s%s", whole, *line ? "\t" : "");
		text_add_safe(completion->out, line);
		buffer_printf(completion->out, "\n");
		free(line);
	}
	free(whole);
}

static bool is_command(const struct completion *completion, const char *name)
{
	return strcmp(completion->command->name, name) == 0;
}

static bool is_named(const struct option_row *row, const char *name)
{
	return row->name && strcmp(row->name, name) == 0;
}

static void offer_options(struct completion *completion)
{
	vec_foreach (row, &completion->rows) {
		completion->kept = "-";
		offer(completion, (char[]){(*row)->letter, '\0'}, (*row)->help);
		completion->kept = "--";
		offer(completion, (*row)->name ?: "", (*row)->help);
	}
}

static void offer_processes(const struct completion *completion, bool by_name)
{
	pid_vec pids = {0};
	kept_name_vec traces = {0};

	/* Every background trace has a kept report, whether or not it still runs. */
	if (!by_name && (is_command(completion, "stop") || is_command(completion, "status")))
		kept_list(&traces);
	else
		options_find_named(NULL, &pids);
	vec_foreach (trace, &traces)
		vec_push(&pids, trace->pid);
	vec_free(&traces);
	vec_foreach (pid, &pids) {
		char *program = process_name(*pid), number[16];

		snprintf(number, sizeof(number), "%d", *pid);
		offer(completion, by_name ? program : number, by_name ? "" : program);
		free(program);
	}
	vec_free(&pids);
}

/* The option in this word that takes a value, or NULL. Sets *value to the value if the word holds
 * it too, and otherwise to NULL. */
static const struct option_row *takes_value(const struct completion *completion, const char *word,
                                            const char **value)
{
	char *argv[] = {"sonde", (char *)word, NULL};
	struct scanner scanner;
	struct token token;

	scanner_start(&scanner, &completion->rows, argv);
	do
		token = scanner_next(&scanner);
	while (token.row && !token.row->value);
	scanner_free(&scanner);
	*value = token.value;
	return token.row;
}

/* The option that a word ends with, if that takes the next word as its value. */
static const struct option_row *awaits_value(const struct completion *completion, const char *word)
{
	const char *value;
	const struct option_row *row = takes_value(completion, word, &value);

	return value ? NULL : row;
}

/* The shell has not run a `$(pidof NAME)` yet, and bash gives it as two words. */
static void add_named(image_vec *images, const struct option_row *row, const char *value,
                      const char *next)
{
	char *both = mem_printf("%s %s", value, next ?: ""), name[256];
	pid_vec pids = {0};

	if (sscanf(both, "$(pidof %255[^) ]", name) == 1 ||
	    sscanf(both, "$(pgrep %255[^) ]", name) == 1)
		options_find_named(name, &pids);
	else if (is_named(row, "pid"))
		options_parse_pids(value, &pids, NULL);
	else
		options_find_named(value, &pids);
	if (pids.count)
		objects_add_process(images, pids.items[0], NULL, NULL);
	vec_free(&pids);
	free(both);
}

/* Finds the objects of the target on the line. Returns false if `sonde list` lacks its FILE. */
static bool find_images(const struct completion *completion, image_vec *images)
{
	bool lists = is_command(completion, "list"), found = false;

	for (char **word = completion->words + 2; *word && !found; word++) {
		const char *value;
		const struct option_row *row = takes_value(completion, *word, &value);

		if (word == completion->current)
			continue;
		if (row && (value || word[1])) {
			value = value ?: *++word;
			found = is_named(row, "pid") || is_named(row, "name");
			if (found)
				add_named(images, row, value, word[1]);
		} else if (strcmp(*word, "--") == 0 && word[1]) {
			found = true;
			objects_add_file(images, word[1], NULL);
		} else if (lists && **word != '-') {
			found = true;
			objects_add_file(images, *word, NULL);
		}
	}
	return found || !lists;
}

static void offer_functions(struct completion *completion, const image_vec *images)
{
	char *glob = mem_printf("%s*", *completion->current);
	struct pattern *pattern = pattern_parse(glob, NULL);
	char *object = NULL;

	if (pattern)
		object = mem_strndup(glob, strlen(glob) - strlen(pattern_function(pattern)));
	completion->kept = object;
	vec_foreach (img, images) {
		match_vec matches = {0};

		if (pattern && pattern_wants_object(pattern, image_path(*img)))
			pattern_match(pattern, *img, &matches);
		vec_foreach (match, &matches) {
			match->name[strcspn(match->name, "(<")] = '\0';
			offer(completion, match->name, "");
		}
		matches_free(&matches);
	}
	pattern_free(pattern);
	free(object);
	free(glob);
}

/* The next three functions return false where the shell should complete a file name. */

static bool complete_function(struct completion *completion)
{
	image_vec images = {0};
	bool found = find_images(completion, &images);

	offer_functions(completion, &images);
	objects_free(&images);
	return found;
}

static bool complete_value(struct completion *completion, const struct option_row *row)
{
	if (is_named(row, "pid") || is_named(row, "name"))
		offer_processes(completion, is_named(row, "name"));
	if (strcmp(row->value, "FUNCTION") == 0)
		return complete_function(completion);
	for (enum format format = 0; is_named(row, "format") && format_name(format); format++)
		offer(completion, format_name(format), "");
	if (strchr(row->value, '|')) {
		char *choices = mem_strdup(row->value);

		for (char *rest = choices; rest;)
			offer(completion, strsep(&rest, "|"), "");
		free(choices);
	}
	return strcmp(row->value, "FILE") != 0 && strcmp(row->value, "FOLDER") != 0;
}

static void offer_analyses(struct completion *completion)
{
	for (const struct command *const *command = commands(); *command; command++)
		if (command_analysis((*command)->name))
			offer(completion, (*command)->name, (*command)->summary);
}

static bool complete_word(struct completion *completion)
{
	const char *word = *completion->current;
	const struct option_row *operands = command_operands(completion->command);
	char *option = mem_strndup(word, strcspn(word, "="));
	bool joined = strchr(word, '=') && awaits_value(completion, option);
	const struct option_row *row =
	        awaits_value(completion, joined ? option : completion->current[-1]);
	const char *value = joined ? word + strlen(option) + 1 : word;
	const char *comma = row && is_named(row, "pid") ? strrchr(value, ',') : NULL;
	char *kept = mem_strndup(word, (size_t)((comma ? comma + 1 : value) - word));
	bool is_word = true;

	completion->kept = kept;
	if (row)
		is_word = complete_value(completion, row);
	else if (*word == '-' || !operands)
		offer_options(completion);
	else if (strcmp(operands->value, "ANALYSIS") == 0)
		offer_analyses(completion);
	else
		is_word = strcmp(operands->value, "FUNCTION") == 0 && complete_function(completion);
	free(option);
	free(kept);
	return is_word;
}

static const char *choose(struct completion *completion)
{
	char **words = completion->words;
	bool is_first = completion->current == words + 1;

	for (const struct command *const *command = commands(); is_first && *command; command++)
		offer(completion, (*command)->name, (*command)->summary);
	if (is_first && words[1][0] != '-')
		return "words";
	completion->command = words[1][0] == '-' ? &dtrace_command : command_find(words[1]);
	if (!completion->command)
		return "files";
	if (completion->command == &start_command && completion->current == words + 2)
		offer_analyses(completion);
	else if (completion->command == &start_command)
		completion->command = start_command_for(words + 2) ?: &start_command;
	command_options(completion->command, &completion->rows);
	if (completion->command == &dtrace_command && strcmp(completion->current[-1], "-c") == 0)
		return "commands";
	for (char **word = words + 2; word < completion->current; word++)
		if (strcmp(*word, "--") == 0)
			return word + 1 == completion->current ? "commands" : "files";
	return complete_word(completion) ? "words" : "files";
}

void complete(char **words, unsigned long index, struct buffer *out)
{
	struct buffer candidates = {0};
	struct completion completion = {.words = words, .kept = "", .out = &candidates};
	const char *kind = "files";
	size_t count = 0;

	while (words[count])
		count++;
	if (index >= 1 && index < count) {
		completion.current = words + index;
		kind = choose(&completion);
	}
	buffer_printf(out, "%s\n%s", kind, buffer_text(&candidates));
	buffer_free(&candidates);
	vec_free(&completion.rows);
}
