/* Private to d/compiler/. Checking turns syntax into typed trees of the machine's instructions. */
#pragma once
#include "d/compiler/syntax/parser.h"
#include "d/compiler/syntax/types.h"

enum expr_kind {
	EXPR_CONSTANT,
	EXPR_INSTRUCTION, /* its operands in order, then the instruction */
	EXPR_CHOICE,      /* test, then, else */
	EXPR_SEQUENCE,    /* gives its last operand's value */
};

/* The location of something that can be assigned to. */
struct lvalue {
	struct expr *address;     /* with an array, the offset in the element */
	const struct name *array; /* an associative one, or NULL */
	struct expr *key;
	uint8_t bit_offset, bit_size;
	enum vm_string_style style;
	bool is_variable; /* a whole variable or element */
	bool is_static;   /* a constant address here lies inside a variable */
};

struct expr {
	enum expr_kind kind;
	struct dtype *type;
	struct vm_instruction instruction;
	uint64_t value;
	struct expr **operands;
	size_t count;
	uint32_t line;

	const struct lvalue *lvalue;
	const char *literal;                 /* the text of a string constant */
	struct name *aggregation;            /* the aggregation that it names, or NULL */
	const struct translator *translator; /* of the first operand */
	bool is_action, is_read_only;
	bool is_authored; /* it is always one of several string constants */
};

/* A call whose arguments have been checked. */
struct call {
	const char *name;
	struct expr *arguments[SCRIPT_TUPLE_LIMIT];
	size_t count;
};

/* expr.c: building trees. Each folds constants. */
struct expr *constant(struct compiler *c, struct dtype *type, uint64_t value);
struct expr *number(struct compiler *c, int64_t value); /* a long */
struct expr *nothing(struct compiler *c);
struct expr *string_constant(struct compiler *c, const char *text);
struct expr *instruction(struct compiler *c, struct dtype *type, struct vm_instruction instruction,
                         struct expr *const *operands, size_t count);
struct expr *operate(struct compiler *c, struct dtype *type, enum vm_op op, struct expr *left,
                     struct expr *right);
struct expr *choice(struct compiler *c, struct dtype *type, struct expr *test, struct expr *then,
                    struct expr *otherwise);
struct expr *sequence(struct compiler *c, struct expr *const *steps, size_t count);
struct expr *subroutine(struct compiler *c, struct dtype *type, enum vm_subroutine which,
                        uint32_t room, struct expr *const *arguments, size_t count);
struct expr *host_variable(struct compiler *c, struct dtype *type, enum vm_variable variable,
                           struct expr *index);
struct expr *host_request(struct compiler *c, struct dtype *type, enum vm_request request,
                          struct expr *argument);
struct expr *scoped_variable(struct compiler *c, const char *written); /* with a backquote */
struct expr *retyped(struct compiler *c, const struct expr *value, struct dtype *type);
struct expr *convert(struct compiler *c, struct expr *value, struct dtype *type);
struct expr *to_string(struct compiler *c, struct expr *value);
bool is_compatible(const struct dtype *type, const struct expr *value);
uint32_t add_constant(struct compiler *c, const void *bytes, size_t size);
uint32_t add_temporary(struct compiler *c, uint32_t size);

/* Lets a value be used twice but computed once. Returns a step that stores *value in a temporary,
 * and replaces *value with a load of that. */
struct expr *save_value(struct compiler *c, struct expr **value);

/* How a value of that type is packed, and the offset of a tuple of such fields. */
struct script_field field_of(struct compiler *c, struct dtype *type);
uint32_t add_tuple(struct compiler *c, const struct script_field *fields, size_t count,
                   uint32_t *size);

#define LIST(...)                                                                                  \
	(struct expr *[]){__VA_ARGS__}, sizeof((struct expr *[]){__VA_ARGS__}) / sizeof(void *)
#define OP(...) ((struct vm_instruction){__VA_ARGS__})

static inline bool is_constant(const struct expr *value)
{
	return value->kind == EXPR_CONSTANT && is_integer(value->type);
}

static inline bool is_null(const struct expr *value)
{
	return value->kind == EXPR_CONSTANT && is_scalar(value->type) && !value->value;
}

static inline bool is_authored(const struct expr *value)
{
	return value->literal || value->is_authored;
}

static inline uint8_t width_of(const struct dtype *type)
{
	return (uint8_t)(type->size | (type->is_signed ? VM_SIGNED : 0));
}

/* lvalue.c: variables, loads and stores. */
struct expr *load(struct compiler *c, struct dtype *type, struct lvalue lvalue);
struct expr *load_variable(struct compiler *c, struct name *variable);
struct expr *load_element(struct compiler *c, struct name *array, struct call *keys);
struct expr *load_part(struct compiler *c, struct expr *whole, struct dtype *type,
                       struct expr *offset, const struct dtype_member *member);
struct expr *address_of(struct compiler *c, const struct lvalue *lvalue, bool create);
struct expr *store(struct compiler *c, const struct expr *target, struct expr *value);

/* The same for the address of *target, which is replaced with an lvalue at the saved address. */
struct expr *save_address(struct compiler *c, struct expr **target);

/* The type of an array or aggregation that is first used with these keys. */
struct dtype *keyed_type(struct compiler *c, struct dtype *value, struct call *keys);
void match_keys(struct compiler *c, struct dtype *type, struct call *keys, bool declared);
struct script_field *key_fields(struct compiler *c, const struct dtype *type, size_t *count);

/* check_expression.c */
struct expr *check(struct compiler *c, const struct ast *ast);
struct expr *check_statement(struct compiler *c, const struct ast *ast);
void check_list(struct compiler *c, const struct ast *list, struct call *out);
bool constant_value(struct compiler *c, const struct ast *ast, int64_t *value);
struct expr *dereference(struct compiler *c, struct expr *pointer);
void set_position(struct compiler *c, const struct ast *ast); /* errors are now reported there */

/* check_operator.c */
struct expr *check_unary(struct compiler *c, const struct ast *ast);
struct expr *check_binary(struct compiler *c, const struct ast *ast);

/* For ?:. If the test is a constant, the result is the chosen arm as check_arm gives it. */
struct expr *check_condition(struct compiler *c, const struct ast *ast,
                             struct expr *(*check_arm)(struct compiler *c, const struct ast *ast));
struct expr *binary(struct compiler *c, const char *symbol, struct expr *left, struct expr *right);

/* check_assignment.c */
struct expr *check_assignment(struct compiler *c, const struct ast *ast);
struct expr *check_step(struct compiler *c, const struct ast *ast); /* ++ and -- */

/* The operand of ! + - or ~. As in DTrace, a self-> or this-> variable or an element that is new
 * there is declared as an int64_t, so /!self->seen/ may come before any assignment. */
struct expr *check_operand(struct compiler *c, const struct ast *ast);

/* For an expression that will never run: declares the variable that it assigns, if possible. */
void declare_assigned(struct compiler *c, const struct ast *ast);

/* expand.c: inlines, translators and args[]. */
struct expr *check_inline(struct compiler *c, struct dtype *type, const struct ast *body);
void check_translation(struct compiler *c, const struct translator *translator,
                       const struct translation *member);
struct expr *expand_inline(struct compiler *c, const struct name *name, struct call *keys);
struct expr *translate(struct compiler *c, struct dtype *output, struct expr *input);
struct expr *translated_member(struct compiler *c, const struct expr *translated, const char *name);
struct expr *materialize(struct compiler *c, struct expr *value); /* a translated struct, whole */
struct expr *check_text(struct compiler *c, const char *text);    /* an expression, or a block */
struct expr *typed_argument(struct compiler *c, struct expr *index);

/* builtins.c */
void add_builtin_words(struct compiler *c);
bool is_builtin(struct compiler *c, const char *name);
void builtins_offer(struct near_search *near, bool wants_functions);
struct expr *builtin_variable(struct compiler *c, const char *name);                   /* or NULL */
struct expr *builtin_element(struct compiler *c, const char *name, struct call *keys); /* or NULL */
struct expr *check_call(struct compiler *c, const struct ast *ast);

/* For %A. It is the value itself, unless that can be named only with its address space. */
struct expr *user_address(struct compiler *c, struct expr *value);

/* Checks and converts arguments by a letter each: i an integer, a an address, p a pointer, s a
 * string, ? anything. Those after "|" may be left out; "*" allows any more. */
void match_prototype(struct compiler *c, struct call *call, const char *prototype);

/* actions.c */
enum effect {
	EFFECT_RECORD,
	EFFECT_EXIT,
	EFFECT_DESTROY,
	EFFECT_AGGREGATE,
	EFFECT_SPECULATE,
	EFFECT_COMMIT
};

void note_effect(struct compiler *c, enum effect effect, const char *name);
struct expr *default_action(struct compiler *c);
struct expr *trace_value(struct compiler *c, struct expr *value);
void add_action_words(struct compiler *c);
bool is_action(struct compiler *c, const char *name);
struct expr *check_action(struct compiler *c, struct call *call);
void check_printa(struct compiler *c, const struct printa_use *use);
void actions_offer(struct near_search *near);

/* check_aggregation.c */
#define AGGREGATING_FUNCTIONS "count sum min max avg stddev quantize lquantize llquantize"
struct expr *check_aggregate(struct compiler *c, const struct ast *assignment);
struct expr *name_aggregation(struct compiler *c, const char *text);
void describe_aggregations(struct compiler *c);

/* format.c */
struct script_format *parse_format(struct compiler *c, const char *text);

/* Checks the arguments from `first` on against a format, and converts them for it. */
void match_format(struct compiler *c, const struct script_format *format, struct call *call,
                  size_t first);
void match_aggregation_format(struct compiler *c, const struct script_format *format,
                              const struct dtype *keyed);

/* clause.c */
void compile_clause(struct compiler *c, struct script_clause *clause,
                    const struct clause_syntax *syntax);

/* kernel/routine.c */
struct expr *check_kernel_call(struct compiler *c, const struct ast *ast); /* NULL if unknown */
void compile_routines(struct compiler *c);

/* kernel/names.c: NULL if the kernel has no such name. The module may be "". */
struct expr *kernel_variable(struct compiler *c, const char *module, const char *name);

/* emit.c */
void emit_clause_start(struct compiler *c); /* with the current clause's predicate */
void emit_statement(struct compiler *c, const struct expr *statement);
void emit_clause_end(struct compiler *c);
void emit_end(struct compiler *c); /* of a routine */
void emit_program(struct compiler *c);

/* prelude.c: the types, constants and translators that every script has. */
void define_prelude(struct compiler *c);
extern const char library_file[]; /* the name of the file of any text that is sonde's own */
