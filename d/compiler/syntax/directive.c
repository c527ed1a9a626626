/* Lines that start with "#": pragmas, and what the preprocessor leaves behind. */
#include <ctype.h>

#include "base/error.h"
#include "d/compiler/syntax/lexer.h"
#include "symbols/btf/catalog.h"

#define BLANKS " \t\f\v"
#define STABILITIES "internal private obsolete external unstable evolving stable standard"

static char *next_word(char **line)
{
	char *word = *line + strspn(*line, BLANKS);

	*line = word + strcspn(word, BLANKS);
	if (**line)
		*(*line)++ = '\0';
	return word;
}

static bool is_blank(const char *text)
{
	return !text[strspn(text, BLANKS)];
}

static void set_line(struct compiler *c, const char *number, char *rest)
{
	char *end, *open = strchr(rest, '"'), *close = strrchr(rest, '"');
	unsigned long line = strtoul(number, &end, 10);

	if (!isdigit((unsigned char)*number) || *end || line > INT32_MAX ||
	    (open == close && !is_blank(rest)))
		fail(c, "D_PRAGMA_MALFORM", "expected #line NUMBER [\"FILE\"]");
	c->lexer.next.line = (uint32_t)line - 1; /* this line's own newline is still to come */
	if (open) {
		*close = '\0';
		c->lexer.next.file = open + 1;
	}
}

static void obey_line(struct compiler *c, char *line)
{
	const char *number = next_word(&line);

	set_line(c, number, line);
}

static void set_option(struct compiler *c, char *line)
{
	const char *setting = next_word(&line), *equals = strchr(setting, '=');
	struct error err;

	if (!*setting || !is_blank(line))
		fail(c, "D_PRAGMA_MALFORM", "expected #pragma D option NAME or NAME=VALUE");
	if (equals && equals[1] == '$') {
		const char *macro = equals + 2 + (equals[2] == '$'),
		           *value = macro_value(c, &macro);

		setting = lasting_printf(c, "%.*s=%s%s", (int)(equals - setting), setting,
		                         value ? value : "0", macro);
	}
	if (!c->lexer.is_replay && !script_option_assign(c->options, setting, OPTION_PRAGMA, &err))
		fail(c, "D_PRAGMA_OPTSET", "%s", err.message);
}

/* sonde ignores stability and versions, but the pragma must name something that is
 * declared later. */
static void annotate(struct compiler *c, const char *pragma, char *line)
{
	char *value = next_word(&line), *name = next_word(&line);

	if (!*name)
		fail(c, "D_PRAGMA_MALFORM", "expected #pragma D %s VALUE NAME", pragma);
	if (same(pragma, "attributes")) {
		value[strcspn(value, "/")] = '\0';
		for (char *letter = value; *letter; letter++)
			*letter = (char)tolower((unsigned char)*letter);
		if (!is_one_of(value, STABILITIES))
			fail(c, "D_PRAGMA_INVAL", "'%s' is not a level of stability", value);
	}
	if (same(name, "provider"))
		return;
	name[identifier_length(name)] = '\0';
	const struct name *known = name_find(c, NAMES_GLOBAL, name);

	if (!known || known->kind == NAME_EXTERN)
		c->pending_attributes = name;
}

static bool has_module(const char *name)
{
	const struct btf_module *module;

	for (size_t i = 0; (module = btf_catalog_module(i)); i++)
		if (same(module->name, name))
			return true;
	return false;
}

static void depend(struct compiler *c, char *line)
{
	const char *kind = next_word(&line), *name = next_word(&line);

	if (!*name)
		fail(c, "D_PRAGMA_MALFORM", "expected #pragma D depends_on KIND NAME");
	if (same(kind, "library"))
		fail(c, "D_PRAGMA_DEPEND",
		     "a script cannot depend on a library; #include it, with -C");
	if (same(kind, "module")) {
		if (!c->options->in_kernel || !has_module(name))
			fail(c, "D_PRAGMA_DEPEND", "the script is traced with no kernel module %s",
			     name);
		return;
	}
	if (!same(kind, "provider"))
		fail(c, "D_PRAGMA_INVAL", "a script depends on a provider, module or library");
	if (!is_one_of(name, "dtrace profile syscall proc io pid plockstat") &&
	    !(c->options->in_kernel &&
	      is_one_of(name, "fbt sdt rawtp sched lockstat vminfo sysinfo tcp udp ip")))
		fail(c, "D_PRAGMA_DEPEND", "there is no provider %s", name);
}

/* A path may hold "//" too, but not at the start of a word. */
static void cut_comment(char *line)
{
	char *at = strstr(line, "//");

	while (at && at > line && !strchr(BLANKS, at[-1]))
		at = strstr(at + 1, "//");
	if (at)
		*at = '\0';
}

static void obey_pragma(struct compiler *c, char *line)
{
	cut_comment(line);
	const char *word = next_word(&line);
	bool ours = same(word, "D");

	if (ours)
		word = next_word(&line);
	if (same(word, "option"))
		set_option(c, line);
	else if (same(word, "error"))
		fail(c, "D_PRAGERR", "#error: %s", line);
	else if (is_one_of(word, "attributes binding"))
		annotate(c, word, line);
	else if (same(word, "depends_on"))
		depend(c, line);
	else if (same(word, "line"))
		obey_line(c, line);
	else if (ours && !same(word, "ident"))
		fail(c, "D_PRAGMA_INVAL",
		     "'%s' is not a D pragma; an option is set with "
		     "#pragma D option NAME",
		     word);
}

void obey_directive(struct compiler *c, char *line)
{
	if (*line == '!')
		return;
	const char *word = next_word(&line);

	if (isdigit((unsigned char)*word))
		set_line(c, word, line);
	else if (same(word, "line"))
		obey_line(c, line);
	else if (same(word, "pragma"))
		obey_pragma(c, line);
	else if (same(word, "error"))
		fail(c, "D_PRAGERR", "#error: %s", line);
	else if (is_one_of(word, "include define undef if ifdef ifndef elif else endif"))
		fail(c, "D_PRAGCTL_INVAL", "#%s needs the C preprocessor; add -C", word);
	else if (*word && !same(word, "ident"))
		fail(c, "D_PRAGCTL_INVAL",
		     "#%s is not a directive; a comment goes between /* and */", word);
}
