#include "d/compiler/syntax/compiler.h"

#include <stdio.h>

#include "base/mem.h"
#include "base/text.h"

#define SHOWN_BEFORE 100
#define SHOWN_AFTER 60

static void *allocate(struct compiler *c, struct pool *pool, size_t size, const char *complaint)
{
	void *bytes = pool_take(pool, size, POOL_LIMIT);

	if (bytes)
		return bytes;
	c->error_tag = "D_UNKNOWN";
	c->error_message = complaint;
	longjmp(*c->escape, 1);
}

void *lasting_allocate(struct compiler *c, size_t size)
{
	return allocate(c, &c->lasting, size,
	                "the script is too large: its names, types and formats take over 64 MB");
}

void *tree_allocate(struct compiler *c, size_t size)
{
	return allocate(c, &c->trees, size,
	                "this statement is too large: with its inlines expanded, it takes over "
	                "64 MB to compile; split it");
}

char *lasting_text(struct compiler *c, const char *text, size_t length)
{
	return memcpy(lasting_allocate(c, length + 1), text, length);
}

/* Names can be of any length, and what is built from them is only ever shown. */
static char *lasting_vprintf(struct compiler *c, const char *format, va_list args)
{
	char shown[2049];

	vsnprintf(shown, sizeof(shown), format, args);
	return lasting_text(c, shown, strlen(shown));
}

char *lasting_printf(struct compiler *c, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *text = lasting_vprintf(c, format, args);

	va_end(args);
	return text;
}

void fail(struct compiler *c, const char *tag, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	c->error_message = c->is_quiet ? "" : lasting_vprintf(c, format, args);
	va_end(args);
	c->error_tag = tag;
	longjmp(*c->escape, 1);
}

bool attempt(struct compiler *c, compiler_stage *stage, const void *argument)
{
	jmp_buf escape, *outer = c->escape;
	unsigned depth = c->depth, expanding = c->expanding;
	struct binding *bindings = c->bindings;
	struct lexer lexer = c->lexer;
	bool dry_run = c->dry_run;

	c->escape = &escape;
	if (setjmp(escape)) {
		c->escape = outer;
		c->depth = depth;
		c->expanding = expanding;
		c->bindings = bindings;
		c->lexer = lexer;
		c->dry_run = dry_run;
		return false;
	}
	stage(c, argument);
	c->escape = outer;
	return true;
}

bool attempt_quietly(struct compiler *c, compiler_stage *stage, const void *argument)
{
	bool was_quiet = c->is_quiet;

	c->is_quiet = true;
	bool done = attempt(c, stage, argument);

	c->is_quiet = was_quiet;
	return done;
}

void count_steps(struct compiler *c, size_t steps)
{
	c->steps += steps;
	if (c->steps > STEP_LIMIT)
		fail(c, "D_UNKNOWN",
		     "the script is too large: with its inlines expanded, it is over the limit of "
		     "5 million steps");
}

void enter_nesting(struct compiler *c)
{
	if (++c->depth > NESTING_LIMIT)
		fail(c, "D_SYNTAX", "this is nested more than %d deep; split it into parts",
		     NESTING_LIMIT);
}

const char *suggestion(struct compiler *c, const struct near_search *near)
{
	return near->best ? lasting_printf(c, "; did you mean %s?", near->best) : "";
}

bool is_one_of(const char *word, const char *list)
{
	while (*list) {
		const char *at = word;

		while (*at && *at != ' ' && *at == *list) {
			at++;
			list++;
		}
		if (!*at && (!*list || *list == ' '))
			return at > word;
		while (*list && *list++ != ' ')
			continue;
	}
	return false;
}

void words_add(struct compiler *c, enum word_set set, const char *list)
{
	for (size_t length; (length = strcspn(list, " ")); list += length + (list[length] == ' '))
		dict_add(&c->words[set], (struct dict_key){list, length, 0});
}

bool words_have(const struct compiler *c, enum word_set set, const char *word)
{
	return dict_find(&c->words[set], dict_text(word, 0));
}

struct name *name_find(const struct compiler *c, enum name_space space, const char *text)
{
	return dict_get(&c->names, dict_text(text, space));
}

struct name *name_define(struct compiler *c, enum name_space space, enum name_kind kind,
                         const char *text, struct dtype *type)
{
	c->latest_name = NEW(c, struct name, .earlier = c->latest_name, .space = space,
	                     .kind = kind, .text = text, .type = type, .predefined = c->in_prelude);
	dict_put(&c->names, dict_text(text, space), c->latest_name);
	return c->latest_name;
}

void names_offer(const struct compiler *c, enum name_space space, struct near_search *near)
{
	for (const struct name *name = c->latest_name; name; name = name->earlier)
		if (name->space == space)
			near_offer(near, name->text);
}

/* Appends source text, with a space for each tab so that the caret below it lines up. */
static void add_source(struct buffer *out, const char *from, const char *to)
{
	char *text = mem_strndup(from, (size_t)(to - from));

	for (char *tab = text; (tab = strchr(tab, '\t'));)
		*tab = ' ';
	text_add_safe(out, text);
	free(text);
}

static void add_excerpt(struct buffer *out, const struct script_position *position)
{
	const char *at = position->at, *from = position->line_start;
	size_t after = strcspn(at, "\n");
	struct buffer line = {0};

	while (from < at && (*from == ' ' || *from == '\t'))
		from++;
	if (from == at && !after)
		return;
	if (at - from > SHOWN_BEFORE) {
		from = at - SHOWN_BEFORE;
		buffer_printf(&line, "...");
	}
	add_source(&line, from, at);
	int column = (int)text_width(buffer_text(&line));

	add_source(&line, at, at + MIN_OF(after, SHOWN_AFTER));
	buffer_printf(out, "    %s%s\n    %*s^\n", buffer_text(&line),
	              after > SHOWN_AFTER ? "..." : "", column, "");
	buffer_free(&line);
}

void script_describe(const struct script *script, const struct script_position *position,
                     const char *tag, const char *message, struct buffer *out)
{
	buffer_printf(out, "failed to compile script%s", position->file ? " " : "");
	text_add_safe(out, position->file);
	buffer_printf(out, ": ");
	if (script->options->errtags)
		buffer_printf(out, "[%s] ", tag);
	if (position->line)
		buffer_printf(out, "line %u: ", position->line);
	text_add_safe(out, message);
	buffer_printf(out, "\n");
	if (position->line && position->at)
		add_excerpt(out, position);
}
