/* Private to d/compiler/: the state of a compilation, its memory, its errors and its names.
 * Everything is allocated from pools, so an error can leave by a jump and lose nothing. */
#pragma once
#include <setjmp.h>
#include <string.h>

#include "base/buffer.h"
#include "base/dict.h"
#include "base/macros.h"
#include "base/near.h"
#include "d/compiler/syntax/pool.h"
#include "d/script.h"

#define NESTING_LIMIT 1000
#define POOL_LIMIT (64 << 20) /* of each pool */
#define STEP_LIMIT 5000000
#define OBJECT_LIMIT (16 << 20) /* of a type, and of each kind of variable in all */

enum token_kind {
	TOKEN_END,
	TOKEN_SYMBOL, /* punctuation or a keyword */
	TOKEN_NAME,
	TOKEN_AGGREGATION,
	TOKEN_INTEGER,
	TOKEN_STRING
};

struct token {
	enum token_kind kind;
	const char *text; /* a string's is its value */
	uint64_t value;   /* a symbol's is how tightly it binds as a binary operator, or 0 */
	struct dtype *type;
	struct script_position position;
};

struct lexer {
	struct script_position next; /* of the first character not read */
	const char *end;
	bool has_token, in_predicate;
	bool is_replay;   /* a clause is being read again: see lexer_replay */
	size_t next_type; /* in a replay, an index into parsed_types */
	struct token token;
};

enum name_space {
	NAMES_GLOBAL, /* variables, inlines and enumerators */
	NAMES_SELF,
	NAMES_THIS,
	NAMES_TYPEDEF,
	NAMES_TAG, /* "struct node" */
	NAMES_AGGREGATION
};

/* The sets that every name of a script is looked up in. */
enum word_set {
	WORDS_KEYWORD,
	WORDS_TYPE,     /* words that start a type or a declaration */
	WORDS_BUILTIN,  /* names that some version of D has built in */
	WORDS_ASSIGNED, /* names that the script assigns, which are never the target's */
	WORD_SETS
};

enum name_kind {
	NAME_VARIABLE,
	NAME_EXTERN,
	NAME_INLINE,
	NAME_ENUMERATOR,
	NAME_TYPE,
	NAME_AGGREGATION
};

struct name {
	struct name *earlier;
	enum name_space space;
	enum name_kind kind;
	const char *text;
	struct dtype *type; /* an aggregation's has only its keys */
	bool predefined;    /* a script may define it again */
	bool has_index;     /* index is set; for a tag, its body has been seen */
	uint32_t index;     /* an offset in its region, or an array's or aggregation's number */
	int64_t value;
	struct ast *body;
	const struct script_position *first_use; /* of an aggregation */
};

struct translation {
	struct translation *next;
	const char *member;
	struct ast *body;
};

struct translator {
	struct translator *next; /* with the same output */
	struct dtype *output, *input;
	const char *parameter;
	struct translation *members;
	bool predefined;
};

/* A parameter of the inline or translator that is being expanded. */
struct binding {
	struct binding *next;
	const char *name;
	struct expr *value;
};

/* A type that is named in an expression, and where its text is. */
struct parsed_type {
	struct dtype *type;
	const char *start, *end;
};

/* Where to read a clause again, from just after its descriptions. */
struct clause_syntax {
	struct script_position start;
	size_t first_type;
};

/* What the clause has done so far, which limits what may follow. */
struct clause_state {
	struct script_clause *clause;
	struct expr *predicate;
	const char *condition,
	        *arguments[10]; /* as `adapt` in struct script_environment gives them */
	uint32_t start, skip;   /* its first instruction, and the jump that its predicate makes */
	unsigned effects;       /* a bit for each enum effect */
	uint32_t temporaries_size, record_size;
	bool copies; /* into VM_REGION_COPIED */
};

struct printa_use {
	size_t action;
	struct script_position position;
};

struct compiler {
	struct script *script;
	struct script_options *options;
	const struct script_target *target; /* or NULL */
	const struct script_environment *environment;

	struct pool lasting; /* is kept for as long as the script */
	struct pool trees;   /* is emptied after each statement and each declaration */
	bool keeps_syntax;   /* an inline or a translator is being parsed, into `lasting` */
	VEC(char *) texts;
	size_t steps;

	jmp_buf *escape;
	struct script_position position; /* where an error is reported */
	const char *error_tag, *error_message;
	unsigned depth;
	bool is_quiet; /* an error would not be shown, so it needs no message */

	struct lexer lexer;
	struct script_macros macros;
	bool *macro_used;
	bool in_prelude;
	const char *pending_attributes; /* the name in a pragma that nothing has declared yet */

	struct map imports;
	struct dict names, words[WORD_SETS];
	struct dict members;      /* of the script's own structs, by record and name */
	struct dict descriptions; /* one of each set of equal descriptions */
	size_t descriptions_seen; /* by prefers_target, with this result: */
	bool names_process;
	struct name *latest_name;
	struct dtype *integers[2][4]; /* by signedness, and the logarithm of the size */
	struct dtype *elastic_integers[2];
	struct dtype *void_type, *string_type, *aggregation_type, *aggregating_type;
	VEC(struct clause_syntax) syntax;
	VEC(struct parsed_type) parsed_types;

	struct binding *bindings;
	unsigned expanding; /* how many inlines and translators deep */
	bool dry_run;       /* only the type or the constant is wanted */
	struct clause_state current;
	struct script_position destructive; /* the first such action, if its line is set */
	bool speculates, uses_scratch;
	uint32_t copying_clauses;
	uint64_t copied_extra; /* room in VM_REGION_COPIED beyond what copyin() asks for */

	struct vm_program layout; /* its sizes grow as clauses are checked */
	struct buffer constants;  /* the start of the program */
	uint32_t largest_value, largest_key, largest_record;
	VEC(struct vm_array) arrays;
	VEC(struct vm_aggregation) aggregations;
	VEC(struct name *) aggregation_names;
	VEC(struct printa_use) printa_uses;
	unsigned visits; /* how many nodes have been emitted */
	VEC(struct vm_instruction) code;
	VEC(uint32_t) clause_starts;
};

void *lasting_allocate(struct compiler *c, size_t size)
        __attribute__((returns_nonnull));                                              /* zeroed */
void *tree_allocate(struct compiler *c, size_t size) __attribute__((returns_nonnull)); /* zeroed */
char *lasting_text(struct compiler *c, const char *text, size_t length);
char *lasting_printf(struct compiler *c, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
#define NEW(c, type, ...)                                                                          \
	((type *)memcpy(lasting_allocate(c, sizeof(type)), &(type){__VA_ARGS__}, sizeof(type)))
#define NEW_TREE(c, type, ...)                                                                     \
	((type *)memcpy(tree_allocate(c, sizeof(type)), &(type){__VA_ARGS__}, sizeof(type)))

/* Ends the compilation with an error at c->position. */
_Noreturn void fail(struct compiler *c, const char *tag, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

/* These run a stage, and return false if it calls fail(). The quiet one records only the error's
 * tag, and no message. */
typedef void compiler_stage(struct compiler *c, const void *argument);
bool attempt(struct compiler *c, compiler_stage *stage, const void *argument);
bool attempt_quietly(struct compiler *c, compiler_stage *stage, const void *argument);

/* Bounds the time that compiling takes. Call it for any work that a short text can make the
 * compiler repeat. A step is about the work of checking one operator. */
void count_steps(struct compiler *c, size_t steps);

/* Bounds recursion. Pair it with c->depth--. */
void enter_nesting(struct compiler *c);

/* "; did you mean NAME?", or "". */
const char *suggestion(struct compiler *c, const struct near_search *near);

static inline bool same(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

/* Whether word is in a list that spaces separate. */
bool is_one_of(const char *word, const char *list);

void words_add(struct compiler *c, enum word_set set, const char *list); /* as for is_one_of */
bool words_have(const struct compiler *c, enum word_set set, const char *word);

struct name *name_find(const struct compiler *c, enum name_space space, const char *text);
struct name *name_define(struct compiler *c, enum name_space space, enum name_kind kind,
                         const char *text, struct dtype *type);
void names_offer(const struct compiler *c, enum name_space space, struct near_search *near);
