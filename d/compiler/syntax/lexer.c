#include "d/compiler/syntax/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <unistd.h>

#include "base/strings.h"
#include "d/compiler/syntax/types.h"

/* Among symbols with a common prefix, the longest comes first. The number is a binary operator's
 * precedence. */
static const struct {
	const char *text;
	unsigned precedence;
} punctuation[] = {{";", 0},   {",", 0},  {"(", 0},   {")", 0},  {"[", 0},  {"]", 0},  {"{", 0},
                   {"}", 0},   {"==", 7}, {"=", 0},   {"->", 0}, {"--", 0}, {"-=", 0}, {"-", 10},
                   {"++", 0},  {"+=", 0}, {"+", 10},  {"*=", 0}, {"*", 11}, {"/=", 0}, {"/", 11},
                   {"%=", 0},  {"%", 11}, {"<<=", 0}, {"<<", 9}, {"<=", 8}, {"<", 8},  {">>=", 0},
                   {">>", 9},  {">=", 8}, {">", 8},   {"!=", 7}, {"!", 0},  {"&&", 3}, {"&=", 0},
                   {"&", 6},   {"||", 1}, {"|=", 0},  {"|", 4},  {"^^", 2}, {"^=", 0}, {"^", 5},
                   {"...", 0}, {".", 0},  {":", 0},   {"?", 0},  {"~", 0}};

void lexer_start(struct compiler *c, const char *file, const char *text, size_t size)
{
	c->lexer = (struct lexer){.next = {file, text, text, 1}, .end = text + size};
}

void lexer_replay(struct compiler *c, const struct clause_syntax *syntax)
{
	c->lexer = (struct lexer){.next = syntax->start,
	                          .end = syntax->start.at,
	                          .is_replay = true,
	                          .next_type = syntax->first_type};
}

/* Errors inside an inline or a translator are reported where it is used. */
static void mark(struct compiler *c, const struct script_position *position)
{
	if (!c->expanding)
		c->position = *position;
}

static void step(struct script_position *next)
{
	if (*next->at++ == '\n') {
		next->line++;
		next->line_start = next->at;
	}
}

static void skip_comment(struct compiler *c)
{
	struct script_position *next = &c->lexer.next;
	const char *close = strstr(next->at + 2, "*/");

	mark(c, next);
	if (!close)
		fail(c, "D_SYNTAX", "this comment has no closing */");
	while (next->at < close + 2)
		step(next);
}

static bool starts_line(const struct script_position *next)
{
	return next->line_start + strspn(next->line_start, " \t\f\v") == next->at;
}

static void read_directive(struct compiler *c)
{
	struct script_position *next = &c->lexer.next;
	size_t length = strcspn(next->at, "\n");
	char *line = lasting_text(c, next->at + 1, length - 1);

	mark(c, next);
	if (!next->at[length] && same(line, "pragma"))
		fail(c, "D_SYNTAX", "the script ends inside this directive");
	next->at += length;
	for (char *open = line; (open = strstr(open, "/*"));) {
		char *close = strstr(open + 2, "*/");

		if (!close) {
			next->at = c->position.at + 1 + (open - line);
			*open = '\0';
			break;
		}
		memset(open, ' ', (size_t)(close + 2 - open));
	}
	obey_directive(c, line);
}

const char *lexer_skip(struct compiler *c)
{
	struct script_position *next = &c->lexer.next;

	for (;;) {
		const char *at = next->at;

		if (isspace((unsigned char)*at) || (at[0] == '\\' && at[1] == '\n'))
			step(next);
		else if (at[0] == '/' && at[1] == '*')
			skip_comment(c);
		else if (at[0] == '/' && at[1] == '/')
			next->at += strcspn(at, "\n");
		else if (*at == '#' && starts_line(next))
			read_directive(c);
		else
			break;
	}
	mark(c, next);
	if (!*next->at && next->at < c->lexer.end)
		fail(c, "D_SYNTAX", "the script holds a NUL byte; it must be text, in UTF-8");
	return next->at;
}

size_t identifier_length(const char *text)
{
	size_t length = 0;

	if (isdigit((unsigned char)*text))
		return 0;
	while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '`')
		length++;
	return length;
}

/* The first of int, unsigned, long and unsigned long that holds the value and fits the suffix. */
static struct dtype *constant_type(struct compiler *c, uint64_t value, bool is_unsigned,
                                   bool is_long)
{
	if (!is_long && value <= UINT32_MAX)
		return integer_type(c, 4, !is_unsigned && value <= INT32_MAX);
	return integer_type(c, 8, !is_unsigned && value <= INT64_MAX);
}

static const char *read_integer(struct compiler *c, const char *text, struct token *token)
{
	char *end;

	errno = 0;
	token->kind = TOKEN_INTEGER;
	token->value = strtoull(text, &end, 0);
	if (errno)
		fail(c, "D_INT_OFLOW", "this constant does not fit in 64 bits");
	if (isdigit((unsigned char)*end))
		fail(c, "D_INT_DIGIT",
		     "a constant that starts with 0 is octal, and has no digit %c", *end);
	if (*end == '.' || ((*end | 0x20) == 'e' && strchr("+-0123456789", end[1]) && end[1]))
		fail(c, "D_SYNTAX", "D has no floating-point constants; scale to an integer");
	size_t suffix = strspn(end, "uUlL");
	bool is_unsigned = memchr(end, 'u', suffix) || memchr(end, 'U', suffix);

	token->type = constant_type(c, token->value, is_unsigned,
	                            memchr(end, 'l', suffix) || memchr(end, 'L', suffix));
	/* Only hexadecimal and octal constants become unsigned by their size alone. */
	if (*text != '0' && token->type->size == 4 && !is_unsigned && token->value > INT32_MAX)
		token->type = integer_type(c, 8, true);
	return end + suffix;
}

/* Reads what follows a backslash. One that starts no escape stays in the text, as in DTrace. */
static const char *read_escape(const char *at, char quote, char **out)
{
	static const char letters[] = "abfnrtv\"\\", values[] = "\a\b\f\n\r\t\v\"\\";
	const char *letter = strchr(letters, *at);
	unsigned value = 0;

	if (letter) {
		value = (unsigned char)values[letter - letters];
		at++;
	} else if (*at >= '0' && *at <= '7') {
		for (int i = 0; i < 3 && *at >= '0' && *at <= '7'; i++)
			value = value * 8 + (unsigned)(*at++ - '0');
	} else if (*at == 'x' && isxdigit((unsigned char)at[1])) {
		for (at++; isxdigit((unsigned char)*at); at++)
			value = value * 16 +
			        (unsigned)(*at <= '9' ? *at - '0' : (*at | 0x20) - 'a' + 10);
	} else {
		*(*out)++ = '\\';
		if (*at != quote)
			return at;
		value = (unsigned char)*at++;
	}
	*(*out)++ = (char)value;
	return at;
}

/* Returns the text between the quotes, with its escapes turned into bytes. */
static char *read_quoted(struct compiler *c, size_t *length)
{
	struct script_position *next = &c->lexer.next;
	const char *at = next->at + 1, *close = at;
	char quote = *next->at;

	for (; *close != quote; close += 1 + (*close == '\\' && close[1]))
		if (!*close || *close == '\n')
			fail(c, quote == '"' ? "D_STR_NL" : "D_CHR_NL",
			     "this %s has no closing %c on its line",
			     quote == '"' ? "string" : "character constant", quote);
	char *text = lasting_allocate(c, (size_t)(close - at) + 1), *out = text;

	while (at < close) {
		if (*at != '\\')
			*out++ = *at++;
		else if (at[1] == '\n')
			at += 2;
		else
			at = read_escape(at + 1, quote, &out);
	}
	while (next->at <= close)
		step(next);
	*length = (size_t)(out - text);
	return text;
}

static void read_character(struct compiler *c, struct token *token)
{
	size_t length;
	const char *text = read_quoted(c, &length);

	if (!length)
		fail(c, "D_CHR_NULL", "a character constant cannot be empty");
	if (length > 8)
		fail(c, "D_CHR_OFLOW",
		     "a character constant holds at most 8 characters; "
		     "a string takes double quotes");
	token->kind = TOKEN_INTEGER;
	for (size_t i = 0; i < length; i++)
		token->value = token->value << 8 | (unsigned char)text[i];
	token->type = constant_type(c, token->value, false, false);
}

static const char *named_macro(struct compiler *c, const char *name)
{
	const struct {
		const char *name;
		long value;
	} macros[] = {{"target", c->macros.target}, {"pid", getpid()},  {"ppid", getppid()},
	              {"pgid", getpgrp()},          {"sid", getsid(0)}, {"uid", getuid()},
	              {"euid", geteuid()},          {"gid", getgid()},  {"egid", getegid()}};
	struct near_search near = {.wanted = name};

	for (size_t i = 0; i < ARRAY_SIZE(macros); i++) {
		if (same(name, macros[i].name))
			return lasting_printf(c, "%ld", macros[i].value);
		near_offer(&near, macros[i].name);
	}
	fail(c, "D_MACRO_UNDEF", "macro variable $%s is not defined%s", name, suggestion(c, &near));
}

const char *macro_value(struct compiler *c, const char **text)
{
	size_t length = identifier_length(*text);
	char *end;

	if (length) {
		*text += length;
		return named_macro(c, lasting_text(c, *text - length, length));
	}
	if (!isdigit((unsigned char)**text))
		fail(c, "D_SYNTAX", "syntax error: $ must be followed by a number or a name");
	errno = 0;
	unsigned long index = strtoul(*text, &end, 10);

	*text = end;
	if (errno || index > INT32_MAX)
		fail(c, "D_MACRO_OFLOW", "this macro argument's number is too large");
	if (index < c->macros.count) {
		c->macro_used[index] = true;
		return c->macros.arguments[index];
	}
	if (!c->options->defaultargs)
		fail(c, "D_MACRO_UNDEF",
		     "macro argument $%lu is not defined; give it on the command line, or set "
		     "the defaultargs option",
		     index);
	return NULL;
}

static void set_word(struct compiler *c, struct token *token, const char *word)
{
	token->kind = words_have(c, WORDS_KEYWORD, word) ? TOKEN_SYMBOL : TOKEN_NAME;
	token->text = word;
}

static void read_macro(struct compiler *c, struct token *token)
{
	const char **at = &c->lexer.next.at;
	bool quoted = (*at)[1] == '$' || ((*at)[1] == '0' && !isdigit((unsigned char)(*at)[2]));

	*at += 1 + ((*at)[1] == '$');
	const char *value = macro_value(c, at);

	if (!value)
		value = quoted ? "" : "0";
	count_steps(c, strlen(value) / 64);
	const char *digits = value + (*value == '-' || *value == '+');

	if (!quoted && isdigit((unsigned char)*digits)) {
		if (*read_integer(c, digits, token))
			fail(c, "D_SYNTAX",
			     "macro argument '%s' is not a number; $$ makes a string", value);
		if (*value == '-') {
			token->value = -token->value;
			token->type = integer_type(
			        c, token->type->is_signed ? token->type->size : 8, true);
		}
	} else if (!quoted && *value && identifier_length(value) == strlen(value)) {
		set_word(c, token, value);
	} else {
		token->kind = TOKEN_STRING;
		token->text = value;
	}
}

static _Noreturn void fail_on_character(struct compiler *c, const char *at)
{
	static const struct {
		const char *bytes, *name, *remedy;
	} lookalikes[] = {
	        {"\u201c", "a typographic quote (U+201C)", "\""},
	        {"\u201d", "a typographic quote (U+201D)", "\""},
	        {"\u201e", "a typographic quote (U+201E)", "\""},
	        {"\u2018", "a typographic quote (U+2018)", "'"},
	        {"\u2019", "a typographic quote (U+2019)", "'"},
	        {"\u2013", "a typographic dash (U+2013)", "-"},
	        {"\u2014", "a typographic dash (U+2014)", "-"},
	        {"\u2212", "a typographic minus (U+2212)", "-"},
	        {"\u00a0", "a no-break space (U+00A0)", "space"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(lookalikes); i++)
		if (starts_with(at, lookalikes[i].bytes))
			fail(c, "D_SYNTAX", "syntax error: this is %s; type a plain %s instead",
			     lookalikes[i].name, lookalikes[i].remedy);
	if (isprint((unsigned char)*at))
		fail(c, "D_SYNTAX", "syntax error near \"%c\"", *at);
	fail(c, "D_SYNTAX",
	     "syntax error: byte 0x%02x is %s, and can stand only in a string or a comment",
	     (unsigned char)*at, isascii(*at) ? "a control character" : "not ASCII");
}

static const char *read_punctuation(struct compiler *c, const char *at, struct token *token)
{
	for (size_t i = 0; i < ARRAY_SIZE(punctuation); i++) {
		const char *text = punctuation[i].text;

		if (*at == *text && starts_with(at, text)) {
			token->kind = TOKEN_SYMBOL;
			token->text = text;
			token->value = punctuation[i].precedence;
			return at + strlen(text);
		}
	}
	fail_on_character(c, at);
}

static void read_token(struct compiler *c, struct token *token)
{
	const char *at = lexer_skip(c), **next = &c->lexer.next.at;
	size_t length = identifier_length(at);

	*token = (struct token){.kind = TOKEN_END, .text = "", .position = c->lexer.next};
	if (length) {
		set_word(c, token, lasting_text(c, at, length));
		*next += length;
	} else if (isdigit((unsigned char)*at)) {
		*next = read_integer(c, at, token);
	} else if (*at == '@') {
		length = 1 + identifier_length(at + 1);
		token->kind = TOKEN_AGGREGATION;
		token->text = lasting_text(c, at, length);
		*next += length;
	} else if (*at == '"') {
		token->kind = TOKEN_STRING;
		token->text = read_quoted(c, &length);
	} else if (*at == '\'') {
		read_character(c, token);
	} else if (*at == '$') {
		read_macro(c, token);
	} else if (*at) {
		*next = read_punctuation(c, at, token);
	}
}

const struct token *peek(struct compiler *c)
{
	if (!c->lexer.has_token)
		read_token(c, &c->lexer.token);
	c->lexer.has_token = true;
	mark(c, &c->lexer.token.position);
	return &c->lexer.token;
}

const char *peek_beyond(struct compiler *c)
{
	peek(c);
	return c->lexer.next.at + strspn(c->lexer.next.at, WHITE_SPACE);
}

struct token take(struct compiler *c)
{
	peek(c);
	c->lexer.has_token = false;
	return c->lexer.token;
}

bool at_symbol(struct compiler *c, const char *symbol)
{
	return peek(c)->kind == TOKEN_SYMBOL && *c->lexer.token.text == *symbol &&
	       same(c->lexer.token.text, symbol);
}

bool take_if(struct compiler *c, const char *symbol)
{
	if (!at_symbol(c, symbol))
		return false;
	take(c);
	return true;
}

void fail_expecting(struct compiler *c, const char *wanted)
{
	const struct token *token = peek(c);

	if (token->kind == TOKEN_END)
		fail(c, "D_SYNTAX", "syntax error near end of input: expected %s", wanted);
	if (token->kind == TOKEN_SYMBOL && is_one_of(token->text, "for while do goto"))
		fail(c, "D_SYNTAX", "syntax error near \"%s\": D has no loops", token->text);
	fail(c, "D_SYNTAX", "syntax error near \"%.*s\": expected %s",
	     (int)MIN_OF(c->lexer.next.at - token->position.at, 40), token->position.at, wanted);
}

void expect(struct compiler *c, const char *symbol)
{
	if (!take_if(c, symbol))
		fail_expecting(c, lasting_printf(c, "\"%s\"", symbol));
}

const char *expect_name(struct compiler *c)
{
	if (peek(c)->kind != TOKEN_NAME)
		fail_expecting(c, "a name");
	return take(c).text;
}

bool at_predicate_end(struct compiler *c)
{
	if (!c->lexer.in_predicate || !at_symbol(c, "/"))
		return false;
	char following = *lexer_skip(c);

	return !following || strchr("{;/", following);
}
