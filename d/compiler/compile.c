/* The compiler's stages, in order. */
#include "base/error.h"
#include "base/mem.h"
#include "d/compiler/check.h"
#include "d/compiler/syntax/preprocess.h"

struct source_list {
	const struct script_source *items;
	size_t count;
};

static void parse_source(struct compiler *c, const struct script_source *source, size_t index)
{
	struct buffer text = {0};
	struct error err;
	bool readable = preprocess(source, c->options, &text, &err);
	size_t size = text.size;

	vec_push(&c->texts, buffer_take(&text));
	c->position = (struct script_position){.file = source->name};
	if (!readable)
		fail(c, "D_UNKNOWN", "%s", err.message);
	lexer_start(c, source->name, *vec_last(&c->texts), size);
	parse_program(c, source, index);
}

static void parse_all(struct compiler *c, const void *argument)
{
	const struct source_list *sources = argument;

	c->dry_run = true;
	c->macro_used = lasting_allocate(c, c->macros.count);
	add_constant(c, &c->layout, sizeof(c->layout));
	words_add(c, WORDS_KEYWORD, KEYWORDS);
	add_type_words(c);
	add_builtin_words(c);
	types_start(c);
	define_prelude(c);
	for (size_t i = 0; i < sources->count; i++)
		parse_source(c, &sources->items[i], i);
	c->dry_run = false;
	c->position.line = 0;
	for (size_t i = 1; i < c->macros.count; i++)
		if (!c->macro_used[i] && !c->options->argref)
			fail(c, "D_MACRO_UNUSED",
			     "the script never uses its argument '%s' ($%zu)%s",
			     c->macros.arguments[i], i,
			     c->macros.target ? "; quote a command, or several pids, as one word"
			                      : "");
}

static bool report(struct compiler *c, struct buffer *problem)
{
	script_describe(c->script, &c->position, c->error_tag, c->error_message, problem);
	return false;
}

struct script *script_parse(const struct script_source *sources, size_t count,
                            const struct script_macros *macros, const struct script_target *target,
                            struct script_options *options, struct buffer *problem)
{
	struct script *script = mem_zalloc(sizeof(*script));
	struct compiler *c = mem_zalloc(sizeof(*c));

	c->script = script;
	c->options = script->options = options;
	c->macros = *macros;
	c->target = target;
	script->compiler = c;
	if (attempt(c, parse_all, &(struct source_list){sources, count}))
		return script;
	report(c, problem);
	script_free(script);
	return NULL;
}

static void compile_all(struct compiler *c, const void *unused)
{
	(void)unused;
	for (size_t i = 0; i < c->syntax.count; i++)
		compile_clause(c, &c->script->clauses.items[i], &c->syntax.items[i]);
	describe_aggregations(c);
	if (c->destructive.line && c->environment->will_run && !c->options->destructive) {
		c->position = c->destructive;
		fail(c, "D_DESTRUCTIVE", "this action is destructive, and is allowed only with -w");
	}
	c->position.line = 0;
	compile_routines(c);
	emit_program(c);
}

bool script_compile(struct script *script, const struct script_environment *environment,
                    struct buffer *problem)
{
	struct compiler *c = script->compiler;

	c->environment = environment;
	bool done = attempt(c, compile_all, NULL) || report(c, problem);

	c->environment = NULL;
	return done;
}

const char *script_ready_text(const struct script *script, size_t source)
{
	return script->compiler->texts.items[source];
}

void script_free(struct script *script)
{
	if (!script)
		return;
	struct compiler *c = script->compiler;

	vec_free_with_items(&c->texts);
	pool_empty(&c->lasting);
	pool_empty(&c->trees);
	for (size_t i = 0; i < WORD_SETS; i++)
		dict_free(&c->words[i]);
	dict_free(&c->members);
	dict_free(&c->descriptions);
	vec_free(&c->parsed_types);
	dict_free(&c->names);
	map_free(&c->imports);
	buffer_free(&c->constants);
	vec_free(&c->syntax);
	vec_free(&c->arrays);
	vec_free(&c->aggregations);
	vec_free(&c->aggregation_names);
	vec_free(&c->printa_uses);
	vec_free(&c->code);
	vec_free(&c->clause_starts);
	free(c);
	vec_free(&script->clauses);
	vec_free(&script->actions);
	vec_free(&script->aggregations);
	vec_free(&script->lines);
	vec_free(&script->routines);
	free(script->program);
	free(script);
}
