#include "ui/cli/complete.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/kept_reports.h"
#include "symbols/image.h"
#include "symbols/pattern.h"
#include "ui/cli/dtrace_flags.h"
#include "ui/cli/objects.h"
#include "ui/cli/option_table.h"

struct completion {
	const struct command *command; /* NULL in D mode */
	const struct option_spec *table;
	char **words, **current;
	const char *kept; /* the start of the current word, which every candidate gets too */
	struct buffer *out;
};

/* A shell puts a candidate on the command line as it is. */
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

	if (*word && strncmp(whole, typed, strlen(typed)) == 0 && is_harmless(whole)) {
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
	return completion->command && strcmp(completion->command->name, name) == 0;
}

static void offer_options(struct completion *completion)
{
	option_foreach (spec, completion->table) {
		if (completion->command && !command_takes(completion->command, spec->bit))
			continue;
		completion->kept = "-";
		offer(completion, (char[]){spec->letter, '\0'}, spec->help);
		completion->kept = "--";
		offer(completion, spec->name ?: "", spec->help);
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

/* The word's option that takes a value, or NULL. *value is that value if the word holds it too. */
static const struct option_spec *takes_value(const struct completion *completion, const char *word,
                                             const char **value)
{
	const struct option_spec *spec;

	*value = NULL;
	if (word[0] != '-')
		return NULL;
	if (word[1] == '-') {
		const char *end = strchrnul(word, '=');
		char *name = mem_strndup(word + 2, (size_t)(end - word) - 2);

		spec = option_by_name(completion->table, name);
		free(name);
		*value = *end ? end + 1 : NULL;
		return spec && spec->value ? spec : NULL;
	}
	while ((spec = option_by_letter(completion->table, *++word)) && !spec->value)
		continue;
	*value = spec && word[1] ? word + 1 : NULL;
	return spec;
}

/* The option that a word ends with, if that takes the next word as its value. */
static const struct option_spec *awaits_value(const struct completion *completion, const char *word)
{
	const char *value;
	const struct option_spec *spec = takes_value(completion, word, &value);

	return value ? NULL : spec;
}

/* The shell has not run a `$(pidof NAME)` yet, and bash gives it as two words. */
static void add_named(image_vec *images, enum option_bit bit, const char *value, const char *next)
{
	char *both = mem_printf("%s %s", value, next ?: ""), name[256];
	pid_vec pids = {0};

	if (sscanf(both, "$(pidof %255[^) ]", name) == 1 ||
	    sscanf(both, "$(pgrep %255[^) ]", name) == 1)
		options_find_named(name, &pids);
	else if (bit == OPTION_PID)
		options_parse_pids(value, &pids, NULL);
	else if (bit == OPTION_NAME)
		options_find_named(value, &pids);
	if (pids.count)
		objects_add_process(images, pids.items[0], NULL, NULL);
	vec_free(&pids);
	free(both);
}

/* False if the line names no target, nor a file to list. */
static bool find_images(const struct completion *completion, image_vec *images)
{
	bool lists = is_command(completion, "list"), found = false;

	for (char **word = completion->words + 2; *word && !found; word++) {
		const char *value;
		const struct option_spec *spec = takes_value(completion, *word, &value);

		if (word == completion->current)
			continue;
		if (spec && (value || word[1])) {
			value = value ?: *++word;
			found = spec->bit & OPTIONS_TARGET;
			if (found)
				add_named(images, spec->bit, value, word[1]);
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

/* These return false where a file is wanted. */

static bool complete_function(struct completion *completion)
{
	image_vec images = {0};
	bool found = find_images(completion, &images);

	offer_functions(completion, &images);
	objects_free(&images);
	return found;
}

static bool complete_value(struct completion *completion, const struct option_spec *spec)
{
	if (spec->bit & OPTIONS_TARGET)
		offer_processes(completion, spec->bit == OPTION_NAME);
	if (strcmp(spec->value, "FUNCTION") == 0)
		return complete_function(completion);
	for (enum format format = 0; spec->bit == OPTION_FORMAT && format_name(format); format++)
		offer(completion, format_name(format), "");
	if (strchr(spec->value, '|')) {
		char *choices = mem_strdup(spec->value);

		for (char *rest = choices; rest;)
			offer(completion, strsep(&rest, "|"), "");
		free(choices);
	}
	return strcmp(spec->value, "FILE") != 0 && strcmp(spec->value, "FOLDER") != 0;
}

static bool complete_word(struct completion *completion)
{
	const char *word = *completion->current;
	const char *operand = completion->command ? completion->command->operand : NULL;
	char *option = mem_strndup(word, strcspn(word, "="));
	bool joined = strchr(word, '=') && awaits_value(completion, option);
	const struct option_spec *spec =
	        awaits_value(completion, joined ? option : completion->current[-1]);
	const char *value = joined ? word + strlen(option) + 1 : word;
	const char *comma = spec && spec->bit == OPTION_PID ? strrchr(value, ',') : NULL;
	char *kept = mem_strndup(word, (size_t)((comma ? comma + 1 : value) - word));
	bool is_word = true;

	completion->kept = kept;
	if (spec)
		is_word = complete_value(completion, spec);
	else if (*word == '-' || !operand)
		offer_options(completion);
	else
		is_word = strcmp(operand, "FUNCTION") == 0 && complete_function(completion);
	free(option);
	free(kept);
	return is_word;
}

static const char *choose(const struct command *const *commands, struct completion *completion)
{
	char **words = completion->words;
	bool is_first = completion->current == words + 1;

	for (; *commands; commands++) {
		if (is_first)
			offer(completion, (*commands)->name, (*commands)->summary);
		else if (strcmp((*commands)->name, words[1]) == 0)
			completion->command = *commands;
	}
	if (!completion->command && words[1][0] != '-')
		return is_first ? "words" : "files";
	completion->table = completion->command ? option_table : dtrace_flag_table;
	if (!completion->command && strcmp(completion->current[-1], "-c") == 0)
		return "commands";
	for (char **word = words + 2; word < completion->current; word++)
		if (strcmp(*word, "--") == 0)
			return word + 1 == completion->current ? "commands" : "files";
	return complete_word(completion) ? "words" : "files";
}

void complete(const struct command *const *commands, char **words, unsigned long index,
              struct buffer *out)
{
	struct buffer candidates = {0};
	struct completion completion = {.words = words, .kept = "", .out = &candidates};
	const char *kind = "files";
	size_t count = 0;

	while (words[count])
		count++;
	if (index >= 1 && index < count) {
		completion.current = words + index;
		kind = choose(commands, &completion);
	}
	buffer_printf(out, "%s\n%s", kind, buffer_text(&candidates));
	buffer_free(&candidates);
}
