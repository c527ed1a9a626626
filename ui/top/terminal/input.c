#include "ui/top/terminal/input.h"

#include <fnmatch.h>
#include <string.h>

static bool append(struct input *input, uint32_t character)
{
	static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
	size_t length = strlen(input->text);
	size_t more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
	char *at = input->text + length;

	if (length + more + 1 >= sizeof(input->text))
		return false;
	*at++ = (char)(leads[more] | character >> 6 * more);
	while (more--)
		*at++ = (char)(0x80 | (character >> 6 * more & 0x3f));
	*at = '\0';
	return true;
}

bool input_edit(struct input *input, enum action action, uint32_t key)
{
	size_t length = strlen(input->text);

	if (action == ACTION_TYPE)
		return append(input, key);
	if (!length || (action != ACTION_ERASE && action != ACTION_ERASE_ALL))
		return false;
	do
		length--;
	while (length && (action == ACTION_ERASE_ALL || (input->text[length] & 0xc0) == 0x80));
	input->text[length] = '\0';
	return true;
}

bool input_matches(const struct input *input, const char *name)
{
	return strcasestr(name, input->text) ||
	       (strpbrk(input->text, "*?[") && !fnmatch(input->text, name, FNM_CASEFOLD));
}
