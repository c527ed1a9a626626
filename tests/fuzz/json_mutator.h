/* Makes libFuzzer change one value of a JSON input, most of the time. Changing bytes nearly always
 * breaks the syntax, and so tests only the parser. Include it once in a fuzzer. */
#pragma once
#include <jansson.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/macros.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static size_t pick(unsigned *seed, size_t count)
{
	return (size_t)rand_r(seed) % count;
}

static json_t *other_number(json_int_t old, unsigned *seed)
{
	const json_int_t choices[] = {0,
	                              1,
	                              2,
	                              -1,
	                              old / 2,
	                              old ^ 1,
	                              INT32_MAX,
	                              UINT32_MAX,
	                              INT64_MAX,
	                              (json_int_t)((uint64_t)old * 2),
	                              INT64_C(1) << pick(seed, 63)};

	return json_integer(choices[pick(seed, ARRAY_SIZE(choices))]);
}

static json_t *other_string(const char *old)
{
	char text[256] = "";
	size_t size = strnlen(old, sizeof(text) - 1);

	memcpy(text, old, size);
	text[LLVMFuzzerMutate((uint8_t *)text, size, sizeof(text) - 1)] = '\0';
	return json_text(text);
}

/* Returns a new reference to the value with one change somewhere in it. */
static json_t *mutated(json_t *value, unsigned *seed)
{
	const size_t choices = 16; /* of which the first two change the shape */
	size_t count = json_array_size(value) + json_object_size(value);
	size_t at = count ? pick(seed, count) : 0, choice = pick(seed, choices);

	if (json_is_integer(value) && choice)
		return other_number(json_integer_value(value), seed);
	if (json_is_string(value) && choice)
		return other_string(json_string_value(value));
	if (!count)
		return json_is_boolean(value) ? json_boolean(json_is_false(value)) : json_null();
	if (json_is_object(value)) {
		void *member = json_object_iter(value);

		while (at--)
			member = json_object_iter_next(value, member);
		if (choice)
			json_object_iter_set_new(value, member,
			                         mutated(json_object_iter_value(member), seed));
		else
			json_object_del(value, json_object_iter_key(member));
	} else if (choice == 0) {
		json_array_remove(value, at);
	} else if (choice == 1) {
		json_array_insert_new(value, pick(seed, count + 1),
		                      json_deep_copy(json_array_get(value, at)));
	} else {
		json_array_set_new(value, at, mutated(json_array_get(value, at), seed));
	}
	return json_incref(value);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	json_t *json = pick(&seed, 3) ? json_loadb((const char *)data, size, 0, NULL) : NULL;
	json_t *changed = json ? mutated(json, &seed) : NULL;
	size_t new_size = changed ? json_dumpb(changed, (char *)data, max_size, JSON_COMPACT) : 0;

	json_decref(changed);
	json_decref(json);
	return new_size ? MIN_OF(new_size, max_size) : LLVMFuzzerMutate(data, size, max_size);
}
