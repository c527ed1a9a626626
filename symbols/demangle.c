#include "symbols/demangle.h"

#include <libiberty/demangle.h>
#include <string.h>

#include "base/mem.h"

bool demangle_applies(const char *raw)
{
	return raw[0] == '_' && (raw[1] == 'Z' || raw[1] == 'R');
}

static char *demangle_with(const char *raw, int rust_options, int cxx_options)
{
	char *name = NULL;

	if (demangle_applies(raw)) {
		/* Rust's older names are valid C++ names too, so Rust goes first. */
		name = rust_demangle(raw, rust_options);
		if (!name)
			name = cplus_demangle_v3(raw, DMGL_ANSI | cxx_options);
	}
	return name ? name : mem_strdup(raw);
}

char *demangle(const char *raw)
{
	return demangle_with(raw, 0, DMGL_PARAMS | DMGL_RET_DROP);
}

char *demangle_long(const char *raw)
{
	return demangle_with(raw, DMGL_VERBOSE, DMGL_PARAMS);
}

char *demangle_short(const char *raw)
{
	static const char *const suffixes[] = {".constprop.",  ".isra.", ".part.",
	                                       ".lto_priv.",   ".llvm.", ".__uniq.",
	                                       ".specialized."};
	char *name = demangle_with(raw, 0, 0);

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		char *suffix = strstr(name, suffixes[i]);

		if (suffix && strspn(suffix + strlen(suffixes[i]), "0123456789"))
			*suffix = 0;
	}
	return name;
}

static bool ends_with(const char *start, const char *end, const char *word)
{
	size_t length = strlen(word);

	return (size_t)(end - start) >= length && !memcmp(end - length, word, length);
}

void demangle_drop_templates(char *name)
{
	char *out = name;
	unsigned depth = 0;

	for (const char *in = name; *in; in++) {
		/* Rust's "<T as Trait>::method" and C++'s operators keep their brackets. */
		bool opens = *in == '<' && out != name && !ends_with(name, out, "operator") &&
		             !ends_with(name, out, "operator<");

		if (opens || !strncmp(in, "[abi:", strlen("[abi:")) || (depth && *in == '[')) {
			if (!depth++ && ends_with(name, out, "::"))
				out -= 2;
		} else if (depth) {
			depth -= (*in == '>' && in[-1] != '-') || *in == ']';
		} else {
			*out++ = *in;
		}
	}
	*out = 0;
}
