/* A line that the user types, and what it matches. Zeroed, it is empty. */
#pragma once
#include <stdbool.h>

#include "ui/top/terminal/keys.h"

struct input {
	char text[256];
};

/* Applies ACTION_TYPE, ACTION_ERASE or ACTION_ERASE_ALL. True if the text changed. */
bool input_edit(struct input *input, enum action action, uint32_t key);

/* Whether the text is part of the name, or is a glob for all of it, in either case. */
bool input_matches(const struct input *input, const char *name);
