#include "symbols/lookup/pattern_private.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/mem.h"
#include "symbols/demangle.h"
#include "symbols/image_private.h"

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
	if (!strncmp(rest, ".so", 3))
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
		if (!strncmp(name, "ld-", 3))
			return true;
	if (!strcmp(name, "[vdso]"))
		return !strcmp(object, "vdso") || !fnmatch(object, name, 0);
	return object_matches_name(object, name) || object_links_to(object, path);
}

/* Names hold glob characters themselves: operator[], f(char*), main.(*T).Run. */
static bool matches_text(const struct pattern *pattern, const char *text)
{
	return !strcmp(pattern->function, text) ||
	       (pattern->is_glob && !fnmatch(pattern->function, text, 0));
}

static bool matches_form(const struct pattern *pattern, const char *raw, char *form(const char *))
{
	char *text = form(raw);
	bool matches = matches_text(pattern, text);

	if (!matches && form == demangle_short && demangle_applies(raw)) {
		demangle_drop_templates(text);
		matches = matches_text(pattern, text);
	}
	free(text);
	return matches;
}

bool pattern_matches_name(const struct pattern *pattern, const char *raw)
{
	if (!strstr(raw, pattern->required_text))
		return false;
	if (matches_text(pattern, raw))
		return true;
	if (!demangle_applies(raw))
		return strchr(raw, '.') && matches_form(pattern, raw, demangle_short);
	/* A template's long form starts with its return type, which "Cache::*" must not match. */
	return matches_form(pattern, raw, demangle_short) || matches_form(pattern, raw, demangle) ||
	       (!pattern->is_glob && matches_form(pattern, raw, demangle_long));
}

static bool names_exactly(const struct pattern *pattern, const char *raw)
{
	struct pattern literal = *pattern;

	literal.is_glob = false;
	/* A name with a glob character also has one of these, so few need demangling. */
	return !pattern->is_glob ||
	       ((strpbrk(pattern->function, "([<") || strstr(pattern->function, "operator")) &&
	        pattern_matches_name(&literal, raw));
}

static void add_match(match_vec *out, const struct pattern *pattern, const struct symbol *symbol)
{
	vec_push(out, (struct match){symbol->addr, demangle(symbol->name), symbol->name,
	                             symbol->is_ifunc, names_exactly(pattern, symbol->name)});
}

/* Accepts only the known start of a function: any other address might be inside an instruction. */
static void match_address(const struct pattern *pattern, struct image *img, match_vec *out)
{
	const struct code_range *range = image_range_at(img, pattern->addr);

	if (!range || range->addr != pattern->addr || range->owner || range->is_plt)
		return;
	if (range->symbol)
		add_match(out, pattern, &(struct symbol){range->symbol->name, range->addr, false});
	else
		vec_push(out, (struct match){.addr = pattern->addr,
		                             .name = mem_printf("0x%" PRIx64, pattern->addr),
		                             .is_exact = true});
}

static bool any_name_matches(const struct pattern *pattern, struct image *img)
{
	size_t count;
	const struct name *names = image_names(img, &count);

	for (size_t i = 0; i < count; i++)
		if (names[i].kind != NAME_VARIABLE && pattern_matches_name(pattern, names[i].text))
			return true;
	return false;
}

static bool is_function(struct image *img, const struct symbol *symbol)
{
	const struct code_range *range = image_range_at(img, symbol->addr);

	return range && !range->owner && !range->is_plt &&
	       (image_is_go(img) || !name_cold_stem(symbol->name));
}

/* The compiler may split "f.part.0" off f, which calls it. Asking for f means f, if it is there. */
static bool is_split_from_function(struct image *img, const char *raw)
{
	const char *suffix = strstr(raw, ".part.");

	if (!suffix)
		return false;
	char *whole = mem_strndup(raw, (size_t)(suffix - raw));
	bool exists = image_lookup(img, whole) != 0;

	free(whole);
	return exists;
}

void pattern_match(const struct pattern *pattern, struct image *img, match_vec *out)
{
	if (pattern->is_address) {
		match_address(pattern, img, out);
		return;
	}
	img = image_with_names(img);
	if (!any_name_matches(pattern, img))
		return;
	size_t count;
	const struct symbol *symbols = image_symbols(img, &count), *last = NULL;

	for (const struct symbol *symbol = symbols; symbol && symbol < symbols + count; symbol++) {
		if (last && last->addr == symbol->addr && last->is_ifunc == symbol->is_ifunc)
			continue;
		if (!pattern_matches_name(pattern, symbol->name) || !is_function(img, symbol))
			continue;
		if (!pattern->is_glob && !strstr(pattern->function, ".part.") &&
		    is_split_from_function(img, symbol->name))
			continue;
		add_match(out, pattern, symbol);
		last = symbol;
	}
}

void matches_free(match_vec *matches)
{
	vec_foreach (match, matches)
		free(match->name);
	vec_free(matches);
}
