/* The routines of the kernel's providers (analyses/script/kernel_providers/places.h), and the
 * functions that only they and the kernel's library in d/library/ can call. */
#include "base/error.h"
#include "d/compiler/check.h"

static const struct {
	const char *name;
	enum vm_request request;
	bool gives_string;
} requests[] = {
        {"__task_pid", VM_TASK_PID, false},
        {"__task_tid", VM_TASK_TID, false},
        {"__task_is_traced", VM_TASK_IS_TRACED, false},
        {"__task_registers", VM_TASK_REGISTERS, false},
        {"__pid_number", VM_PID_NUMBER, false},
        {"__peek", VM_PEEK, false},
        {"__task_args", VM_TASK_ARGS, true},
        {"__path_name", VM_PATH_NAME, true},
};

static void check_only(struct compiler *c, const void *ast)
{
	c->dry_run = true;
	check(c, ast);
}

/* __either(a, b, ...) is the first of them that means something in this kernel. */
static struct expr *either(struct compiler *c, const struct ast *list)
{
	bool was_dry = c->dry_run;

	while (list->next && !attempt_quietly(c, check_only, list))
		list = list->next;
	c->dry_run = was_dry;
	return check(c, list);
}

/* Operands from the third on are arguments, and those that no clause reads are not worked out. */
static struct expr *fire(struct compiler *c, struct call *call, bool has_key)
{
	struct expr *operands[SCRIPT_TUPLE_LIMIT + 2] = {number(c, 0), number(c, 0)};
	size_t first = has_key ? 0 : 2;

	memcpy(operands + first, call->arguments, call->count * sizeof(*operands));
	if (!(c->script->variables & 1U << VM_ERRNO))
		operands[1] = number(c, 0);
	for (size_t i = 2; i < first + call->count; i++)
		if (!(c->script->arguments >> (i - 2) & 1))
			operands[i] = number(c, 0);
	return subroutine(c, c->void_type, VM_FIRE, 0, operands, first + call->count);
}

struct expr *check_kernel_call(struct compiler *c, const struct ast *ast)
{
	const char *name = ast->left->text;
	struct dtype *pointer = pointer_to(c, c->void_type), *word = integer_type(c, 8, true);

	if (same(name, "__either"))
		return either(c, ast->list);
	if (same(name, "__is_used")) { /* by the clauses; it takes an array's name */
		const struct name *array = name_find(c, NAMES_GLOBAL, ast->list->text);

		return number(c, array && array->has_index);
	}
	if (same(name, "__sees_system"))
		return number(c, c->environment && c->environment->is_system);
	struct call *call = NEW_TREE(c, struct call, .name = name);

	check_list(c, ast->list, call);
	if (is_one_of(name, "__fire __fire_call"))
		return fire(c, call, same(name, "__fire_call"));
	if (same(name, "__task"))
		return host_variable(c, pointer, VM_TASK, number(c, 0));
	if (same(name, "__site"))
		return host_variable(c, pointer, VM_SITE_ARGUMENT, call->arguments[0]);
	if (same(name, "__site_result"))
		return host_variable(c, word, VM_SITE_RESULT, number(c, 0));
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		if (same(name, requests[i].name))
			return host_request(c, requests[i].gives_string ? c->string_type : word,
			                    requests[i].request, call->arguments[0]);
	return NULL;
}

void compile_routines(struct compiler *c)
{
	for (size_t i = 0; i < c->environment->routine_count; i++) {
		c->current = (struct clause_state){0};
		vec_push(&c->script->routines, (uint32_t)c->code.count);
		emit_statement(c, check_text(c, c->environment->routines[i]));
		emit_end(c);
		pool_empty(&c->trees);
	}
}

struct trial {
	const char *text;
	const char **type_name;
};

/* A translator's output is known by its typedef. */
static const char *name_of_type(struct compiler *c, const struct dtype *type)
{
	if (type->kind != DTYPE_TRANSLATED)
		return type->name;
	for (const struct name *name = c->latest_name; name; name = name->earlier)
		if (name->space == NAMES_TYPEDEF && name->type == type->target->target)
			return lasting_printf(c, "%s *", name->text);
	return type->target->name;
}

static void try_text(struct compiler *c, const void *argument)
{
	const struct trial *trial = argument;

	c->dry_run = true;
	*trial->type_name = name_of_type(c, check_text(c, trial->text)->type);
	c->dry_run = false;
}

const char *script_type_of(const struct script *script, const char *text, struct error *err)
{
	struct compiler *c = script->compiler;
	const char *type_name = NULL;

	if (!attempt(c, try_text, &(struct trial){text, &type_name}))
		error_set(err, "%s", c->error_message);
	pool_empty(&c->trees);
	return type_name;
}
