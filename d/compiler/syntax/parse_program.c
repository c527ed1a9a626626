/* The top level: telling declarations from clauses, and reading probe descriptions. */
#include <ctype.h>

#include "base/strings.h"
#include "d/compiler/syntax/parser.h"
#include "d/compiler/syntax/types.h"

#define DESCRIPTION_LIMIT 1024
#define DIFFERENT_DESCRIPTIONS_LIMIT 20000 /* each is matched against every probe */

static bool fits_description(char letter, const char *others)
{
	return isalnum((unsigned char)letter) ||
	       (letter && (strchr("_-+.:$*?[]!\\<>`~@^=", letter) || strchr(others, letter)));
}

/* The function of a pid probe may be Go's, as in net/http.(*conn).serve. No predicate can begin
 * there, since the probe's name is still to come. Returns the length up to that name's colon, or 0.
 */
static size_t go_function_length(const char *text)
{
	size_t length = 0;

	while (text[length] != ':' && fits_description(text[length], "/()%"))
		length++;
	return text[length] == ':' ? length : 0;
}

static size_t description_length(const char *text)
{
	bool is_pid = starts_with(text, "pid");
	size_t length = 0, colons = 0;

	while (fits_description(text[length], "")) {
		bool ends_part = text[length] == ':' && (!length || text[length - 1] != '\\');

		length++;
		if (ends_part && ++colons == VM_FUNCTION && is_pid)
			length += go_function_length(text + length);
	}
	return length;
}

/* Splits at colons, but not at escaped ones, which C++ names need. Returns the number of parts. */
static size_t split_description(struct compiler *c, const char *at, const char **parts,
                                bool *ends_with_target)
{
	char part[DESCRIPTION_LIMIT];
	size_t count = 0, length = 0;

	for (;;) {
		const char *piece = at++;
		size_t size = 1;

		if (!*piece || *piece == ':') {
			if (count == VM_NAME_PARTS)
				fail(c, "D_PDESC_INVAL",
				     "a probe description has at most four parts, "
				     "provider:module:function:name; write a colon "
				     "inside one as \\:");
			parts[count++] = lasting_text(c, part, length);
			length = 0;
			if (!*piece)
				return count;
			continue;
		}
		if (*piece == '\\' && *at) {
			size = 2;
			at++;
		} else if (!count && starts_with(piece, "$target") &&
		           (piece[7] == ':' || !piece[7])) {
			*ends_with_target = true;
			at += 6;
			continue;
		} else if (*piece == '$') {
			bool quoted = *at == '$';

			at += quoted;
			piece = macro_value(c, &at);
			piece = piece ? piece : quoted ? "" : "0";
			size = strlen(piece);
		}
		if (size >= sizeof(part) - length)
			fail(c, "D_PDESC_INVAL",
			     "this description is over the limit of %d characters",
			     DESCRIPTION_LIMIT);
		memcpy(part + length, piece, size);
		length += size;
	}
}

static void fill_parts(struct compiler *c, struct script_description *description,
                       enum vm_name_part last_part)
{
	const char *parts[VM_NAME_PARTS], *text = description->text;
	bool ends_with_target = false;

	/* A macro that is the whole description may hold colons of its own. */
	if (*text == '$' && !strchr(text, ':')) {
		const char *rest = text + 1 + (text[1] == '$'), *value = macro_value(c, &rest);

		if (value && !*rest)
			text = value;
	}
	size_t count = split_description(c, text, parts, &ends_with_target);

	if (count > last_part + 1U)
		fail(c, "D_PDESC_INVAL", "this flag takes a description of at most %u parts",
		     last_part + 1U);
	size_t first = last_part + 1 - count;

	if (ends_with_target && first)
		parts[0] = lasting_printf(c, "%s%d", parts[0], c->macros.target);
	description->names_target = ends_with_target && !first;
	for (size_t i = 0; i < VM_NAME_PARTS; i++)
		description->parts[i] = i >= first && i <= last_part ? parts[i - first] : "";
}

/* Returns whether no earlier description says the same. */
static bool give_number(struct compiler *c, struct script_description *description)
{
	uint64_t tag = 2 * (uint64_t)description->id + description->names_target;
	struct buffer parts = {0};

	for (size_t i = 0; i < VM_NAME_PARTS; i++)
		buffer_add(&parts, description->parts[i], strlen(description->parts[i]) + 1);
	struct dict_entry *entry =
	        dict_add(&c->descriptions, (struct dict_key){parts.data, parts.size, tag});
	const struct script_description *first = entry->value;

	buffer_free(&parts);
	if (first) {
		description->number = first->number;
		return false;
	}
	if (c->script->different_descriptions == DIFFERENT_DESCRIPTIONS_LIMIT)
		fail(c, "D_PDESC_INVAL",
		     "the limit is %d different probe descriptions; let patterns stand for some",
		     DIFFERENT_DESCRIPTIONS_LIMIT);
	description->number = c->script->different_descriptions++;
	entry->value = description;
	return true;
}

static struct script_description *parse_description(struct compiler *c,
                                                    const struct script_source *source)
{
	const char *at = lexer_skip(c);
	size_t length = description_length(at);

	if (!length)
		fail_expecting(c, "a probe description or a declaration");
	struct script_description *description =
	        NEW(c, struct script_description, .text = lasting_text(c, at, length),
	            .position = c->position, .parts = {"", "", "", ""});

	c->lexer.next.at += length;
	if (strspn(description->text, "0123456789") == length) {
		unsigned long id = strtoul(description->text, NULL, 10);

		description->id = id && id < UINT32_MAX ? (uint32_t)id : UINT32_MAX;
	} else if (source->by_id) {
		fail(c, "D_PDESC_INVAL", "-i takes the number of a probe, as -l shows it");
	} else {
		fill_parts(c, description, source->last_part);
	}
	if (give_number(c, description) && c->target)
		c->target->meet(c->target->context, description);
	return description;
}

/* clause: description {, description} [/ expression /] [block] */
static void parse_clause(struct compiler *c, const struct script_source *source, size_t index)
{
	struct script_clause clause = {.source = index, .position = c->position};
	struct script_description **link = &clause.descriptions;

	do {
		*link = parse_description(c, source);
		link = &(*link)->next;
	} while (take_if(c, ","));
	struct clause_syntax syntax = {peek(c)->position, c->parsed_types.count};
	bool has_predicate = parse_predicate(c) != NULL;

	if (at_symbol(c, "{"))
		parse_body(c, NULL);
	else if (source->name || peek(c)->kind != TOKEN_END)
		fail_expecting(c, has_predicate
		                          ? "\"{\" and the clause's actions"
		                          : "a predicate or actions after the probe description");
	vec_push(&c->script->clauses, clause);
	vec_push(&c->syntax, syntax);
}

static bool at_declaration(struct compiler *c, const char *at, const char *word)
{
	size_t length = description_length(at), word_length = strlen(word);
	const char *after = at + word_length;
	size_t gap = strspn(after, "*" WHITE_SPACE);

	/* No clause starts with two words. */
	if (gap > strspn(after, "*") && identifier_length(after + gap) && !same(word, "provider"))
		import_typedef(c, word);
	if (!starts_type(c, word) && !is_one_of(word, "inline translator"))
		return false;
	if (length == word_length)
		return true;
	/* "int*x" could be either. */
	return *after == '*' && !c->options->pspec && !memchr(at, ':', length);
}

/* provider NAME { probe ...; }; describes probes for dtrace -h, and has no effect here. */
static bool skip_provider(struct compiler *c, const char *at, const char *word)
{
	const char *after = at + strlen(word);

	if (!same(word, "provider") || !identifier_length(after + strspn(after, WHITE_SPACE)))
		return false;
	take(c);
	expect_name(c);
	skip_group(c, "{", "}");
	expect(c, ";");
	return true;
}

void parse_program(struct compiler *c, const struct script_source *source, size_t index)
{
	bool empty = true;

	for (const char *at; *(at = lexer_skip(c)); empty = false) {
		const char *word = lasting_text(c, at, identifier_length(at));

		if (*at == ';')
			take(c);
		else if (at_declaration(c, at, word))
			parse_declaration(c);
		else if (!skip_provider(c, at, word))
			parse_clause(c, source, index);
		pool_empty(&c->trees);
	}
	if (c->pending_attributes)
		fail(c, "D_PRAGMA_UNUSED", "a pragma names %s, which is not declared after it",
		     c->pending_attributes);
	if (empty && !c->options->empty)
		fail(c, "D_EMPTY", "the script is empty");
}
