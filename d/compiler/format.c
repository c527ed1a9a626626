/* The formats of printf() and its like: reading them, and checking their arguments. */
#include <ctype.h>

#include "d/compiler/check.h"

static int read_amount(struct compiler *c, const char **at, bool *is_argument)
{
	int amount = 0;

	if (**at == '*') {
		++*at;
		*is_argument = true;
		return -1;
	}
	if (!isdigit((unsigned char)**at))
		return -1;
	for (; isdigit((unsigned char)**at); ++*at) {
		amount = amount * 10 + **at - '0';
		if (amount > SCRIPT_WIDTH_LIMIT)
			fail(c, "D_SYNTAX", "a width or precision is over the limit of %d",
			     SCRIPT_WIDTH_LIMIT);
	}
	return amount;
}

static const char *read_flags(const char *at, struct script_format *format)
{
	for (; *at && strchr("#0-+ '@", *at); at++) {
		if (*at == '@')
			format->takes_aggregation = true;
		else if (!strchr(format->flags, *at))
			format->flags[strlen(format->flags)] = *at;
	}
	return at;
}

/* Reads what follows a "%". */
static const char *read_conversion(struct compiler *c, const char *start,
                                   struct script_format *format)
{
	const char *at = read_flags(start, format);

	if (*at == '?') {
		format->width = 16; /* of an address */
		at++;
	} else {
		format->width = read_amount(c, &at, &format->width_is_argument);
	}
	if (*at == '.') {
		at++;
		format->precision = read_amount(c, &at, &format->precision_is_argument);
		format->precision = MAX_OF(format->precision, 0);
	}
	at = read_flags(at, format);
	if (*at == 'h')
		format->narrow_size = at[1] == 'h' ? 1 : 2;
	size_t modifiers = strspn(at, "hlLjzw");

	at += modifiers;
	if (modifiers > 2 || !*at || !strchr("aAcCdeEfgGikopsSTuxXY", *at))
		fail(c, "D_SYNTAX", "%%%.*s is not a conversion%s", (int)(at - start) + !!*at,
		     start, strchr(start, '$') ? "; D has no numbered arguments" : "");
	format->conversion = *at;
	c->script->names_addresses |= *at == 'A';
	c->script->names_in_target |= *at == 'A';
	return at + 1;
}

struct script_format *parse_format(struct compiler *c, const char *text)
{
	struct script_format *first = NULL, **link = &first;
	char *out = lasting_allocate(c, strlen(text) + 1);

	for (;;) {
		struct script_format *piece =
		        NEW(c, struct script_format, .text = out, .width = -1, .precision = -1);

		*link = piece;
		link = &piece->next;
		while (*text && (*text != '%' || text[1] == '%')) {
			*out++ = *text;
			text += 1 + (*text == '%');
		}
		out++;
		if (!*text)
			return first;
		text = read_conversion(c, text + 1, piece);
	}
}

/* NULL if the type suits the conversion; otherwise a description of what it needs. */
static const char *mismatch(char conversion, const struct dtype *type)
{
	switch (conversion) {
	case 's':
	case 'S':
		return is_address(type) && is_integer(type->target) && type->target->size == 1
		               ? NULL
		               : "a string";
	case 'k':
		return type->kind == DTYPE_STACK ? NULL : "a stack";
	case 'a':
	case 'A':
		return is_scalar(type) || type->kind == DTYPE_SYMBOL ? NULL
		                                                     : "an address or a symbol";
	case 'e':
	case 'E':
	case 'f':
	case 'g':
	case 'G':
		return type->kind == DTYPE_FLOAT ? NULL : "a floating-point value";
	case 'p':
		return is_scalar(type) || is_address(type) ? NULL : "a pointer";
	default:
		return is_scalar(type) ? NULL : "an integer";
	}
}

/* The target's own type may be called string too, as in C++ and Go. */
static const char *way_to_string(const struct dtype *type)
{
	if (type->kind == DTYPE_STRUCT)
		return ", which is a struct; give copyinstr() the member that points to its text";
	return is_integer(type) ? "; copyinstr() reads a string from the target" : "";
}

static void require_match(struct compiler *c, const char *name, char conversion,
                          const struct dtype *type)
{
	const char *wanted = mismatch(conversion, type);

	if (wanted)
		fail(c, "D_PRINTF_ARG_TYPE", "%%%c in %s() needs %s, and has %s%s", conversion,
		     name, wanted, type->name, conversion == 's' ? way_to_string(type) : "");
}

void match_format(struct compiler *c, const struct script_format *format, struct call *call,
                  size_t first)
{
	size_t next = first;

	for (; format->conversion; format = format->next) {
		if (format->takes_aggregation)
			fail(c, "D_PRINTF_AGG_CONV", "%%@ is only for printa()");
		for (int i = format->width_is_argument + format->precision_is_argument; i; i--) {
			if (next == call->count)
				fail(c, "D_PRINTF_DYN_PROTO", "a * in the format has no argument");
			if (!is_integer(call->arguments[next++]->type))
				fail(c, "D_PRINTF_DYN_TYPE",
				     "the argument for a * must be an integer");
		}
		if (next == call->count)
			fail(c, "D_PRINTF_ARG_PROTO", "%%%c in the format has no argument",
			     format->conversion);
		struct expr **value = &call->arguments[next++];

		require_match(c, call->name, format->conversion, (*value)->type);
		if (tolower(format->conversion) == 's')
			*value = to_string(c, *value);
		else if (format->conversion == 'A')
			*value = user_address(c, *value);
		else if (format->conversion == 'p')
			*value = retyped(c, *value, integer_type(c, 8, false));
	}
	if (next < call->count)
		fail(c, "D_PRINTF_ARG_EXTRA", "%s() has %zu more argument%s than its format takes",
		     call->name, call->count - next, call->count - next == 1 ? "" : "s");
}

void match_aggregation_format(struct compiler *c, const struct script_format *format,
                              const struct dtype *keyed)
{
	const struct dtype_member *key = keyed->members;

	for (; format && format->conversion; format = format->next) {
		for (int i = format->width_is_argument + format->precision_is_argument; i; i--) {
			if (!key)
				fail(c, "D_PRINTF_DYN_PROTO", "a * in the format has no key");
			if (!is_integer(key->type))
				fail(c, "D_PRINTF_DYN_TYPE", "the key for a * must be an integer");
			key = key->next;
		}
		if (format->takes_aggregation) {
			require_match(c, "printa", format->conversion, integer_type(c, 8, true));
			continue;
		}
		if (!key)
			fail(c, "D_PRINTF_ARG_PROTO",
			     "%%%c in the format has no key; the value is %%@d",
			     format->conversion);
		if (key->type->kind == DTYPE_POINTER && tolower(format->conversion) == 's')
			fail(c, "D_PRINTF_ARG_TYPE",
			     "this key is a pointer; aggregate by stringof() it");
		require_match(c, "printa", format->conversion, key->type);
		key = key->next;
	}
}
