#include "ui/complete.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/rendezvous.h"
#include "symbols/image.h"
#include "symbols/pattern.h"
#include "ui/objects.h"
#include "ui/option_table.h"

/* A shell puts a candidate on the command line as it is. */
static const char harmless[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/=@";

struct completion {
	const struct command *command;
	char **words, **current;
	const char *kept; /* the start of the current word, which every candidate gets too */
	struct buffer *out;
};

static void offer(const struct completion *completion, const char *word, const char *description)
{
	char *whole = mem_printf("%s%s", completion->kept, word);
	const char *typed = *completion->current;

	if (*word && !whole[strspn(whole, harmless)] && strncmp(whole, typed, strlen(typed)) == 0) {
		char *line = mem_strndup(description, strcspn(description, "\n"));

		buffer_printf(completion->out, "%s%s", whole, *line ? "\t" : "");
		text_add_safe(completion->out, line);
		buffer_printf(completion->out, "\n");
		free(line);
	}
	free(whole);
}

static void offer_options(struct completion *completion)
{
	completion->kept = "--";
	for (const struct option_spec *spec = option_table; spec->name; spec++)
		if (completion->command->options & spec->bit)
			offer(completion, spec->name, spec->help);
	offer(completion, "help", "");
}

static void offer_processes(const struct completion *completion, bool by_name)
{
	const char *name = completion->command->name;
	pid_vec pids = {0};
	struct error err;

	if (!by_name && (strcmp(name, "stop") == 0 || strcmp(name, "status") == 0))
		rendezvous_list(&pids, &err);
	else
		process_find(NULL, &pids);
	vec_foreach (pid, &pids) {
		char *program = process_name(*pid), number[16];

		snprintf(number, sizeof(number), "%d", *pid);
		offer(completion, by_name ? program : number, by_name ? "" : program);
		free(program);
	}
	vec_free(&pids);
}

/* The option that a word ends with, if that takes the next word as its value. */
static const struct option_spec *awaits_value(const char *word)
{
	for (const struct option_spec *spec = option_table; spec->name && *word == '-'; spec++)
		if (spec->value &&
		    (word[1] == '-' ? strcmp(word + 2, spec->name) == 0
		                    : word[1] && word[1] == spec->letter && !word[2]))
			return spec;
	return NULL;
}

static void add_named(image_vec *images, enum option_bit bit, const char *value)
{
	pid_vec pids = {0};

	if (bit == OPTION_PID)
		options_parse_pids(value, &pids, NULL);
	else if (bit == OPTION_NAME)
		process_find(value, &pids);
	if (pids.count)
		objects_add_process(images, pids.items[0], NULL, NULL);
	vec_free(&pids);
}

/* False if the line names no target, nor a file to list. */
static bool find_images(const struct completion *completion, image_vec *images)
{
	bool lists = strcmp(completion->command->name, "list") == 0, found = false;

	for (char **word = completion->words + 2; *word && !found; word++) {
		const struct option_spec *spec = awaits_value(*word);

		if (word == completion->current)
			continue;
		if (spec && word[1]) {
			found = spec->bit & OPTIONS_TARGET;
			add_named(images, spec->bit, *++word);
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
	return strcmp(spec->value, "FILE") != 0;
}

static bool complete_word(struct completion *completion)
{
	const char *word = *completion->current, *operand = completion->command->operand;
	char *option = mem_strndup(word, strcspn(word, "="));
	bool joined = strchr(word, '=') && awaits_value(option);
	const struct option_spec *spec = awaits_value(joined ? option : completion->current[-1]);
	char *kept = mem_strndup(word, joined ? strlen(option) + 1 : 0);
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

	for (; *commands; commands++) {
		if (completion->current == words + 1)
			offer(completion, (*commands)->name, (*commands)->summary);
		else if (strcmp((*commands)->name, words[1]) == 0)
			completion->command = *commands;
	}
	if (!completion->command)
		return completion->current == words + 1 ? "words" : "files";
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
