#include "analyses/timing/python_names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/buffer.h"
#include "base/mem.h"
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
	       strncmp(function - strlen(SUFFIX), SUFFIX, strlen(SUFFIX)) == 0;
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
	bool fits = fits_end(file + (strncmp(file, "./", 2) == 0 ? 2 : 0), path, '/');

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
	bool is_there = strncmp(*text, word, strlen(word)) == 0;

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

char *python_qualify(const char *source, const char *name, uint32_t first_line)
{
	VEC(struct scope) scopes = {0};
	struct buffer text = {0};
	struct scope scope = {0};
	uint32_t line = 1;
	bool is_found = false;

	for (const char *at = source; *at; at = skip_statement(at, &line)) {
		scope.indent = strspn(at, " \t");
		at += scope.indent;
		if (!*at ||
		    strchr("#@\r\n", *at)) /* a decorated function begins at its decorator */
			continue;
		while (scopes.count && vec_last(&scopes)->indent >= scope.indent)
			scopes.count--;
		bool opens = read_scope(at, &scope);

		if (line >= first_line) {
			is_found = opens && strncmp(scope.name, name, (size_t)scope.length) == 0 &&
			           !name[scope.length];
			break;
		}
		if (opens)
			vec_push(&scopes, scope);
	}
	for (size_t i = 0; is_found && i < scopes.count; i++)
		buffer_printf(&text, "%.*s.%s", scopes.items[i].length, scopes.items[i].name,
		              scopes.items[i].is_function ? "<locals>." : "");
	buffer_printf(&text, "%s", name);
	vec_free(&scopes);
	return buffer_take(&text);
}
