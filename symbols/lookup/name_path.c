#include "symbols/lookup/name_path.h"

#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"

enum {
	NESTING_MOST = 12 /* of types in types; a symbol can nest them without end */
};

/* ---- Spans ---- */

static struct name_span span_of(const char *start, const char *end)
{
	return (struct name_span){start, (size_t)(end - start)};
}

static const char *end_of(struct name_span span)
{
	return span.start + span.length;
}

static bool is_letter(char c)
{
	return isalnum((unsigned char)c) || c == '_' || c == '$' || (unsigned char)c > 0x7f;
}

static bool starts_with(struct name_span span, const char *word)
{
	return span.length >= strlen(word) && !memcmp(span.start, word, strlen(word));
}

static bool equals(struct name_span span, const char *word)
{
	return span.length == strlen(word) && starts_with(span, word);
}

static void advance(struct name_span *span, size_t length)
{
	span->start += length;
	span->length -= length;
}

/* Moves past word, if the span starts with it. */
static bool skip(struct name_span *span, const char *word)
{
	bool found = starts_with(*span, word);

	if (found)
		advance(span, strlen(word));
	return found;
}

/* The same where no letter follows. */
static bool skip_word(struct name_span *span, const char *word)
{
	return (span->length <= strlen(word) || !is_letter(span->start[strlen(word)])) &&
	       skip(span, word);
}

static struct name_span trim(struct name_span span)
{
	while (skip(&span, " "))
		continue;
	while (span.length && end_of(span)[-1] == ' ')
		span.length--;
	return span;
}

static bool same_but_for_spaces(struct name_span a, struct name_span b)
{
	for (;; advance(&a, 1), advance(&b, 1)) {
		a = trim(a);
		b = trim(b);
		if (!a.length || !b.length || *a.start != *b.start)
			return !a.length && !b.length;
	}
}

/* The offset of the first `what` outside brackets, or the span's length. With NULL, it is that of
 * the first bracket that closes none of the span's own. */
static size_t find_outside(struct name_span span, const char *what)
{
	size_t depth = 0;

	for (struct name_span rest = span; rest.length; advance(&rest, 1)) {
		char c = *rest.start;

		if (!depth && what && c == *what && starts_with(rest, what))
			return span.length - rest.length;
		if (starts_with(rest, "->"))
			advance(&rest, 1);
		else if (c == '<' || c == '(' || c == '[' || c == '{')
			depth++;
		else if ((c == '>' || c == ')' || c == ']' || c == '}') && !depth--)
			return what ? span.length : span.length - rest.length;
	}
	return span.length;
}

/* Moves past the brackets that rest starts with, and gives what they hold. False if not closed. */
static bool take_brackets(struct name_span *rest, struct name_span *inside)
{
	advance(rest, 1);
	*inside = (struct name_span){rest->start, find_outside(*rest, NULL)};
	if (inside->length == rest->length)
		return false;
	advance(rest, inside->length + 1);
	return true;
}

/* Gives what comes before the first `what` outside brackets, and moves past both. */
static struct name_span take_until(struct name_span *rest, const char *what)
{
	struct name_span before = {rest->start, find_outside(*rest, what)};

	advance(rest, before.length);
	skip(rest, what);
	return before;
}

/* ---- Parsing ---- */

static bool parse(struct name_span rest, struct name_path *path, unsigned depth);

static void take_operator(struct name_span *rest, struct name_part *part)
{
	static const char *const signs[] = {
	        "<=>", "<<=", ">>=", "->*", "()", "[]", "<<", ">>", "<=", ">=", "==", "!=", "&&",
	        "||",  "++",  "--",  "->",  "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "+",
	        "-",   "*",   "/",   "%",   "&",  "|",  "^",  "~",  "!",  "=",  "<",  ">",  ","};

	*rest = trim(*rest);
	part->is_operator = true;
	part->name = (struct name_span){rest->start, find_outside(*rest, "(")};
	for (size_t i = 0; i < ARRAY_SIZE(signs); i++) {
		if (starts_with(*rest, signs[i])) {
			part->name.length = strlen(signs[i]);
			break;
		}
	}
	advance(rest, part->name.length);
}

/* {lambda(int)#1}, {closure#0} or {{closure}}; other names in braces are only names. */
static bool take_braces(struct name_span *rest, struct name_part *part)
{
	struct name_span inside;
	const char *start = rest->start;

	if (!take_brackets(rest, &inside))
		return false;
	part->name = span_of(start, rest->start);
	skip(&inside, "{");
	part->is_closure = skip_word(&inside, "lambda") || skip_word(&inside, "closure");
	if (part->is_closure && starts_with(inside, "("))
		take_brackets(&inside, &part->parameters);
	if (part->is_closure && skip(&inside, "#"))
		part->number = inside;
	return true;
}

static void take_word(struct name_span *rest, struct name_part *part)
{
	const char *start = rest->start;

	while (rest->length && !strchr("<[(:./", *rest->start))
		advance(rest, 1);
	part->name = trim(span_of(start, rest->start));
	part->is_closure = starts_with(part->name, "$_"); /* clang's lambdas */
}

static bool take_name(struct name_span *rest, struct name_part *part)
{
	struct name_span receiver;

	if (skip_word(rest, "operator")) {
		take_operator(rest, part);
	} else if (starts_with(*rest, "{")) {
		return take_braces(rest, part);
	} else if (starts_with(*rest, "(")) {
		if (!take_brackets(rest, &receiver))
			return false;
		part->is_pointer = skip(&receiver, "*");
		part->name = take_until(&receiver, "[");
		if (receiver.length)
			part->arguments = (struct name_span){receiver.start, receiver.length - 1};
	} else {
		take_word(rest, part);
	}
	return part->name.length;
}

static bool take_part(struct name_span *rest, struct name_part *part)
{
	struct name_span tag;

	if (!take_name(rest, part))
		return false;
	while (starts_with(*rest, "[abi:"))
		if (!take_brackets(rest, &tag))
			return false;
	*rest = trim(*rest);
	if (starts_with(*rest, "::<") && !starts_with(*rest, "::<impl "))
		skip(rest, "::");
	if ((starts_with(*rest, "<") || starts_with(*rest, "[")) &&
	    !take_brackets(rest, &part->arguments))
		return false;
	if (!starts_with(*rest, "("))
		return true;
	if (!take_brackets(rest, &part->parameters))
		return false;
	part->qualifiers.start = rest->start;
	while (skip(rest, " ") || skip(rest, "&") || skip_word(rest, "const") ||
	       skip_word(rest, "volatile"))
		continue;
	part->qualifiers = trim(span_of(part->qualifiers.start, rest->start));
	return true;
}

/* Rust's <Type>, <Type as Trait>, <impl Type> and <impl Trait for Type>. The last two follow the
 * module that has the impl, which the newer mangling leaves out. */
static bool take_impl(struct name_span *rest, struct name_path *path, unsigned depth)
{
	struct name_span trait, type;

	if (!take_brackets(rest, &trait))
		return false;
	bool is_impl = skip(&trait, "impl ");

	type = take_until(&trait, is_impl ? " for " : " as ");
	if (is_impl && trait.length) {
		struct name_span first = type;

		type = trait;
		trait = first;
	}
	while (skip(&type, "&") || skip(&type, "*const ") || skip(&type, "*mut ") ||
	       skip(&type, "mut ") || skip(&type, "dyn "))
		continue;
	if (!parse(type, path, depth + 1)) {
		path->parts[0] = (struct name_part){.name = type};
		path->count = 1;
	}
	path->trait = trait.length ? trait : (struct name_span){0};
	path->type_count = path->count;
	return true;
}

static bool is_inline_namespace(const struct name_part *part)
{
	return equals(part->name, "__cxx11") || equals(part->name, "__1") ||
	       equals(part->name, "_V2");
}

static bool add_part(struct name_span *rest, struct name_path *path)
{
	struct name_part part = {0}, *last = path->count ? &path->parts[path->count - 1] : NULL;

	if (!take_part(rest, &part))
		return false;
	if (last && last->is_closure && part.is_operator && equals(part.name, "()")) {
		last->arguments = part.arguments;
		if (part.parameters.start)
			last->parameters = part.parameters;
		last->qualifiers = part.qualifiers;
	} else if (!rest->length || !is_inline_namespace(&part)) {
		if (path->count == NAME_PARTS_MOST)
			return false;
		path->parts[path->count++] = part;
	}
	return true;
}

static bool parse(struct name_span rest, struct name_path *path, unsigned depth)
{
	path->count = path->type_count = 0;
	path->trait = (struct name_span){0};
	skip(&rest, "::");
	while (depth < NESTING_MOST) {
		if (!skip(&rest, "(anonymous namespace)") &&
		    !(starts_with(rest, "<") ? take_impl(&rest, path, depth)
		                             : add_part(&rest, path)))
			return false;
		if (!rest.length)
			return path->count;
		if (!skip(&rest, "::") && !skip(&rest, ".") && !skip(&rest, "/"))
			return false;
	}
	return false;
}

bool name_path_parse(const char *text, struct name_path *out)
{
	return parse(span_of(text, text + strlen(text)), out, 0);
}

/* ---- Comparing ---- */

struct comparison {
	bool ignores_case;
	unsigned depth;
};

static enum name_fit fit_parts(const struct name_part *typed, size_t typed_count,
                               const struct name_part *actual, size_t count, struct comparison how);

static enum name_fit fit_spans(struct name_span typed, struct name_span actual,
                               struct comparison how)
{
	struct name_path a, b;

	if (++how.depth >= NESTING_MOST || !parse(typed, &a, 0) || !parse(actual, &b, 0))
		return FIT_NONE;
	return fit_parts(a.parts, a.count, b.parts, b.count, how);
}

/* A symbol has the type that a typedef stands for. */
static struct name_span resolve_typedef(struct name_span type)
{
	static const char *const typedefs[][2] = {{"string", "basic_string<char>"},
	                                          {"wstring", "basic_string<wchar_t>"},
	                                          {"string_view", "basic_string_view<char>"},
	                                          {"istream", "basic_istream<char>"},
	                                          {"ostream", "basic_ostream<char>"},
	                                          {"size_t", "unsigned long"},
	                                          {"ssize_t", "long"},
	                                          {"ptrdiff_t", "long"},
	                                          {"unsigned", "unsigned int"},
	                                          {"int8_t", "signed char"},
	                                          {"uint8_t", "unsigned char"},
	                                          {"int16_t", "short"},
	                                          {"uint16_t", "unsigned short"},
	                                          {"int32_t", "int"},
	                                          {"uint32_t", "unsigned int"},
	                                          {"int64_t", "long"},
	                                          {"uint64_t", "unsigned long"},
	                                          {"intptr_t", "long"},
	                                          {"uintptr_t", "unsigned long"}};
	struct name_span bare = type;

	skip(&bare, "std::");
	for (size_t i = 0; i < ARRAY_SIZE(typedefs); i++)
		if (equals(bare, typedefs[i][0]))
			return (struct name_span){typedefs[i][1], strlen(typedefs[i][1])};
	return type;
}

struct split_type {
	struct name_span base, pointers;
	bool is_const;
};

/* "const char *" and "char const*" are the same. Go names an instance after the shape of its type,
 * with a number at the end before version 1.20. */
static struct split_type split_type(struct name_span text)
{
	struct split_type type = {.base = trim(text)};
	size_t length = MIN_OF(find_outside(type.base, "*"), find_outside(type.base, "&"));

	type.pointers = span_of(type.base.start + length, end_of(type.base));
	type.base = trim((struct name_span){type.base.start, length});
	type.is_const = skip(&type.base, "const ");
	if (type.base.length > strlen(" const") &&
	    !memcmp(end_of(type.base) - strlen(" const"), " const", strlen(" const"))) {
		type.base.length -= strlen(" const");
		type.is_const = true;
	}
	if (skip(&type.base, "go.shape.") && type.base.length > 2 && end_of(type.base)[-2] == '_')
		type.base.length -= 2;
	type.base = resolve_typedef(trim(type.base));
	return type;
}

static bool types_fit(struct name_span typed, struct name_span actual, struct comparison how)
{
	if (same_but_for_spaces(typed, actual))
		return true;
	struct split_type a = split_type(typed), b = split_type(actual);

	return (a.is_const == b.is_const || !a.pointers.length) && a.base.length &&
	       same_but_for_spaces(a.pointers, b.pointers) && fit_spans(a.base, b.base, how);
}

/* With may_stop, typed may leave out the last types, as it can a template's defaults. */
static bool lists_fit(struct name_span typed, struct name_span actual, bool may_stop,
                      struct comparison how)
{
	if (!typed.start)
		return true;
	if (!actual.start)
		return false;
	typed = trim(typed);
	if (!may_stop && equals(typed, "void"))
		typed.length = 0;
	while (typed.length && actual.length)
		if (!types_fit(take_until(&typed, ","), take_until(&actual, ","), how))
			return false;
	return !typed.length && (may_stop || !actual.length);
}

static bool same_name(struct name_span a, struct name_span b, bool ignores_case)
{
	return a.length == b.length &&
	       !(ignores_case ? strncasecmp : strncmp)(a.start, b.start, a.length);
}

/* Compilers number closures in different ways, or not at all. */
static bool closure_fits(const struct name_part *typed, const struct name_part *actual,
                         bool has_scope)
{
	if (!typed->is_closure)
		return has_scope &&
		       (equals(typed->name, "lambda") || equals(typed->name, "closure"));
	if (starts_with(typed->name, "$"))
		return same_name(typed->name, actual->name, false);
	return !typed->number.start || !actual->number.start ||
	       same_name(typed->number, actual->number, false);
}

static bool part_fits(const struct name_part *typed, const struct name_part *actual, bool has_scope,
                      struct comparison how)
{
	if (typed->is_operator != actual->is_operator || typed->is_pointer > actual->is_pointer)
		return false;
	if (actual->is_closure    ? !closure_fits(typed, actual, has_scope)
	    : actual->is_operator ? !types_fit(typed->name, actual->name, how)
	                          : !same_name(typed->name, actual->name, how.ignores_case))
		return false;
	return lists_fit(typed->arguments, actual->arguments, true, how) &&
	       lists_fit(typed->parameters, actual->parameters, false, how) &&
	       (!typed->qualifiers.length ||
	        (actual->qualifiers.length &&
	         same_but_for_spaces(typed->qualifiers, actual->qualifiers)));
}

static enum name_fit fit_parts(const struct name_part *typed, size_t typed_count,
                               const struct name_part *actual, size_t count, struct comparison how)
{
	if (typed_count > count)
		return FIT_NONE;
	for (size_t i = typed_count; i--;)
		if (!part_fits(&typed[i], &actual[count - typed_count + i], i > 0, how))
			return FIT_NONE;
	return typed_count == count ? FIT_WHOLE : FIT_PARTIAL;
}

static enum name_fit fit_by_trait(const struct name_path *typed, const struct name_path *actual,
                                  struct comparison how)
{
	size_t methods = actual->count - actual->type_count;
	struct name_path path;

	if (!actual->trait.start || !parse(actual->trait, &path, 0) ||
	    path.count + methods > NAME_PARTS_MOST)
		return FIT_NONE;
	memcpy(path.parts + path.count, actual->parts + actual->type_count,
	       methods * sizeof(path.parts[0]));
	return fit_parts(typed->parts, typed->count, path.parts, path.count + methods, how);
}

enum name_fit name_path_fit(const struct name_path *typed, const struct name_path *actual,
                            bool ignores_case)
{
	struct comparison how = {ignores_case, 0};
	enum name_fit fit =
	        fit_parts(typed->parts, typed->count, actual->parts, actual->count, how);

	if (!typed->trait.start)
		return fit ? fit : fit_by_trait(typed, actual, how);
	return fit && actual->trait.start && fit_spans(typed->trait, actual->trait, how) ? fit
	                                                                                 : FIT_NONE;
}

char *name_path_join(const struct name_path *path, const char *separator)
{
	struct buffer text = {0};

	for (const struct name_part *part = path->parts; part < path->parts + path->count; part++) {
		const char *word = !part->is_operator             ? ""
		                   : is_letter(*part->name.start) ? "operator "
		                                                  : "operator";

		buffer_printf(&text, "%s%s%.*s", part == path->parts ? "" : separator, word,
		              (int)part->name.length, part->name.start);
	}
	return buffer_take(&text);
}
