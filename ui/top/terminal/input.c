#include "ui/top/terminal/input.h"

#include <fnmatch.h>
#include <string.h>
#include <utf8proc.h>

#include "base/text.h"

static bool append(struct input *input, uint32_t character)
{
	uint8_t bytes[4];
	size_t size = (size_t)utf8proc_encode_char((int32_t)character, bytes);
	size_t length = strlen(input->text);

	if (length + size >= sizeof(input->text))
		return false;
	memcpy(input->text + length, bytes, size);
	input->text[length + size] = '\0';
	return true;
}

bool input_edit(struct input *input, enum action action, uint32_t key)
{
	size_t kept = 0;

	if (action == ACTION_TYPE)
		return append(input, key);
	if (!input->text[0] || (action != ACTION_ERASE && action != ACTION_ERASE_ALL))
		return false;
	for (const char *at = input->text; action == ACTION_ERASE && *at; text_step(&at))
		kept = (size_t)(at - input->text);
	input->text[kept] = '\0';
	return true;
}

bool input_matches(const struct input *input, const char *name)
{
	return strcasestr(name, input->text) ||
	       (strpbrk(input->text, "*?[") && !fnmatch(input->text, name, FNM_CASEFOLD));
}
