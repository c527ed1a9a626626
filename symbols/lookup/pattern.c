#include "symbols/lookup/pattern_private.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/object_name.h"

/* Words that a demangled name can hold although the mangled one does not. */
static const char implied_words[] =
        "std allocator basic_string basic_istream basic_ostream basic_iostream char_traits "
        "operator new delete co_await sizeof alignof decltype nullptr noexcept throw typeid "
        "static_cast dynamic_cast const_cast reinterpret_cast void bool wchar_t unsigned short "
        "long __int __float _Float double decimal half auto volatile restrict _Complex _Imaginary "
        "__vector anonymous namespace lambda unnamed type default arg parm this abi clone true "
        "false ull non-virtual covariant return thunk to transaction_safe TLS init wrapper "
        "function for global constructors destructors keyed hidden alias literal closure shim "
        "vtable dyn mut fn unsafe extern str usize isize as";

/* Demangling every name of a big library takes a tenth of a second. So find the glob's longest word
 * that must also be in the raw name, and skip the names that lack it. */
static char *find_required_text(const char *glob)
{
	char *required_text = mem_strdup("");

	while (*glob && *glob != '[') {
		size_t length = 0;

		while (isalpha((unsigned char)glob[length]) || glob[length] == '_')
			length++;
		char *word = mem_strndup(glob, length);

		if (length > strlen(required_text) && !strstr(implied_words, word)) {
			free(required_text);
			required_text = word;
		} else {
			free(word);
		}
		glob += length ? length : 1;
	}
	return required_text;
}

/* The colon that ends the object: not half of "::", nor inside "[abi:cxx11]" or the like. */
static const char *find_separator(const char *text)
{
	unsigned depth = 0;

	for (const char *at = text; *at; at++) {
		if (strchr("[(<{", *at))
			depth++;
		else if (strchr("])>}", *at) && depth)
			depth--;
		else if (at[0] == ':' && at[1] == ':')
			at++;
		else if (*at == ':' && !depth)
			return at;
	}
	return NULL;
}

/* Parameters and arguments may be typed in other words than the symbol's, so only names count. */
static void read_as_name(struct pattern *pattern)
{
	const char *function = pattern->function;
	struct buffer names = {0};

	pattern->has_path = name_path_parse(function, &pattern->path);
	/* On its own, "operator*" means every operator. */
	if (pattern->is_glob && (!strpbrk(function, "([<") && !strstr(function, ":operator")))
		pattern->has_path = false;
	for (size_t i = 0; pattern->has_path && i < pattern->path.count; i++) {
		const struct name_part *part = &pattern->path.parts[i];

		if (!part->is_closure && !part->is_operator)
			buffer_printf(&names, "%.*s ", (int)part->name.length, part->name.start);
	}
	pattern->required_name = find_required_text(buffer_text(&names));
	pattern->required_lower = mem_strdup(pattern->required_name);
	for (char *at = pattern->required_lower; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (!strcmp(pattern->required_lower, pattern->required_name)) {
		free(pattern->required_lower);
		pattern->required_lower = NULL;
	}
	buffer_free(&names);
}

static bool parse_function(struct pattern *pattern, struct error *err)
{
	const char *function = pattern->function;

	if (!*function || (pattern->object && !*pattern->object))
		return error_set(err,
		                 "'%s' is not a function: write NAME or OBJECT:NAME, as in "
		                 "'libc:malloc' or 'libc:*'",
		                 pattern->text);
	pattern->is_address = !strncasecmp(function, "0x", 2);
	pattern->is_glob = strpbrk(function, "*?[");
	pattern->required_text = find_required_text(function);
	read_as_name(pattern);
	if (!pattern->is_address)
		return true;
	char *end;

	errno = 0;
	pattern->addr = strtoull(function, &end, 16);
	if (errno || *end)
		return error_set(err,
		                 "'%s' is not an address: write it in hex, as in 'libc:0x98930'",
		                 function);
	if (!pattern->object)
		return error_set(err, "an address needs its object: write 'OBJECT:%s'", function);
	return true;
}

struct pattern *pattern_parse(const char *text, struct error *err)
{
	struct pattern *pattern = mem_zalloc(sizeof(*pattern));

	pattern->text = mem_strdup(text);
	const char *separator = find_separator(pattern->text);

	pattern->function = separator ? separator + 1 : pattern->text;
	if (separator)
		pattern->object = mem_strndup(text, (size_t)(separator - pattern->text));
	if (separator && strchr(pattern->object, '/'))
		pattern->object_path = realpath(pattern->object, NULL);
	if (parse_function(pattern, err))
		return pattern;
	pattern_free(pattern);
	return NULL;
}

void pattern_free(struct pattern *pattern)
{
	if (!pattern)
		return;
	free(pattern->text);
	free(pattern->object);
	free(pattern->object_path);
	free(pattern->required_text);
	free(pattern->required_name);
	free(pattern->required_lower);
	free(pattern);
}

bool patterns_check(const word_vec *words, struct error *err)
{
	vec_foreach (word, words) {
		struct pattern *pattern = pattern_parse(*word, err);

		if (!pattern)
			return false;
		pattern_free(pattern);
	}
	return true;
}

const char *pattern_text(const struct pattern *pattern)
{
	return pattern->text;
}

const char *pattern_function(const struct pattern *pattern)
{
	return pattern->function;
}

bool pattern_is_glob(const struct pattern *pattern)
{
	return pattern->is_glob;
}

/* Is this how a file's name goes on after its stem: ".so.3", "-2.31.so", ".11"? */
static bool is_version_suffix(const char *rest)
{
	if (starts_with(rest, ".so"))
		return !rest[3] || rest[3] == '.';
	return (*rest == '.' || *rest == '-') && isdigit((unsigned char)rest[1]);
}

static bool object_matches_name(const char *object, const char *name)
{
	char *stem = mem_strdup(name);
	bool matches = !strcmp(object, name) || !fnmatch(object, name, 0);

	for (size_t length = strlen(name); !matches && length-- > 1;) {
		stem[length] = 0;
		matches = is_version_suffix(name + length) && !fnmatch(object, stem, 0);
	}
	free(stem);
	return matches;
}

/* Users know a file by the link that they run or load: redis-server is a link
 * to redis-check-rdb. */
static bool object_links_to(const char *object, const char *path)
{
	char *link = mem_printf("%.*s%s", (int)(basename(path) - path), path, object);
	char *real = realpath(link, NULL);
	bool same = real && !strcmp(real, path);

	free(real);
	free(link);
	return same;
}

bool pattern_wants_object(const struct pattern *pattern, const char *path)
{
	const char *object = pattern->object, *name = basename(path);

	if (!object || !strcmp(object, path))
		return true;
	if (strchr(object, '/'))
		return (pattern->object_path && !strcmp(pattern->object_path, path)) ||
		       !fnmatch(object, path, 0);
	if (!strcmp(object, "ld") || !strcmp(object, "ld.so") || !strcmp(object, "ld-linux"))
		if (starts_with(name, "ld-"))
			return true;
	if (!strcmp(name, "[vdso]"))
		return !strcmp(object, "vdso") || !fnmatch(object, name, 0);
	return object_name_matches(path, object_matches_name, object) ||
	       object_links_to(object, path);
}
