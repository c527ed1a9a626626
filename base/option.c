#include "base/option.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"

const struct option_row *option_find(const struct option_table *table, const char *name)
{
	option_foreach (row, table)
		if (row->name && strcmp(row->name, name) == 0)
			return row;
	return NULL;
}

/* Points *word at the choice in that position, and returns its length, or 0 past the last. */
static int choice_at(const struct option_row *row, unsigned position, const char **word)
{
	for (*word = row->value; position > 0 && **word; position--) {
		*word += strcspn(*word, "|");
		*word += **word == '|';
	}
	return (int)strcspn(*word, "|");
}

static bool parse_choice(const struct option_row *row, const char *text, unsigned *position,
                         struct error *err)
{
	const char *word;
	int length;

	for (*position = 0; (length = choice_at(row, *position, &word)); ++*position)
		if (strncmp(text, word, (size_t)length) == 0 && !text[length])
			return true;
	error_set(err, "there is no %s '%s'; choose ", row->noun ?: row->name, text);
	for (unsigned i = 0; (length = choice_at(row, i, &word)); i++)
		error_append(err, "%s%.*s", !i ? "" : word[length] ? ", " : " or ", length, word);
	return false;
}

bool option_set(const struct option_row *row, const char *text, void *config, struct error *err)
{
	void *field = (char *)config + row->offset;

	if (row->parse)
		return row->parse(text, field, err);
	switch (row->type) {
	case OPTION_FLAG:
		*(bool *)field = true;
		return true;
	case OPTION_WORD:
		*(const char **)field = text;
		break;
	case OPTION_WORDS:
		vec_push((word_vec *)field, text);
		break;
	case OPTION_DURATION:
		return text_parse_duration(text, field, err);
	case OPTION_COUNT:
		return text_parse_count(text, field, err);
	case OPTION_PERCENT:
		return text_parse_percent(text, field, err);
	case OPTION_CHOICE:
		return parse_choice(row, text, field, err);
	}
	return *text || error_set(err, "the value is empty");
}

void option_config_free(const struct option_table *table, void *config)
{
	option_foreach (row, table)
		if (config && row->type == OPTION_WORDS)
			vec_free((word_vec *)((char *)config + row->offset));
	free(config);
}

static json_t *words_to_json(const word_vec *words)
{
	json_t *array = words->count ? json_array() : NULL;

	vec_foreach (word, words)
		json_array_append_new(array, json_text(*word));
	return array;
}

/* Returns NULL if the field is zero. */
static json_t *field_to_json(const struct option_row *row, const void *field)
{
	const uint64_t *number = field;
	const double *percent = field;
	const char *word;

	switch (row->type) {
	case OPTION_FLAG:
		return *(const bool *)field ? json_true() : NULL;
	case OPTION_WORD:
		word = *(const char *const *)field;
		return word ? json_text(word) : NULL;
	case OPTION_WORDS:
		return words_to_json(field);
	case OPTION_DURATION:
		return *number ? json_sprintf("%" PRIu64 "ns", *number) : NULL;
	case OPTION_COUNT:
		return *number ? json_sprintf("%" PRIu64, *number) : NULL;
	case OPTION_PERCENT:
		return *percent > 0 ? json_sprintf("%f", *percent) : NULL;
	case OPTION_CHOICE:
		break;
	}
	int length = choice_at(row, *(const unsigned *)field, &word);

	return word == row->value ? NULL : json_stringn(word, (size_t)length);
}

json_t *option_config_to_json(const struct option_table *table, const void *config)
{
	json_t *object = json_object();

	option_foreach (row, table) {
		json_t *value = field_to_json(row, (const char *)config + row->offset);

		if (value)
			json_object_set_new(object, row->name, value);
	}
	return object;
}

static bool set_from_string(const struct option_row *row, const json_t *value, void *config,
                            struct error *err)
{
	return json_is_string(value) ? option_set(row, json_string_value(value), config, err)
	                             : error_set(err, "the value is not a string");
}

static bool field_from_json(const struct option_row *row, const json_t *value, void *config,
                            struct error *err)
{
	if (!row)
		return error_set(err, "there is no such option");
	if (row->type == OPTION_FLAG && !json_is_boolean(value))
		return error_set(err, "the value is not true or false");
	if (row->type == OPTION_FLAG)
		return json_is_false(value) || option_set(row, NULL, config, err);
	if (row->type != OPTION_WORDS || !json_is_array(value))
		return set_from_string(row, value, config, err);
	for (size_t i = 0; i < json_array_size(value); i++)
		if (!set_from_string(row, json_array_get(value, i), config, err))
			return false;
	return true;
}

static bool fill_from_json(const struct option_table *table, const json_t *object, void *config,
                           struct error *err)
{
	struct error cause;
	const char *name;
	json_t *value;

	if (object && !json_is_object(object))
		return error_set(err, "the options are not a JSON object");
	json_object_foreach ((json_t *)object, name, value)
		if (!field_from_json(option_find(table, name), value, config, &cause))
			return error_set(err, "%.100s: %s", name, cause.message);
	return !table->check || table->check(config, err);
}

void *option_config_from_json(const struct option_table *table, const json_t *object,
                              struct error *err)
{
	void *config = mem_zalloc(table->config_size);

	if (fill_from_json(table, object, config, err))
		return config;
	option_config_free(table, config);
	return NULL;
}
