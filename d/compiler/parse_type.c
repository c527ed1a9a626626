/* Type specifiers and declarators, as in C, with the extensions that system headers use. */
#include "d/compiler/check.h"

#define STORAGE_CLASSES "auto extern register self static this typedef"
#define BASE_TYPES "char double float int string void"
#define MODIFIERS "long short signed unsigned"
#define QUALIFIERS                                                                                 \
	"const restrict userland volatile __const __extension__ __inline __inline__ __restrict "   \
	"__restrict__ _Noreturn"

struct type_words {
	const char *base;
	unsigned longs, shorts;
	bool is_signed, is_unsigned;
};

/* DTrace keeps the types of the script in a scope D, and those of its headers in a scope C. */
static const char *unscoped(const char *word)
{
	return (*word == 'D' || *word == 'C') && word[1] == '`' ? word + 2 : word;
}

void add_type_words(struct compiler *c)
{
	words_add(c, WORDS_TYPE,
	          BASE_TYPES " " MODIFIERS " " QUALIFIERS " " STORAGE_CLASSES
	                     " enum struct union __signed__");
}

bool starts_type(struct compiler *c, const char *word)
{
	return words_have(c, WORDS_TYPE, word) || name_find(c, NAMES_TYPEDEF, unscoped(word));
}

static const char *peek_word(struct compiler *c)
{
	const struct token *token = peek(c);

	return token->kind == TOKEN_SYMBOL || token->kind == TOKEN_NAME ? token->text : "";
}

bool at_type(struct compiler *c)
{
	const char *word = peek_word(c);

	return starts_type(c, word) && !is_one_of(word, "self this");
}

void skip_group(struct compiler *c, const char *open, const char *close)
{
	expect(c, open);
	for (size_t depth = 1; depth; take(c)) {
		if (peek(c)->kind == TOKEN_END)
			fail_expecting(c, close);
		depth = depth + at_symbol(c, open) - at_symbol(c, close);
	}
}

static void skip_qualifiers(struct compiler *c)
{
	for (;;) {
		const char *word = peek_word(c);

		if (!identifier_length(word) ||
		    !is_one_of(word, QUALIFIERS " __attribute__ __asm__"))
			return;
		take(c);
		if (!is_one_of(word, QUALIFIERS))
			skip_group(c, "(", ")");
	}
}

void require_complete(struct compiler *c, struct dtype *type, const char *name)
{
	while (type->kind == DTYPE_ARRAY)
		type = type->target;
	if (type->kind == DTYPE_VOID)
		fail(c, "D_DECL_VOIDOBJ", "%s cannot be of type void", name);
	if (!complete_type(c, type))
		fail(c, "D_DECL_INCOMPLETE", "%s is of type %s, which is not defined yet", name,
		     type->name);
}

/* C's headers hold a few things that D refuses in a script. */
static bool is_in_header(const struct compiler *c)
{
	const char *suffix = c->position.file ? strrchr(c->position.file, '.') : NULL;

	return suffix && same(suffix, ".h");
}

static unsigned parse_bit_size(struct compiler *c, const struct dtype *type, const char *name)
{
	int64_t size;

	if (!constant_value(c, parse_conditional(c), &size) || size <= 0)
		fail(c, "D_DECL_BFCONST", "the size of a bit-field must be a positive constant");
	if (!is_integer(type))
		fail(c, "D_DECL_BFTYPE", "bit-field %s must be of an integer type", name);
	if (size > 8 * (int64_t)type->size)
		fail(c, "D_DECL_BFSIZE", "bit-field %s is wider than %s", name, type->name);
	return (unsigned)size;
}

/* member: declarator [: constant] */
static void parse_member(struct compiler *c, struct dtype *record, uint64_t *end_bits,
                         struct dtype *base)
{
	struct declarator member = parse_declarator(c, base);
	const char *name = member.name ? member.name : "";
	unsigned bit_size = take_if(c, ":") ? parse_bit_size(c, member.type, name) : 0;

	if (!member.name && !bit_size && !is_anonymous(member.type))
		fail(c, "D_DECL_MNAME", "this member needs a name");
	if (strchr(name, '`'))
		fail(c, "D_DECL_SCOPE", "a member's name cannot hold a backquote");
	if (is_dynamic(member.type) || member.type->kind == DTYPE_FUNCTION)
		fail(c, "D_DECL_DYNOBJ", "member %s cannot be an associative array or a function",
		     name);
	require_complete(c, member.type, name);
	add_member(c, record, end_bits, name, member.type, bit_size);
}

static void parse_members(struct compiler *c, struct dtype *record)
{
	uint64_t end_bits = 0;

	do {
		struct specifiers specifiers = parse_specifiers(c);

		if (*specifiers.storage)
			fail(c, "D_SYNTAX", "syntax error: a member cannot be %s",
			     specifiers.storage);
		do
			parse_member(c, record, &end_bits, specifiers.type);
		while (take_if(c, ","));
		expect(c, ";");
	} while (!take_if(c, "}"));
}

static void parse_enumerators(struct compiler *c, struct dtype *type)
{
	struct dtype_member **link = &type->members;
	int64_t value = 0;

	do {
		const char *name = expect_name(c);
		const struct name *known = name_find(c, NAMES_GLOBAL, name);

		if (known && known->kind == NAME_ENUMERATOR && known->type == type)
			fail(c, "D_UNKNOWN", "%s already has an enumerator named %s", type->name,
			     name);
		require_unused_name(c, name);
		if (take_if(c, "=") && !constant_value(c, parse_conditional(c), &value))
			fail(c, "D_DECL_ENCONST", "the value of %s must be an integer constant",
			     name);
		if (value < INT32_MIN || value > (is_in_header(c) ? UINT32_MAX : INT32_MAX))
			fail(c, "D_DECL_ENOFLOW", "the value of %s does not fit in an int", name);
		type->is_signed &= value <= INT32_MAX;
		name_define(c, NAMES_GLOBAL, NAME_ENUMERATOR, name, type)->value = value;
		*link = NEW(c, struct dtype_member, .name = name, .value = value++);
		link = &(*link)->next;
	} while (take_if(c, ",") && !at_symbol(c, "}"));
	expect(c, "}");
}

static struct dtype *new_tagged(struct compiler *c, const char *keyword, const char *name)
{
	struct dtype *type = renamed(c, integer_type(c, 4, true), name);

	type->is_enum = true;
	if (!same(keyword, "enum"))
		*type = (struct dtype){.kind = same(keyword, "union") ? DTYPE_UNION : DTYPE_STRUCT,
		                       .name = name,
		                       .alignment = 1};
	type->incomplete = true;
	return type;
}

/* (struct | union | enum) [tag] [{ ... }] */
static struct dtype *parse_tagged(struct compiler *c)
{
	const char *keyword = take(c).text, *name = keyword;
	struct name *known = NULL;
	struct dtype *type;

	skip_qualifiers(c);
	if (!at_symbol(c, "{")) {
		name = lasting_printf(c, "%s %s", keyword, unscoped(expect_name(c)));
		known = name_find(c, NAMES_TAG, name);
	}
	bool defines = take_if(c, "{");

	if (known && defines && (known->predefined || known->type->imported) && !c->in_prelude)
		known = NULL;
	type = known ? known->type : new_tagged(c, keyword, name);
	if (!known && name != keyword) {
		known = name_define(c, NAMES_TAG, NAME_TYPE, name, type);
		if (!defines)
			scope_tagged(c, type);
	}
	if (!defines)
		return type;
	if (known && known->has_index)
		fail(c, "D_DECL_TYPERED", "%s is already defined", name);
	if (known)
		known->has_index = true;
	if (type->is_enum)
		parse_enumerators(c, type);
	else
		parse_members(c, type);
	type->incomplete = false;
	return type;
}

static void check_modifiers(struct compiler *c, const struct type_words *words, bool is_named)
{
	const char *base = is_named ? "" : words->base;
	bool sized = words->longs || words->shorts,
	     has_sign = words->is_signed || words->is_unsigned;

	if (same(base, "char") && sized)
		fail(c, "D_DECL_CHARATTR", "a char cannot be short or long");
	if (same(base, "void") && (sized || has_sign))
		fail(c, "D_DECL_VOIDATTR", "void cannot be short, long, signed or unsigned");
	if (has_sign && !is_one_of(base, "char int"))
		fail(c, "D_DECL_SIGNINT", "only an integer can be signed or unsigned");
	if (sized && !same(base, "int") && !(same(base, "double") && words->longs == 1))
		fail(c, "D_DECL_LONGINT", "only an int can be short or long, or a double long");
	if ((words->longs && words->shorts) || words->longs > 2 || words->shorts > 1 ||
	    (words->is_signed && words->is_unsigned))
		fail(c, "D_UNKNOWN", "these words do not make a type");
}

static struct dtype *type_of_words(struct compiler *c, const struct type_words *words)
{
	if (same(words->base, "void"))
		return c->void_type;
	if (same(words->base, "string"))
		return c->string_type;
	if (is_one_of(words->base, "float double"))
		return float_type(c, same(words->base, "float") ? 4 : 8U << words->longs);
	unsigned size = same(words->base, "char") ? 1 : words->shorts ? 2 : words->longs ? 8 : 4;
	struct dtype *type = integer_type(c, size, !words->is_unsigned);

	if (words->longs == 2)
		return renamed(c, type, words->is_unsigned ? "unsigned long long" : "long long");
	return type;
}

static bool has_words(const struct type_words *words)
{
	return words->base || words->longs || words->shorts || words->is_signed ||
	       words->is_unsigned;
}

/* Takes one specifier; false if the next token is not one. */
static bool parse_specifier(struct compiler *c, struct specifiers *out, struct type_words *words)
{
	const char *word = peek_word(c);
	bool wants_type = !out->type && !has_words(words);

	/* In "self x;" the name is that of an int. */
	if (wants_type && peek(c)->kind == TOKEN_NAME && !strchr(";,[", *peek_beyond(c)))
		import_typedef(c, word);
	const struct name *known = name_find(c, NAMES_TYPEDEF, unscoped(word));
	bool is_tag = is_one_of(word, "enum struct union");

	if ((is_tag || is_one_of(word, BASE_TYPES)) && (words->base || out->type))
		fail(c, "D_DECL_COMBO",
		     "two types are named together; is a \";\" missing before this?");
	if (is_tag) {
		out->type = parse_tagged(c);
		out->has_tag = true;
		return true;
	}
	if (is_one_of(word, STORAGE_CLASSES)) {
		if (*out->storage)
			fail(c, "D_DECL_CLASS", "this cannot be both %s and %s", out->storage,
			     word);
		out->storage = word;
	} else if (is_one_of(word, BASE_TYPES)) {
		words->base = word;
	} else if (is_one_of(word, MODIFIERS " __signed__")) {
		words->longs += same(word, "long");
		words->shorts += same(word, "short");
		words->is_signed |= is_one_of(word, "signed __signed__");
		words->is_unsigned |= same(word, "unsigned");
	} else if (known && wants_type) {
		out->type = known->type;
	} else {
		return false;
	}
	take(c);
	return true;
}

static _Noreturn void fail_on_type(struct compiler *c)
{
	struct near_search near = {.wanted = peek_word(c)};

	if (peek(c)->kind != TOKEN_NAME)
		fail_expecting(c, "a type");
	names_offer(c, NAMES_TYPEDEF, &near);
	fail(c, "D_SYNTAX", "syntax error near \"%s\": there is no such type%s", near.wanted,
	     near.best ? suggestion(c, &near)
	               : "; define it in the script, or give the target debug information");
}

struct specifiers parse_specifiers(struct compiler *c)
{
	struct specifiers specifiers = {.storage = ""};
	struct type_words words = {0};

	enter_nesting(c);
	if (peek(c)->kind == TOKEN_NAME)
		import_typedef(c, peek_word(c));
	if (!starts_type(c, peek_word(c)))
		fail_on_type(c);
	do
		skip_qualifiers(c);
	while (parse_specifier(c, &specifiers, &words));
	if (!words.base)
		words.base = "int";
	check_modifiers(c, &words, specifiers.type != NULL);
	if (!specifiers.type)
		specifiers.type = type_of_words(c, &words);
	c->depth--;
	return specifiers;
}

__attribute__((returns_nonnull)) static struct dtype_member *
parse_parameter(struct compiler *c, bool is_key, bool is_first)
{
	struct specifiers specifiers = parse_specifiers(c);
	struct declarator parameter = parse_declarator(c, specifiers.type);

	if (*specifiers.storage && !same(specifiers.storage, "register"))
		fail(c, "D_DECL_PARMCLASS", "a parameter cannot be %s", specifiers.storage);
	if (is_dynamic(parameter.type) || (is_key && parameter.type->kind == DTYPE_VOID))
		fail(c, "D_DECL_PROTO_TYPE", "a parameter cannot be of type %s",
		     parameter.type->name);
	if (parameter.type->kind == DTYPE_VOID && parameter.name)
		fail(c, "D_DECL_PROTO_NAME", "a void parameter cannot have a name");
	if (parameter.type->kind == DTYPE_VOID && (!is_first || at_symbol(c, ",")))
		fail(c, "D_DECL_PROTO_VOID", "void must be the only parameter");
	return NEW(c, struct dtype_member, .name = parameter.name ? parameter.name : "",
	           .type = parameter.type);
}

/* The parameters of a function, or the keys of an associative array. */
static struct dtype_member *parse_parameters(struct compiler *c, bool are_keys)
{
	struct dtype_member *first = NULL, **link = &first;
	unsigned count = 0;

	do {
		if (are_keys && at_symbol(c, "..."))
			fail(c, "D_DECL_PROTO_VARARGS", "an array has a fixed number of keys");
		if (take_if(c, "...") || (!are_keys && !count && at_symbol(c, ")")))
			break;
		if (++count > SCRIPT_TUPLE_LIMIT)
			fail(c, "D_PROTO_LEN", "the limit is %d parameters or keys",
			     SCRIPT_TUPLE_LIMIT);
		struct dtype_member *parameter = parse_parameter(c, are_keys, count == 1);

		*link = parameter;
		link = &parameter->next;
	} while (take_if(c, ","));
	expect(c, are_keys ? "]" : ")");
	return first;
}

/* One step from a type to another: a pointer to it, an array of it, and so on. */
struct derivation {
	struct derivation *next; /* the step to take after this one */
	enum dtype_kind kind;
	int64_t count;
	struct dtype_member *parameters;
};

static struct derivation *parse_subscript(struct compiler *c)
{
	struct derivation *step = NEW_TREE(c, struct derivation, .kind = DTYPE_ARRAY);

	if (peek(c)->kind == TOKEN_NAME)
		import_typedef(c, peek_word(c));
	if (at_type(c) || at_symbol(c, "...")) {
		step->kind = DTYPE_ASSOCIATIVE;
		step->parameters = parse_parameters(c, true);
	} else if (!take_if(c, "]")) {
		if (!constant_value(c, parse_conditional(c), &step->count) ||
		    step->count < !is_in_header(c))
			fail(c, "D_DECL_ARRSUB",
			     "an array's size must be a positive constant, or the "
			     "types of its keys");
		expect(c, "]");
	}
	return step;
}

/* declarator: {*} (name | ( declarator )) {[ ... ] | ( ... )}
 * Returns its steps in the order in which they apply to the base type. */
static struct derivation *parse_steps(struct compiler *c, const char **name)
{
	struct derivation *steps = NULL;
	size_t pointers = 0;
	bool in_parameters = false;

	enter_nesting(c);
	for (; skip_qualifiers(c), take_if(c, "*"); pointers++)
		continue;
	if (peek(c)->kind == TOKEN_NAME) {
		*name = take(c).text;
	} else if (take_if(c, "(")) {
		in_parameters = at_type(c) || at_symbol(c, ")") || at_symbol(c, "...");
		if (!in_parameters) {
			steps = parse_steps(c, name);
			expect(c, ")");
		}
	}
	for (;; in_parameters = false) {
		struct derivation *step;

		if (in_parameters || take_if(c, "("))
			step = NEW_TREE(c, struct derivation, .kind = DTYPE_FUNCTION,
			                .parameters = parse_parameters(c, false));
		else if (take_if(c, "["))
			step = parse_subscript(c);
		else
			break;
		step->next = steps;
		steps = step;
	}
	skip_qualifiers(c);
	while (pointers--)
		steps = NEW_TREE(c, struct derivation, .next = steps, .kind = DTYPE_POINTER);
	c->depth--;
	return steps;
}

struct declarator parse_declarator(struct compiler *c, struct dtype *base)
{
	struct declarator declarator = {.type = base};
	struct script_position position = peek(c)->position;
	const struct derivation *step = parse_steps(c, &declarator.name);

	if (!c->expanding)
		c->position = position;
	for (; step; step = step->next) {
		struct dtype *type = declarator.type;

		if (is_dynamic(type))
			fail(c, "D_DECL_DYNOBJ",
			     "an associative array cannot be part of another type");
		if (step->kind == DTYPE_ARRAY)
			require_complete(c, type, "an element");
		declarator.is_open_array = step->kind == DTYPE_ARRAY && !step->count;
		if (step->kind == DTYPE_POINTER)
			declarator.type = pointer_to(c, type);
		else if (step->kind == DTYPE_ARRAY)
			declarator.type = array_of(c, type, (uint64_t)step->count);
		else
			declarator.type =
			        NEW(c, struct dtype, .kind = step->kind, .target = type,
			            .members = step->parameters, .depth = depth_above(c, type),
			            .name = step->kind == DTYPE_FUNCTION ? "function"
			                                                 : "associative array");
	}
	return declarator;
}

struct dtype *parse_type_name(struct compiler *c)
{
	struct specifiers specifiers = parse_specifiers(c);
	struct declarator declarator = parse_declarator(c, specifiers.type);

	if (*specifiers.storage || declarator.name)
		fail(c, "D_SYNTAX", "syntax error near \"%s\": expected only a type",
		     declarator.name ? declarator.name : specifiers.storage);
	return declarator.type;
}
