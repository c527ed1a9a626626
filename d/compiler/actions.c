/* Actions: the calls that record something, or change the course of the trace. */
#include "base/error.h"
#include "d/compiler/check.h"

#define ACTION_LIMIT 65536
#define PRINT_LIMIT 65536

struct action {
	const char *name, *prototype;
	struct expr *(*build)(struct compiler *c, struct call *call, int which);
	int which;
};

static bool has_effect(const struct compiler *c, enum effect effect)
{
	return c->current.effects & 1U << effect;
}

void note_effect(struct compiler *c, enum effect effect, const char *name)
{
	static const char *const after_speculate[] = {[EFFECT_EXIT] = "D_EXIT_SPEC",
	                                              [EFFECT_DESTROY] = "D_ACT_SPEC",
	                                              [EFFECT_AGGREGATE] = "D_AGG_SPEC",
	                                              [EFFECT_SPECULATE] = "D_SPEC_SPEC",
	                                              [EFFECT_COMMIT] = "D_COMM_SPEC"};
	static const char *const after_commit[] = {[EFFECT_RECORD] = "D_DREC_COMM",
	                                           [EFFECT_EXIT] = "D_DREC_COMM",
	                                           [EFFECT_AGGREGATE] = "D_AGG_COMM",
	                                           [EFFECT_SPECULATE] = "D_SPEC_COMM",
	                                           [EFFECT_COMMIT] = NULL};

	if (c->dry_run)
		return;
	if (has_effect(c, EFFECT_COMMIT) && after_commit[effect])
		fail(c, after_commit[effect],
		     "%s cannot follow commit(); give it a clause of its own", name);
	if (effect >= EFFECT_SPECULATE && !has_effect(c, EFFECT_SPECULATE) &&
	    (has_effect(c, EFFECT_RECORD) || has_effect(c, EFFECT_EXIT)))
		fail(c, effect == EFFECT_COMMIT ? "D_COMM_DREC" : "D_SPEC_DREC",
		     "%s cannot follow an action that records data", name);
	if (has_effect(c, EFFECT_SPECULATE) && after_speculate[effect])
		fail(c,
		     effect == EFFECT_COMMIT && has_effect(c, EFFECT_RECORD)
		             ? "D_COMM_DREC"
		             : after_speculate[effect],
		     "%s cannot follow speculate(); give it a clause of its own", name);
	if (effect == EFFECT_DESTROY && !c->destructive.line)
		c->destructive = c->position;
	c->current.effects |= 1U << effect;
}

static struct expr *record(struct compiler *c, struct script_action action,
                           struct expr *const *values, size_t count)
{
	uint32_t size;

	if (c->dry_run)
		return nothing(c);
	if (c->script->actions.count == ACTION_LIMIT)
		fail(c, "D_UNKNOWN", "the limit is %d actions", ACTION_LIMIT);
	action.field_count = count;
	action.fields = lasting_allocate(c, count * sizeof(*action.fields));
	for (size_t i = 0; i < count; i++) {
		action.fields[i] = field_of(c, values[i]->type);
		action.fields[i].is_authored = is_authored(values[i]);
		action.fields[i].literal = values[i]->literal;
	}
	struct vm_instruction op = {.op = VM_RECORD,
	                            .b = (uint16_t)c->script->actions.count,
	                            .c = add_tuple(c, action.fields, count, &size)};

	vec_push(&c->script->actions, action);
	return instruction(c, c->void_type, op, values, count);
}

static struct expr *record_data(struct compiler *c, const char *name, struct script_action action,
                                struct expr *const *values, size_t count)
{
	note_effect(c, EFFECT_RECORD, name);
	return record(c, action, values, count);
}

struct expr *default_action(struct compiler *c)
{
	return record(c, (struct script_action){.kind = ACTION_NOTHING}, NULL, 0);
}

struct expr *trace_value(struct compiler *c, struct expr *value)
{
	value = materialize(c, value);
	if (value->type->kind == DTYPE_VOID)
		fail(c, "D_TRACE_VOID", "this has no value to trace");
	if (value->type->kind >= DTYPE_FUNCTION)
		fail(c, "D_TRACE_DYN", "a value of type %s cannot be traced%s", value->type->name,
		     value->aggregation ? "; use printa()" : "");
	return record_data(c, "trace()", (struct script_action){.kind = ACTION_TRACE}, LIST(value));
}

static struct expr *trace(struct compiler *c, struct call *call, int which)
{
	(void)which;
	return trace_value(c, call->arguments[0]);
}

static struct expr *bytes_at(struct compiler *c, struct expr *address, uint64_t size)
{
	return retyped(c, address, array_of(c, integer_type(c, 1, false), size));
}

static struct expr *tracemem(struct compiler *c, struct call *call, int which)
{
	struct expr *address = call->arguments[0], *size = call->arguments[1];

	if (!is_scalar(address->type) && !is_address(address->type))
		fail(c, "D_TRACEMEM_ADDR", "tracemem() needs an address, and this is %s",
		     address->type->name);
	if (!is_constant(size) || !size->value || size->value > OBJECT_LIMIT / 2)
		fail(c, "D_TRACEMEM_SIZE",
		     "the size for tracemem() must be a constant from 1 to 8 MB; a "
		     "third argument can give one that varies");
	struct expr *shown = call->count > 2 ? call->arguments[2] : size,
	            *keep = save_value(c, &shown);
	struct expr *bytes = subroutine(c, size->type, VM_SLICE, (uint32_t)size->value,
	                                LIST(address, size, shown));

	return sequence(
	        c, LIST(keep, record_data(c, "tracemem()", (struct script_action){.kind = which},
	                                  LIST(bytes_at(c, bytes, size->value), shown))));
}

static struct expr *print(struct compiler *c, struct call *call, int which)
{
	struct expr *value = materialize(c, call->arguments[0]);
	struct dtype *type = value->type;

	if (type->kind == DTYPE_POINTER)
		type = type->target;
	else if (!is_record(type) && type->kind != DTYPE_ARRAY)
		fail(c, "D_PROTO_ARG",
		     "print() needs a pointer or a struct, and this is %s; use trace()",
		     type->name);
	if (!complete_type(c, type) || !size_of(c, type))
		fail(c, "D_PRINT_SIZE", "print() needs the size of %s, which is not known",
		     type->name);
	struct expr *keep = save_value(c, &value);

	return sequence(
	        c,
	        LIST(keep,
	             record_data(c, "print()", (struct script_action){.kind = which, .type = type},
	                         LIST(retyped(c, value, integer_type(c, 8, false)),
	                              bytes_at(c, value, MIN_OF(size_of(c, type), PRINT_LIMIT))))));
}

static struct script_format *format_argument(struct compiler *c, const struct call *call)
{
	const char *text = call->arguments[0]->literal;

	if (!text)
		fail(c, "D_PRINTF_ARG_FMT", "the format of %s() must be a string constant",
		     call->name);
	if (!*text && !same(call->name, "freopen"))
		fail(c, "D_PRINTF_FMT_EMPTY", "the format of %s() is empty", call->name);
	if (same(text, ".") && same(call->name, "freopen"))
		fail(c, "D_FREOPEN_INVALID",
		     "freopen() needs a file, or \"\" for the first output");
	return parse_format(c, text);
}

static struct expr *formatted(struct compiler *c, struct call *call, int which)
{
	struct script_action action = {.kind = which, .format = format_argument(c, call)};

	match_format(c, action.format, call, 1);
	if (which != ACTION_PRINTF)
		note_effect(c, EFFECT_DESTROY, call->name);
	return record_data(c, call->name, action, call->arguments + 1, call->count - 1);
}

static struct expr *simple(struct compiler *c, struct call *call, int which)
{
	return record_data(c, call->name, (struct script_action){.kind = which}, call->arguments,
	                   call->count);
}

static void require_same_keys(struct compiler *c, const struct name *first,
                              const struct name *other)
{
	const struct dtype_member *a = first->type->members, *b = other->type->members;
	bool alike = true;

	for (; a && b; a = a->next, b = b->next)
		alike &= (is_scalar(a->type) && is_scalar(b->type)) || same_type(a->type, b->type);
	if (a || b || !alike)
		fail(c, a || b ? "D_PRINTA_AGGKEY" : "D_PRINTA_AGGPROTO",
		     "%s and %s cannot be printed together, since their keys differ", first->text,
		     other->text);
}

/* An aggregation may be printed by a clause that stands before the one that defines it, so this
 * waits until all have been checked. */
void check_printa(struct compiler *c, const struct printa_use *use)
{
	const struct script_action *action = &c->script->actions.items[use->action];
	const struct name *first = c->aggregation_names.items[action->aggregations[0]];

	c->position = use->position;
	for (size_t i = 1; i < action->aggregation_count; i++)
		require_same_keys(c, first, c->aggregation_names.items[action->aggregations[i]]);
	match_aggregation_format(c, action->format, first->type);
}

static struct expr *printa(struct compiler *c, struct call *call, int which)
{
	struct script_action action = {.kind = which};
	size_t first = call->arguments[0]->type->kind == DTYPE_STRING;

	if (first)
		action.format = format_argument(c, call);
	if (first == call->count)
		fail(c, "D_PRINTA_PROTO", "printa() needs an aggregation after its format");
	action.aggregations = lasting_allocate(c, call->count * sizeof(*action.aggregations));
	for (size_t i = first; i < call->count; i++) {
		if (!call->arguments[i]->aggregation)
			fail(c, "D_PRINTA_AGGARG",
			     "argument %zu of printa() must be an aggregation, and is %s", i + 1,
			     call->arguments[i]->type->name);
		action.aggregations[action.aggregation_count++] =
		        call->arguments[i]->aggregation->index;
	}
	if (!c->dry_run)
		vec_push(&c->printa_uses,
		         (struct printa_use){c->script->actions.count, c->position});
	return record_data(c, "printa()", action, NULL, 0);
}

static struct expr *on_aggregation(struct compiler *c, struct call *call, int which)
{
	static const char *const tags[] = {[ACTION_CLEAR] = "D_CLEAR_AGGARG",
	                                   [ACTION_TRUNC] = "D_TRUNC_AGGARG",
	                                   [ACTION_NORMALIZE] = "D_NORMALIZE_AGGARG"};
	struct name *aggregation = call->arguments[0]->aggregation;

	if (!aggregation)
		fail(c, tags[which], "%s() needs an aggregation, and this is %s", call->name,
		     call->arguments[0]->type->name);
	struct script_action action = {
	        .kind = which, .aggregations = &aggregation->index, .aggregation_count = 1};

	return record_data(
	        c, call->name, action,
	        LIST(call->count > 1 ? call->arguments[1] : number(c, which == ACTION_NORMALIZE)));
}

static struct expr *finish(struct compiler *c, struct call *call, int which)
{
	note_effect(c, EFFECT_EXIT, "exit()");
	c->script->exits = true;
	return sequence(c, LIST(subroutine(c, c->void_type, which, 0, call->arguments, 1),
	                        default_action(c)));
}

static struct expr *speculative(struct compiler *c, struct call *call, int which)
{
	c->speculates = true;
	if (which != VM_DISCARD)
		note_effect(c, which == VM_COMMIT ? EFFECT_COMMIT : EFFECT_SPECULATE, call->name);
	return subroutine(c, c->void_type, which, 0, call->arguments, 1);
}

static struct expr *destructive(struct compiler *c, struct call *call, int which)
{
	note_effect(c, EFFECT_DESTROY, call->name);
	return host_request(c, c->void_type, which,
	                    call->count ? call->arguments[0] : number(c, 0));
}

static struct expr * override(struct compiler *c, struct call *call, int which)
{
	const struct script_environment *environment = c->environment;
	struct error err;

	if (!c->dry_run && !c->current.clause->overrides) {
		const char *tag =
		        environment->override(environment->context, c->current.clause, &err);

		if (tag)
			fail(c, tag, "%s", err.message);
		c->current.clause->overrides = true;
	}
	return destructive(c, call, which);
}

static const struct action actions[] = {
        {"clear", "?", on_aggregation, ACTION_CLEAR},
        {"commit", "i", speculative, VM_COMMIT},
        {"denormalize", "?", on_aggregation, ACTION_NORMALIZE},
        {"discard", "i", speculative, VM_DISCARD},
        {"exit", "i", finish, VM_EXIT},
        {"freopen", "s*", formatted, ACTION_FREOPEN},
        {"ftruncate", "", simple, ACTION_FTRUNCATE},
        {"normalize", "?i", on_aggregation, ACTION_NORMALIZE},
        {"override", "a", override, VM_OVERRIDE},
        {"print", "?", print, ACTION_PRINT},
        {"printa", "?*", printa, ACTION_PRINTA},
        {"printf", "s*", formatted, ACTION_PRINTF},
        {"raise", "i", destructive, VM_RAISE},
        {"setopt", "s|s", simple, ACTION_SETOPT},
        {"speculate", "i", speculative, VM_SPECULATE},
        {"stop", "", destructive, VM_STOP},
        {"system", "s*", formatted, ACTION_SYSTEM},
        {"trace", "?", trace, 0},
        {"tracemem", "?i|i", tracemem, ACTION_TRACEMEM},
        {"trunc", "?|i", on_aggregation, ACTION_TRUNC},
};

static const struct action *find_action(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		if (same(actions[i].name, name))
			return &actions[i];
	return NULL;
}

void add_action_words(struct compiler *c)
{
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		words_add(c, WORDS_BUILTIN, actions[i].name);
}

bool is_action(struct compiler *c, const char *name)
{
	return find_action(name) &&
	       (!same(name, "freopen") || c->options->version >= D_VERSION(1, 1, 0));
}

void actions_offer(struct near_search *near)
{
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		near_offer(near, actions[i].name);
}

struct expr *check_action(struct compiler *c, struct call *call)
{
	const struct action *action = find_action(call->name);

	match_prototype(c, call, action->prototype);
	struct expr *value = action->build(c, call, action->which);

	value->is_action = true;
	return value;
}
