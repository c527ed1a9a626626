/* What stands between clauses: variables, types, inlines and translators. */
#include "d/compiler/check.h"

void require_unused_name(struct compiler *c, const char *name)
{
	const struct name *known = name_find(c, NAMES_GLOBAL, name);

	if (strchr(name, '`') && !c->in_prelude)
		fail(c, "D_DECL_SCOPE", "a name that is declared cannot hold a backquote");
	if (is_builtin(c, name))
		fail(c, "D_DECL_IDRED", "%s is built into D; choose another name", name);
	if (known && !known->predefined && known->kind != NAME_EXTERN)
		fail(c, "D_DECL_IDRED", "%s is already defined", name);
}

static bool same_keys(const struct dtype *a, const struct dtype *b)
{
	const struct dtype_member *left = a->members, *right = b->members;

	while (left && right && same_type(left->type, right->type)) {
		left = left->next;
		right = right->next;
	}
	return !left && !right;
}

static void declare_typedef(struct compiler *c, const char *name, struct dtype *type)
{
	const struct name *known = name_find(c, NAMES_TYPEDEF, name);

	if (known && !known->predefined)
		fail(c, "D_DECL_IDRED", "typedef %s is already defined", name);
	if (is_integer(type) && !type->incomplete)
		type = renamed(c, type, name);
	else if (is_anonymous(type))
		type->name = lasting_printf(c, "%s %s", type->name, name);
	name_define(c, NAMES_TYPEDEF, NAME_TYPE, name, type);
}

static void declare_variable(struct compiler *c, enum name_space space,
                             const struct declarator *declarator)
{
	const char *name = declarator->name;
	struct dtype *type = declarator->type;
	const struct name *known = name_find(c, space, name);
	bool associative = type->kind == DTYPE_ASSOCIATIVE;

	if (declarator->is_open_array)
		fail(c, "D_DECL_ARRNULL", "array %s needs a size, or the types of its keys", name);
	if (associative && space == NAMES_THIS)
		fail(c, "D_DECL_LOCASSC",
		     "an associative array cannot be clause-local; use self->%s", name);
	require_complete(c, associative ? type->target : type, name);
	if (associative)
		for (struct dtype_member *key = type->members; key; key = key->next)
			require_complete(c, key->type, "a key");
	if (known && known->kind == NAME_VARIABLE) {
		if (!same_type(known->type, type) || (associative && !same_keys(known->type, type)))
			fail(c, "D_DECL_IDRED", "%s is already declared, as %s", name,
			     known->type->name);
		return;
	}
	if (space == NAMES_GLOBAL)
		require_unused_name(c, name);
	name_define(c, space, NAME_VARIABLE, name, type);
}

static void declare(struct compiler *c, const char *storage, const struct declarator *declarator)
{
	const char *name = declarator->name;

	if (same(storage, "typedef")) {
		declare_typedef(c, name, declarator->type);
		return;
	}
	if (same(storage, "extern") || declarator->type->kind == DTYPE_FUNCTION) {
		if (!name_find(c, NAMES_GLOBAL, name) && !is_builtin(c, name))
			name_define(c, NAMES_GLOBAL, NAME_EXTERN, name, declarator->type);
		return;
	}
	if (is_one_of(storage, "auto register static"))
		fail(c, "D_DECL_BADCLASS", "D has no %s variables; leave the word out", storage);
	declare_variable(c,
	                 same(storage, "self")   ? NAMES_SELF
	                 : same(storage, "this") ? NAMES_THIS
	                                         : NAMES_GLOBAL,
	                 declarator);
}

/* expression ;
 * In the library it may be a block, for an inline of type void.
 * The syntax tree is saved, and checked again at each use. */
static struct ast *parse_saved_expression(struct compiler *c)
{
	c->keeps_syntax = true;
	struct ast *body =
	        c->in_prelude && at_symbol(c, "{") ? parse_block(c) : parse_assignment(c);

	c->keeps_syntax = false;
	expect(c, ";");
	return body;
}

/* inline specifiers declarator = expression ; */
static void parse_inline(struct compiler *c)
{
	struct specifiers specifiers = parse_specifiers(c);
	struct declarator declarator = parse_declarator(c, specifiers.type);
	struct dtype *type = declarator.type;

	if (!declarator.name)
		fail_expecting(c, "the inline's name");
	if (*specifiers.storage)
		fail(c, "D_DECL_BADCLASS", "an inline cannot be %s", specifiers.storage);
	require_unused_name(c, declarator.name);
	if (!c->in_prelude)
		require_complete(c, type->kind == DTYPE_ASSOCIATIVE ? type->target : type,
		                 declarator.name);
	expect(c, "=");
	struct ast *body = parse_saved_expression(c);
	const struct expr *value = c->in_prelude ? NULL : check_inline(c, type, body);

	/* A constant is worked out once, so a chain of them costs no more than its length. */
	if (value && is_constant(value))
		*body = (struct ast){.kind = AST_INTEGER,
		                     .position = body->position,
		                     .text = "",
		                     .type = value->type,
		                     .value = value->value};
	name_define(c, NAMES_GLOBAL, NAME_INLINE, declarator.name, type)->body = body;
}

/* member = expression ; */
static struct translation *parse_translation(struct compiler *c, struct translator *translator)
{
	struct translation *member = NEW(c, struct translation, .member = expect_name(c));
	struct dtype_member found;

	if (!find_member(c, translator->output, member->member, &found))
		fail(c, "D_XLATE_MEMB", "%s is not a member of %s%s", member->member,
		     translator->output->name,
		     suggest_member(c, translator->output, member->member));
	expect(c, "=");
	member->body = parse_saved_expression(c);
	if (!c->in_prelude)
		check_translation(c, translator, member);
	return member;
}

/* translator type-name < specifiers declarator > { translation... } ; */
static void parse_translator(struct compiler *c)
{
	struct translator *translator = NEW(c, struct translator, .output = parse_type_name(c),
	                                    .predefined = c->in_prelude);

	expect(c, "<");
	struct declarator input = parse_declarator(c, parse_specifiers(c).type);

	if (!input.name)
		fail_expecting(c, "the name of the translator's input");
	translator->input = input.type;
	translator->parameter = input.name;
	expect(c, ">");
	expect(c, "{");
	if (!is_record(translator->output) || !complete_type(c, translator->output))
		fail(c, "D_XLATE_SOU",
		     "a translator's output must be a struct or union that is "
		     "defined, and %s is not",
		     translator->output->name);
	for (const struct translator *other = translator->output->translators; other;
	     other = other->next) {
		count_steps(c, 1);
		if (same_type(other->input, input.type) &&
		    other->predefined == translator->predefined)
			fail(c, "D_XLATE_REDECL", "there is already a translator from %s to %s",
			     input.type->name, other->output->name);
	}
	while (!take_if(c, "}")) {
		struct translation *member = parse_translation(c, translator);

		member->next = translator->members;
		translator->members = member;
		pool_empty(&c->trees);
	}
	expect(c, ";");
	translator->next = translator->output->translators;
	translator->output->translators = translator;
}

static void parse_declarators(struct compiler *c, const struct specifiers *specifiers)
{
	do {
		struct declarator declarator = parse_declarator(c, specifiers->type);
		struct script_position position = c->position;

		if (!declarator.name)
			fail_expecting(c, "a name");
		if (declarator.type->kind == DTYPE_FUNCTION && at_symbol(c, "{") &&
		    same(specifiers->storage, "static")) {
			skip_group(c, "{", "}"); /* from a C header */
			return;
		}
		if (at_symbol(c, "="))
			fail(c, "D_SYNTAX",
			     "syntax error near \"=\": a declaration gives no value; "
			     "assign it in BEGIN");
		if (!at_symbol(c, ",") && !at_symbol(c, ";"))
			fail_expecting(c, "\";\"");
		c->position = position;
		declare(c, specifiers->storage, &declarator);
	} while (take_if(c, ","));
	expect(c, ";");
}

void parse_declaration(struct compiler *c)
{
	const struct name *latest = c->latest_name;

	if (take_if(c, "inline")) {
		parse_inline(c);
	} else if (take_if(c, "translator")) {
		parse_translator(c);
	} else {
		struct specifiers specifiers = parse_specifiers(c);

		if (!take_if(c, ";"))
			parse_declarators(c, &specifiers);
		else if (!specifiers.has_tag)
			fail(c, "D_DECL_USELESS", "this declaration names nothing");
	}
	for (const struct name *name = c->latest_name; name != latest; name = name->earlier)
		if (c->pending_attributes && same(name->text, c->pending_attributes))
			c->pending_attributes = NULL;
}
