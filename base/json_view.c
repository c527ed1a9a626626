#include "base/json_view.h"

#include <ctype.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

enum {
	DEPTH_MOST = 2048,
	PLAIN_DIGITS_MOST = 18, /* any such number fits in 63 bits */
};

/* ---- Tokens ---- */

static bool is_blank(char c)
{
	return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

static const char *skip_blanks(const char *at, const char *end)
{
	while (at < end && is_blank(*at))
		at++;
	return at;
}

/* Past the string that starts here, or NULL if it is not closed. */
static const char *skip_string(const char *at, const char *end)
{
	for (at++; at < end; at++) {
		if (*at == '"')
			return at + 1;
		if (*at == '\\' && ++at == end)
			break;
	}
	return NULL;
}

/* Past a number, true, false or null. */
static const char *skip_word(const char *at, const char *end)
{
	while (at < end && (isalnum((unsigned char)*at) || *at == '-' || *at == '+' || *at == '.'))
		at++;
	return at;
}

static size_t size_of(struct json_view view)
{
	return (size_t)(view.end - view.start);
}

static bool is_plain_string(struct json_view view)
{
	for (const char *at = view.start; at < view.end; at++)
		if (*at == '\\' || (signed char)*at < ' ')
			return false;
	return true;
}

static bool read_plain_integer(struct json_view view, int64_t *number)
{
	if (size_of(view) > PLAIN_DIGITS_MOST || (size_of(view) > 1 && *view.start == '0'))
		return false;
	*number = 0;
	for (const char *at = view.start; at < view.end; at++) {
		if (*at < '0' || *at > '9')
			return false;
		*number = *number * 10 + (*at - '0');
	}
	return true;
}

static json_t *decode(struct json_view token, json_error_t *problem)
{
	return json_loadb(token.start, size_of(token), JSON_DECODE_ANY, problem);
}

/* ---- Checking ---- */

struct checker {
	const char *at, *end;
	struct json_fault *fault;
};

static bool fail(struct checker *checker, const char *what)
{
	checker->fault->kind = checker->at == checker->end ? FAULT_CUT_SHORT : FAULT_SYNTAX;
	snprintf(checker->fault->what, sizeof(checker->fault->what), "%s", what);
	return false;
}

static bool take(struct checker *checker, char wanted)
{
	checker->at = skip_blanks(checker->at, checker->end);
	if (checker->at == checker->end || *checker->at != wanted)
		return false;
	checker->at++;
	return true;
}

static bool check_token(struct checker *checker, bool must_be_string)
{
	const char *start = checker->at = skip_blanks(checker->at, checker->end);
	bool is_string = start < checker->end && *start == '"';
	struct json_view token = {start,
	                          (is_string ? skip_string : skip_word)(start, checker->end)};
	json_error_t problem;
	int64_t number;

	if (token.end == start || (must_be_string && !is_string))
		return fail(checker,
		            must_be_string ? "a name in quotes expected" : "a value expected");
	/* A report ends with a bracket, so a token that reaches the end of the text was cut off. */
	if (!token.end || token.end == checker->end) {
		checker->at = checker->end;
		return fail(checker, "");
	}
	if (!(is_string ? is_plain_string(token) : read_plain_integer(token, &number))) {
		json_t *value = decode(token, &problem);

		if (!value)
			return fail(checker, problem.text);
		json_decref(value);
	}
	checker->at = token.end;
	return true;
}

static bool check_value(struct checker *checker, unsigned depth)
{
	bool is_object = take(checker, '{');
	char closer = is_object ? '}' : ']';

	if (!is_object && !take(checker, '['))
		return check_token(checker, false);
	if (depth == DEPTH_MOST)
		return fail(checker, "it is nested too deep");
	if (take(checker, closer))
		return true;
	do {
		if (is_object && !check_token(checker, true))
			return false;
		if (is_object && !take(checker, ':'))
			return fail(checker, "':' expected");
		if (!check_value(checker, depth + 1))
			return false;
	} while (take(checker, ','));
	return take(checker, closer) ||
	       fail(checker, is_object ? "',' or '}' expected" : "',' or ']' expected");
}

bool json_view_check(const char *text, size_t size, struct json_view *whole,
                     struct json_fault *fault)
{
	struct checker checker = {text, text + size, fault};

	*fault = (struct json_fault){.kind = FAULT_MORE_TEXT, .line = 1, .column = 1};
	if (check_value(&checker, 0)) {
		*whole = (struct json_view){skip_blanks(text, checker.end), checker.at};
		checker.at = skip_blanks(checker.at, checker.end);
		if (checker.at == checker.end)
			return true;
	}
	for (const char *at = text; at < checker.at; at++) {
		fault->line += *at == '\n';
		fault->column = *at == '\n' ? 1 : fault->column + 1;
	}
	return false;
}

/* ---- Reading ---- */

enum json_view_type json_view_type(struct json_view view)
{
	switch (view.start ? *view.start : 0) {
	case 0:
		return VIEW_ABSENT;
	case 'n':
		return VIEW_NULL;
	case 'f':
		return VIEW_FALSE;
	case 't':
		return VIEW_TRUE;
	case '"':
		return VIEW_STRING;
	case '[':
		return VIEW_ARRAY;
	case '{':
		return VIEW_OBJECT;
	default:
		return VIEW_NUMBER;
	}
}

/* No escape is shorter than what it stands for. */
size_t json_view_string_room(struct json_view view)
{
	return size_of(view) - 1;
}

char *json_view_copy_string(struct json_view view, char *out)
{
	if (memchr(view.start, '\\', size_of(view))) {
		json_t *value = decode(view, NULL);

		out = stpcpy(out, json_string_value(value) ?: "");
		json_decref(value);
	} else {
		out = mempcpy(out, view.start + 1, size_of(view) - 2);
		*out = '\0';
	}
	return out + 1;
}

char *json_view_string(struct json_view view)
{
	if (json_view_type(view) != VIEW_STRING)
		return NULL;
	char *text = mem_resize(NULL, json_view_string_room(view), 1);

	json_view_copy_string(view, text);
	return text;
}

bool json_view_number(struct json_view view, double *number)
{
	if (json_view_type(view) != VIEW_NUMBER)
		return false;
	json_t *value = decode(view, NULL);

	*number = json_number_value(value);
	json_decref(value);
	return true;
}

bool json_view_integer(struct json_view view, int64_t *number)
{
	if (json_view_type(view) != VIEW_NUMBER)
		return false;
	if (read_plain_integer(view, number))
		return true;
	json_t *value = decode(view, NULL);
	double real = json_real_value(value);
	bool is_whole = real == trunc(real) && fabs(real) < 0x1p63;

	if (is_whole)
		*number = json_is_integer(value) ? json_integer_value(value) : (int64_t)real;
	json_decref(value);
	return is_whole;
}

static const char *skip_value(const char *at, const char *end)
{
	size_t depth = 0;

	if (*at != '"' && *at != '[' && *at != '{')
		return skip_word(at, end);
	do {
		if (*at == '"') {
			at = skip_string(at, end);
			continue;
		}
		depth += *at == '[' || *at == '{';
		depth -= *at == ']' || *at == '}';
		at++;
	} while (depth && at);
	return at;
}

/* Steps to the next item of an array or object. In an object, names and values alternate. */
static bool next_inside(struct json_view outer, struct json_view *item)
{
	const char *last = outer.end - 1;
	const char *at = skip_blanks(item->end ?: outer.start, last);

	at = at == last ? last : skip_blanks(at + 1, last); /* past a bracket, comma or colon */
	if (at == last)
		return false;
	*item = (struct json_view){at, skip_value(at, last)};
	return true;
}

bool json_view_next(struct json_view array, struct json_view *item)
{
	return json_view_type(array) == VIEW_ARRAY && next_inside(array, item);
}

struct json_members json_members_of(struct json_view object)
{
	struct json_members members = {0};
	struct json_view item = {0};

	while (json_view_type(object) == VIEW_OBJECT && next_inside(object, &item)) {
		struct json_member member = {.name = item.start + 1, .length = size_of(item) - 2};

		if (memchr(member.name, '\\', member.length)) {
			member.name = member.decoded = json_view_string(item);
			member.length = strlen(member.decoded);
		}
		next_inside(object, &item);
		member.value = item;
		vec_push(&members.list, member);
	}
	return members;
}

struct json_view json_members_get(struct json_members *members, const char *name)
{
	struct json_view found = {0};
	size_t length = strlen(name);

	vec_foreach (member, &members->list) {
		if (member->length != length || memcmp(member->name, name, length) != 0)
			continue;
		if (found.start)
			members->repeated = name;
		found = member->value;
	}
	return found;
}

void json_members_free(struct json_members *members)
{
	vec_foreach (member, &members->list)
		free(member->decoded);
	vec_free(&members->list);
}
