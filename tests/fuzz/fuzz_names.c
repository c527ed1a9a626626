/* A pattern on the first line, and a symbol's name on the rest. */
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "symbols/demangle.h"
#include "symbols/lookup/pattern.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = mem_strndup((const char *)data, size), *name = text;
	struct pattern *pattern = pattern_parse(strsep(&name, "\n"), NULL);

	if (name) {
		free(demangle_owner(name));
		free(text_shorten(name, 20));
	}
	/* The demanglers themselves are libiberty's. */
	if (pattern && name && !strstr(name, "_Z") && !strstr(name, "_R"))
		pattern_fit(pattern, name);
	pattern_free(pattern);
	free(text);
	return 0;
}
