/* Every option: its names, its help, and where its value goes. */
#pragma once
#include <stddef.h>

#include "ui/options.h"

struct option_spec {
	enum option_bit bit;
	char letter; /* or 0 */
	const char *name;
	const char *value; /* its name in the help; NULL for a flag */
	bool (*parse)(const char *text, void *field, struct error *err);
	size_t offset; /* of the field in struct options */
	const char *help;
};

extern const struct option_spec option_table[]; /* ends with a row whose name is NULL */
