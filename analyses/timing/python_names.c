#include "analyses/timing/python_names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/vec.h"
#include "symbols/lookup/pattern.h"

#define SUFFIX ".py:"

/* With its colon; 0 if there is none. */
static size_t file_length(const struct pattern *pattern)
{
	return (size_t)(pattern_function(pattern) - pattern_text(pattern));
}

bool python_pattern_is(const struct pattern *pattern)
{
	const char *function = pattern_function(pattern);

	return file_length(pattern) > strlen(SUFFIX) && !isdigit((unsigned char)*function) &&
	       starts_with(function - strlen(SUFFIX), SUFFIX);
}

/* Whether the glob fits the text, or what follows one of its separators. */
static bool fits_end(const char *glob, const char *text, char separator)
{
	for (; text; text = strchr(text, separator), text += text != NULL)
		if (strcmp(glob, text) == 0 || fnmatch(glob, text, 0) == 0)
			return true;
	return false;
}

bool python_pattern_fits_file(const struct pattern *pattern, const char *path)
{
	char *file = mem_strndup(pattern_text(pattern), file_length(pattern) - 1);
	bool fits = fits_end(file + (starts_with(file, "./") ? 2 : 0), path, '/');

	free(file);
	return fits;
}

bool python_pattern_fits_name(const struct pattern *pattern, const char *qualified)
{
	const char *name = pattern_function(pattern);

	return strpbrk(name, "*?[") ? fnmatch(name, qualified, 0) == 0
	                            : fits_end(name, qualified, '.');
}

/* ---- Qualified names from the source ---- */

/* A class or a function that a line is inside. */
struct scope {
	size_t indent;
	const char *name;
	int length;
	bool is_function;
};

static bool skip(const char **text, const char *word)
{
	bool is_there = starts_with(*text, word);

	*text += is_there ? strlen(word) : 0;
	return is_there;
}

/* Tells whether a statement opens a scope. */
static bool read_scope(const char *text, struct scope *scope)
{
	skip(&text, "async ");
	scope->is_function = skip(&text, "def ");
	if (!scope->is_function && !skip(&text, "class "))
		return false;
	scope->name = text + strspn(text, " ");
	scope->length = (int)strcspn(scope->name, "(: \n");
	return true;
}

static const char *skip_string(const char *at, uint32_t *line)
{
	const char quote[] = {*at, *at, *at, '\0'};
	size_t size = strncmp(at, quote, 3) == 0 ? 3 : 1;

	for (at += size; *at && strncmp(at, quote, size) != 0; at++) {
		at += *at == '\\' && at[1];
		*line += *at == '\n';
	}
	return *at ? at + size : at;
}

/* A statement goes on over the ends of lines that are in brackets or strings, or are escaped. */
static const char *skip_statement(const char *at, uint32_t *line)
{
	for (int depth = 0; *at;) {
		if (*at == '"' || *at == '\'') {
			at = skip_string(at, line);
			continue;
		}
		if (*at == '#') {
			at += strcspn(at, "\n");
			continue;
		}
		bool is_escaped = *at == '\\' && at[1];

		at += is_escaped;
		depth += (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
		*line += *at == '\n';
		if (*at++ == '\n' && depth <= 0 && !is_escaped)
			break;
	}
	return at;
}

/* A walk through a source's statements. */
struct walk {
	const char *at;
	uint32_t next_line;
	VEC(struct scope) outer;

	/* Of the present statement. */
	uint32_t line;
	bool opens;
	struct scope own;
};

/* False at the end. Decorators are skipped, like comments. */
static bool next_statement(struct walk *walk)
{
	if (walk->opens)
		vec_push(&walk->outer, walk->own);
	while (*walk->at) {
		size_t indent = strspn(walk->at, " \t");
		const char *text = walk->at + indent;

		walk->line = walk->next_line;
		walk->at = skip_statement(text, &walk->next_line);
		if (!*text || strchr("#@\r\n", *text))
			continue;
		while (walk->outer.count && vec_last(&walk->outer)->indent >= indent)
			walk->outer.count--;
		walk->own.indent = indent;
		walk->opens = read_scope(text, &walk->own);
		return true;
	}
	return false;
}

/* Of what the present statement defines. The caller frees it. */
static char *qualified_name(const struct walk *walk)
{
	struct buffer text = {0};

	vec_foreach (scope, &walk->outer)
		buffer_printf(&text, "%.*s.%s", scope->length, scope->name,
		              scope->is_function ? "<locals>." : "");
	buffer_printf(&text, "%.*s", walk->own.length, walk->own.name);
	return buffer_take(&text);
}

void python_definitions(const char *source, python_definition_vec *out)
{
	struct walk walk = {.at = source, .next_line = 1};

	while (next_statement(&walk))
		if (walk.opens && walk.own.is_function)
			vec_push(out, (struct python_definition){qualified_name(&walk), walk.line});
	vec_free(&walk.outer);
}

/* A decorated function begins at its decorator, so it is the first statement from that line on. */
char *python_qualify(const char *source, const char *name, uint32_t first_line)
{
	struct walk walk = {.at = source, .next_line = 1};
	bool is_there = next_statement(&walk);

	while (is_there && walk.line < first_line)
		is_there = next_statement(&walk);
	is_there = is_there && walk.opens &&
	           strncmp(walk.own.name, name, (size_t)walk.own.length) == 0 &&
	           !name[walk.own.length];
	char *qualified = is_there ? qualified_name(&walk) : mem_strdup(name);

	vec_free(&walk.outer);
	return qualified;
}
