/* Decodes text, and makes untrusted names safe, measures them and shortens them. */
#include "base/text.h"

#include <iconv.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"

static bool ascii_only;

void text_use_locale(void)
{
	locale_t locale = newlocale(LC_CTYPE_MASK, "", NULL);

	ascii_only = !locale || strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") != 0;
	if (locale)
		freelocale(locale);
}

void text_set_ascii(bool ascii)
{
	ascii_only = ascii;
}

bool text_is_ascii(void)
{
	return ascii_only;
}

static bool has_mark(const char *bytes, size_t size, const char *mark)
{
	return size >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0;
}

bool text_decode(const char **text, size_t *size, char **converted)
{
	*converted = NULL;
	if (has_mark(*text, *size, "\xef\xbb\xbf")) {
		*text += 3;
		*size -= 3;
		return true;
	}
	if (!has_mark(*text, *size, "\xff\xfe") && !has_mark(*text, *size, "\xfe\xff"))
		return true;
	iconv_t converter = iconv_open("UTF-8", "UTF-16");

	if ((intptr_t)converter == -1)
		return false;
	size_t left = *size, room = 2 * *size;
	char *from = (char *)*text, *to = *converted = mem_zalloc(room);

	iconv(converter, &from, &left, &to, &room);
	iconv_close(converter);
	*text = *converted;
	*size = (size_t)(to - *converted);
	return left == 0;
}

/* The length of the UTF-8 character at text, or 0 if there is no valid one. */
static size_t decode(const char *text, int32_t *code)
{
	*code = (unsigned char)*text;
	if (*code < 0x80)
		return 1;
	ssize_t length = utf8proc_iterate((const uint8_t *)text, -1, code);

	return length < 0 ? 0 : (size_t)length;
}

/* The columns that a character takes, or -1 if it is not printable. */
static int code_width(int32_t code)
{
	if (code < 0xa0)
		return code >= ' ' && code < 0x7f ? 1 : -1;
	/* Zero-width and direction marks could make one name look like another. */
	if ((code >= 0x200b && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
	    (code >= 0x2060 && code <= 0x206f) || code == 0x61c || code == 0xfeff)
		return -1;
	utf8proc_category_t category = utf8proc_category(code);

	if (category == UTF8PROC_CATEGORY_CN) /* unassigned */
		return -1;
	/* ncurses gives a spacing mark, such as an Indic vowel sign, a column of its own. */
	return category == UTF8PROC_CATEGORY_MC ? 1 : utf8proc_charwidth(code);
}

static void add_escape(struct buffer *out, int32_t code)
{
	if (code == '\n' || code == '\t')
		buffer_add(out, code == '\n' ? "\\n" : "\\t", 2);
	else if (code < 0x80)
		buffer_printf(out, "\\x%02x", code);
	else if (code <= 0xffff)
		buffer_printf(out, "\\u%04x", code);
	else
		buffer_printf(out, "\\U%08x", code);
}

enum allowed {
	ALLOW_ANY,
	ALLOW_PRINTABLE,
	ALLOW_ASCII,
};

static bool is_allowed(int32_t code, enum allowed allowed)
{
	return allowed == ALLOW_ANY ||
	       (code_width(code) >= 0 && (code < 0x80 || allowed == ALLOW_PRINTABLE));
}

static void add_text(struct buffer *out, const char *text, enum allowed allowed)
{
	const char *plain = text;

	if (!text)
		return;
	while (*text) {
		int32_t code;
		size_t length = decode(text, &code);

		if (length && is_allowed(code, allowed)) {
			text += length;
			continue;
		}
		buffer_add(out, plain, (size_t)(text - plain));
		if (length)
			add_escape(out, code);
		else
			buffer_printf(out, "\\x%02x", (unsigned char)*text);
		text += length ? length : 1;
		plain = text;
	}
	buffer_add(out, plain, (size_t)(text - plain));
}

void text_add_utf8(struct buffer *out, const char *text)
{
	add_text(out, text, ALLOW_ANY);
}

void text_add_printable(struct buffer *out, const char *text)
{
	add_text(out, text, ALLOW_PRINTABLE);
}

void text_add_safe(struct buffer *out, const char *text)
{
	add_text(out, text, ascii_only ? ALLOW_ASCII : ALLOW_PRINTABLE);
}

char *text_safe(const char *text)
{
	struct buffer out = {0};

	text_add_safe(&out, text);
	return buffer_take(&out);
}

size_t text_step(const char **text)
{
	int32_t code;
	size_t length = decode(*text, &code);
	int width = length ? code_width(code) : 1;

	*text += length ? length : 1;
	return width < 0 ? 1 : (size_t)width;
}

size_t text_width(const char *text)
{
	size_t width = 0;

	while (*text)
		width += text_step(&text);
	return width;
}

/* Writes what C++ spells out in a symbol as the source has it. No replacement is longer. */
static void drop_verbosity(char *name)
{
	static const char *const changes[][2] = {
	        {"(anonymous namespace)::", ""},
	        {"[abi:cxx11]", ""},
	        {"std::__cxx11::", "std::"},
	        {"std::__1::", "std::"},
	        {"basic_string<char, std::char_traits<char>, std::allocator<char> >", "string"},
	        {"basic_string_view<char, std::char_traits<char> >", "string_view"},
	        {"go.shape.", ""},
	};
	char *kept = name;

	for (const char *at = name; *at;) {
		size_t i = 0;

		while (i < ARRAY_SIZE(changes) &&
		       strncmp(at, changes[i][0], strlen(changes[i][0])) != 0)
			i++;
		if (i == ARRAY_SIZE(changes)) {
			*kept++ = *at++;
			continue;
		}
		kept = mempcpy(kept, changes[i][1], strlen(changes[i][1]));
		at += strlen(changes[i][0]);
	}
	*kept = '\0';
}

/* Cuts the parameter list, and any qualifiers after it, off the end of a C++ name. */
static void drop_parameters(char *name)
{
	char *close = strrchr(name, ')');
	size_t depth = 0;

	if (!close || close[1 + strspn(close + 1, " &constvolatile")])
		return;
	for (char *at = close; at > name; at--) {
		depth += *at == ')';
		if (*at == '(' && !--depth) {
			if (at[-1] != ' ')
				*at = '\0';
			return;
		}
	}
}

static bool ends_operator(const char *name, const char *at)
{
	static const char word[] = "operator";
	const size_t length = sizeof(word) - 1;

	if (at > name && at[-1] == '<')
		at--;
	return (size_t)(at - name) >= length && !strncmp(at - length, word, length);
}

/* Empties the brackets that follow a name. Rust's leading <Type as Trait> stays. */
static void drop_template_arguments(char *name, char open, char close)
{
	char *kept = name;

	for (const char *at = name; *at;) {
		bool opens = *at == open && kept > name && !ends_operator(name, kept) &&
		             (open == '<' || !strchr(" :", kept[-1]));

		*kept++ = *at++;
		if (!opens)
			continue;

		const char *end = at;

		for (size_t depth = 1; *end; end++) {
			depth += *end == open;
			if (*end == close && end[-1] != '-' && !--depth)
				break;
		}
		if (!*end) {
			memmove(kept, at, strlen(at) + 1);
			return;
		}
		at = end;
	}
	*kept = '\0';
}

/* Keeps more of the end than of the start, since a qualified name ends with the function's own. */
static char *drop_middle(const char *name, size_t columns)
{
	const char *mark = ascii_only ? ".." : "…";
	size_t left = text_width(name), used = text_width(mark);
	struct buffer out = {0};
	const char *at = name;

	if (columns < used)
		return buffer_take(&out);
	for (size_t head = (columns - used) * 2 / 5; *at;) {
		const char *next = at;
		size_t width = text_step(&next);

		if (width > head)
			break;
		head -= width;
		used += width;
		left -= width;
		at = next;
	}
	buffer_add(&out, name, (size_t)(at - name));
	while (used + left > columns)
		left -= text_step(&at);
	buffer_printf(&out, "%s%s", mark, at);
	return buffer_take(&out);
}

char *text_shorten(const char *name, size_t columns)
{
	char *text = text_safe(name);

	if (text_width(text) > columns)
		drop_verbosity(text);
	if (text_width(text) > columns)
		drop_parameters(text);
	if (text_width(text) > columns)
		drop_template_arguments(text, '<', '>');
	if (text_width(text) > columns && !strstr(text, KERNEL_MARK))
		drop_template_arguments(text, '[', ']');
	if (text_width(text) > columns) {
		char *cut = drop_middle(text, columns);

		free(text);
		return cut;
	}
	return text;
}

static int padding(const char *text, size_t columns)
{
	size_t width = text_width(text);

	return width < columns ? (int)(columns - width) : 0;
}

void text_add_left(struct buffer *out, const char *text, size_t columns)
{
	buffer_printf(out, "%s%*s", text, padding(text, columns), "");
}

void text_add_right(struct buffer *out, const char *text, size_t columns)
{
	buffer_printf(out, "%*s%s", padding(text, columns), "", text);
}
