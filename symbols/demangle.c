#include "symbols/demangle.h"

#include <ctype.h>
#include <libiberty/demangle.h>
#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"
#include "base/mem.h"

#define FORTRAN_MODULE "_MOD_"

enum {
	RUST_HASH_DIGITS = 16
};

static bool ends_with(const char *start, const char *end, const char *word)
{
	size_t length = strlen(word);

	return (size_t)(end - start) >= length && !memcmp(end - length, word, length);
}

/* gfortran writes __module_MOD_name, with both names in lower case. */
bool demangle_is_fortran(const char *raw)
{
	if (raw[0] != '_' || raw[1] != '_' || !islower((unsigned char)raw[2]))
		return false;
	const char *mark = strstr(raw, FORTRAN_MODULE);

	return mark && raw + strspn(raw, "abcdefghijklmnopqrstuvwxyz0123456789_.$") == mark + 1;
}

bool demangle_applies(const char *raw)
{
	return raw[0] == '_' && (raw[1] == 'Z' || raw[1] == 'R' || demangle_is_fortran(raw));
}

bool demangle_is_rust(const char *raw)
{
	if (strncmp(raw, "_ZN", 3) != 0)
		return raw[0] == '_' && raw[1] == 'R';
	for (const char *at = raw; (at = strstr(at, "17h")); at++)
		if (strspn(at + 3, "0123456789abcdef") == RUST_HASH_DIGITS &&
		    at[3 + RUST_HASH_DIGITS] == 'E')
			return true;
	return false;
}

/* ---- Suffixes ---- */

static bool cut_word(const char *raw, size_t *length, const char *word)
{
	bool found = *length > strlen(word) && ends_with(raw, raw + *length, word);

	if (found)
		*length -= strlen(word);
	return found;
}

static bool cut_number(const char *raw, size_t *length)
{
	size_t at = *length;

	while (at && isdigit((unsigned char)raw[at - 1]))
		at--;
	if (at == *length || at < 2 || raw[at - 1] != '.')
		return false;
	*length = at - 1;
	return true;
}

/* Go's own names have dots, and words and numbers after them: main.resume, main.init.0. */
static bool cut_suffix(const char *raw, struct symbol_suffix *suffix)
{
	bool is_mangled = demangle_applies(raw);
	size_t at = suffix->stem;
	bool has_number = cut_number(raw, &at);

	if (has_number && cut_word(raw, &at, ".part")) {
		suffix->is_copy = suffix->is_part = true;
		suffix->original = at;
	} else if (has_number ? cut_word(raw, &at, ".isra") || cut_word(raw, &at, ".constprop") ||
	                                cut_word(raw, &at, ".specialized")
	                      : cut_word(raw, &at, ".argprom") || cut_word(raw, &at, ".argelim")) {
		suffix->is_copy = true;
		suffix->original = at;
	} else if (has_number) {
		if (!cut_word(raw, &at, ".lto_priv") && !cut_word(raw, &at, ".llvm") &&
		    !cut_word(raw, &at, ".__uniq") && !is_mangled && memchr(raw, '.', at))
			return false;
	} else if (cut_word(raw, &at, ".cfi")) {
		suffix->is_behind_table = true;
	} else if (cut_word(raw, &at, ".abi0")) {
		suffix->is_assembly_abi = true;
	} else if (is_mangled && (cut_word(raw, &at, ".actor") || cut_word(raw, &at, ".resume"))) {
		suffix->resumes = true;
	} else if (is_mangled &&
	           (cut_word(raw, &at, ".destroy") || cut_word(raw, &at, ".cleanup"))) {
		suffix->destroys = true;
	} else if (!cut_word(raw, &at, ".localalias")) {
		return false;
	}
	suffix->stem = at;
	return true;
}

struct symbol_suffix demangle_suffix(const char *raw)
{
	struct symbol_suffix suffix = {.stem = strlen(raw)};

	suffix.original = suffix.stem;
	for (bool more = strchr(raw, '.'); more;)
		more = cut_suffix(raw, &suffix);
	return suffix;
}

/* gcc gives a coroutine's body one parameter, whose type is named "SYMBOL.Frame" after the
 * coroutine. Like every name in a symbol, that has its length before it. */
static char *find_coroutine(const char *raw, size_t length)
{
	size_t end = length;

	if (!cut_word(raw, &end, ".Frame"))
		return NULL;
	for (size_t at = 0; at < end; at++) {
		char *name;

		if (isdigit((unsigned char)raw[at]) &&
		    strtoull(raw + at, &name, 10) == (size_t)(raw + length - name) &&
		    name < raw + end)
			return mem_strndup(name, (size_t)(raw + end - name));
	}
	return NULL;
}

char *demangle_owner(const char *raw)
{
	struct symbol_suffix suffix = demangle_suffix(raw);
	char *coroutine =
	        suffix.resumes || suffix.destroys ? find_coroutine(raw, suffix.stem) : NULL;

	return coroutine ? coroutine : mem_strndup(raw, suffix.stem);
}

/* ---- Names ---- */

/* Appends the character that an escape of Rust's older mangling stands for, and returns the
 * escape's length; or 0. */
static size_t add_rust_escape(struct buffer *out, const char *at)
{
	static const char *const escapes[] = {"$SP$@", "$BP$*", "$RF$&", "$LT$<", "$GT$>",
	                                      "$LP$(", "$RP$)", "$C$,",  "..::"};
	utf8proc_uint8_t bytes[4];
	char *end;

	for (size_t i = 0; i < ARRAY_SIZE(escapes); i++) {
		size_t length = *escapes[i] == '.' ? 2 : strlen(escapes[i]) - 1;

		if (!strncmp(at, escapes[i], length)) {
			buffer_printf(out, "%s", escapes[i] + length);
			return length;
		}
	}
	if (strncmp(at, "$u", 2) != 0)
		return 0;
	unsigned long code = strtoul(at + 2, &end, 16);

	if (*end != '$' || !code || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
		return 0;
	buffer_add(out, bytes, (size_t)utf8proc_encode_char((int32_t)code, bytes));
	return (size_t)(end + 1 - at);
}

/* libiberty leaves a name as it is from its first letter outside ASCII. Takes over name. */
static char *finish_rust(char *name)
{
	struct buffer out = {0};

	if (!name || !strstr(name, "$u"))
		return name;
	for (const char *at = name; *at;) {
		size_t length = add_rust_escape(&out, at);

		if (!length)
			buffer_add(&out, at, ++length);
		at += length;
	}
	free(name);
	return buffer_take(&out);
}

/* A submodule's name follows its module's, after a dot. */
static char *demangle_fortran(const char *raw)
{
	const char *module = raw + 2, *mark = strstr(raw, FORTRAN_MODULE);
	const char *end = memchr(module, '.', (size_t)(mark - module)) ?: mark;

	return mem_printf("%.*s::%s", (int)(end - module), module, mark + strlen(FORTRAN_MODULE));
}

static char *demangle_with(const char *raw, int rust_options, int cxx_options)
{
	char *name = NULL;

	if (demangle_is_fortran(raw))
		return demangle_fortran(raw);
	if (demangle_applies(raw)) {
		/* Rust's older names are valid C++ names too, so Rust goes first. */
		name = finish_rust(rust_demangle(raw, rust_options));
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

char *demangle_function(const char *raw)
{
	struct symbol_suffix suffix = demangle_suffix(raw);

	/* These are not the function, although they are named after it. */
	if (!raw[suffix.stem] || suffix.destroys || suffix.is_assembly_abi)
		return demangle(raw);
	char *owner = demangle_owner(raw), *name = demangle(owner);

	free(owner);
	return name;
}

char *demangle_short(const char *raw)
{
	char *owner = demangle_owner(raw), *name = demangle_with(owner, 0, 0);

	free(owner);
	return name;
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
