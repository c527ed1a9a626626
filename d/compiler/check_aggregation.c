/* @name[keys] = function(arguments) */
#include <inttypes.h>

#include "d/compiler/check.h"

#define AGGREGATION_LIMIT 65536
#define LEVEL_LIMIT UINT16_MAX

static const struct {
	const char *name, *prototype;
	uint32_t words;
} functions[] = {
        [AGGREGATE_COUNT] = {"count", "", 1},
        [AGGREGATE_SUM] = {"sum", "?", 1},
        [AGGREGATE_MIN] = {"min", "?", 2},
        [AGGREGATE_MAX] = {"max", "?", 2},
        [AGGREGATE_AVG] = {"avg", "?", 2},
        [AGGREGATE_STDDEV] = {"stddev", "?", 4},
        [AGGREGATE_QUANTIZE] = {"quantize", "?|i", QUANTIZE_BUCKETS},
        [AGGREGATE_LQUANTIZE] = {"lquantize", "???|?i", 0},
        [AGGREGATE_LLQUANTIZE] = {"llquantize", "?????|i", 0},
};

struct expr *name_aggregation(struct compiler *c, const char *text)
{
	struct name *name = name_find(c, NAMES_AGGREGATION, text);
	struct expr *value = constant(c, c->aggregation_type, 0);

	if (!name) {
		if (c->aggregations.count == AGGREGATION_LIMIT)
			fail(c, "D_UNKNOWN", "the limit is %d aggregations", AGGREGATION_LIMIT);
		name = name_define(c, NAMES_AGGREGATION, NAME_AGGREGATION, text, NULL);
		name->index = (uint32_t)c->aggregations.count;
		name->first_use = memcpy(lasting_allocate(c, sizeof(c->position)), &c->position,
		                         sizeof(c->position));
		vec_push(&c->aggregations, (struct vm_aggregation){0});
		vec_push(&c->aggregation_names, name);
	}
	value->aggregation = name;
	return value;
}

/* `tag` is completed with TYPE or VAL. */
static int64_t parameter(struct compiler *c, const struct call *call, size_t index, const char *tag,
                         const char *what, int64_t least, int64_t most)
{
	const struct expr *given = call->arguments[index];
	int64_t value = (int64_t)given->value;
	bool is_step = strstr(tag, "STEP") != NULL;

	if (!is_constant(given) || (is_step && value <= 0))
		fail(c, lasting_printf(c, "%sTYPE", tag), "the %s of %s() must be a %sconstant",
		     what, call->name, is_step ? "positive " : "");
	if (value < least || value > most)
		fail(c, lasting_printf(c, "%sVAL", tag),
		     "the %s of %s() must be from %" PRId64 " to %" PRId64, what, call->name, least,
		     most);
	return value;
}

static void shape_linear(struct compiler *c, const struct call *call,
                         struct aggregation_shape *shape)
{
	shape->base = (int32_t)parameter(c, call, 1, "D_LQUANT_BASE", "base", INT32_MIN, INT32_MAX);
	shape->limit =
	        (int32_t)parameter(c, call, 2, "D_LQUANT_LIM", "limit", INT32_MIN, INT32_MAX);
	if (shape->limit <= shape->base)
		fail(c, "D_LQUANT_MISMATCH", "the limit of lquantize() must be above its base");
	shape->step =
	        call->count > 3 ? parameter(c, call, 3, "D_LQUANT_STEP", "step", 1, UINT16_MAX) : 1;
	int64_t levels = ((int64_t)shape->limit - shape->base) / shape->step;

	if (!levels)
		fail(c, "D_LQUANT_STEPLARGE", "the step of lquantize() is larger than its range");
	if (levels > LEVEL_LIMIT)
		fail(c, "D_LQUANT_STEPSMALL", "this makes over %d levels; take a larger step",
		     LEVEL_LIMIT);
	shape->words = (uint32_t)levels + 2;
}

static void shape_logarithmic(struct compiler *c, const struct call *call,
                              struct aggregation_shape *shape)
{
	shape->factor = parameter(c, call, 1, "D_LLQUANT_FACTOR", "factor", 2, UINT16_MAX);
	shape->low = parameter(c, call, 2, "D_LLQUANT_LMAG", "low magnitude", 0, UINT16_MAX);
	shape->high =
	        parameter(c, call, 3, "D_LLQUANT_HMAG", "high magnitude", shape->low, UINT16_MAX);
	shape->steps = parameter(c, call, 4, "D_LLQUANT_STEP", "number of steps", 1, UINT16_MAX);
	uint64_t top = 1, first_top = 0;

	for (unsigned magnitude = 0; magnitude <= shape->high; magnitude++) {
		if (__builtin_mul_overflow(top, shape->factor, &top))
			fail(c, "D_LLQUANT_HMAGVAL",
			     "the high magnitude of llquantize() is beyond 64 bits");
		if (magnitude == MAX_OF(shape->low, 1U))
			first_top = top;
	}
	bool divides = shape->steps < shape->factor ? shape->factor % shape->steps == 0
	                                            : shape->steps % shape->factor == 0;

	if (!divides || (shape->steps > shape->factor && first_top % shape->steps))
		fail(c, "D_LLQUANT_STEPVAL",
		     "the steps of llquantize() must divide its factor, or be a "
		     "multiple of it that divides each magnitude");
	shape->words =
	        3 + 2 * (shape->high - shape->low + 1U) * llquantize_buckets_per_magnitude(shape);
	if (shape->words > 2 * LEVEL_LIMIT)
		fail(c, "D_LLQUANT_STEPVAL", "this makes over %d levels; take fewer steps",
		     LEVEL_LIMIT);
}

static void require_same_shape(struct compiler *c, const char *name,
                               const struct aggregation_shape *old,
                               const struct aggregation_shape *new)
{
	const struct {
		bool differs;
		const char *tag, *what;
	} parts[] = {
	        {old->function != new->function, "D_AGG_REDEF", "function"},
	        {old->base != new->base, "D_LQUANT_MATCHBASE", "base"},
	        {old->limit != new->limit, "D_LQUANT_MATCHLIM", "limit"},
	        {old->step != new->step, "D_LQUANT_MATCHSTEP", "step"},
	        {old->factor != new->factor, "D_LLQUANT_MATCHFACTOR", "factor"},
	        {old->low != new->low, "D_LLQUANT_MATCHLMAG", "low magnitude"},
	        {old->high != new->high, "D_LLQUANT_MATCHHMAG", "high magnitude"},
	        {old->steps != new->steps, "D_LLQUANT_MATCHSTEPS", "number of steps"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (parts[i].differs)
			fail(c, parts[i].tag,
			     "%s was first used with another %s; give this one a name of its own",
			     name, parts[i].what);
}

static enum aggregation_function find_function(struct compiler *c, const struct ast *ast)
{
	if (ast->kind == AST_CALL) {
		struct near_search near = {.wanted = ast->left->text};

		for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
			if (same(functions[i].name, near.wanted))
				return i;
			near_offer(&near, functions[i].name);
		}
		set_position(c, ast);
		if (near.best && !is_builtin(c, near.wanted))
			fail(c, "D_FUNC_UNDEF", "there is no function %s%s", near.wanted,
			     suggestion(c, &near));
	}
	check(c, ast);
	fail(c, "D_AGG_FUNC",
	     "an aggregation must be assigned one of the functions " AGGREGATING_FUNCTIONS);
}

struct expr *check_aggregate(struct compiler *c, const struct ast *assignment)
{
	const struct ast *target = assignment->left;
	bool keyed = target->kind == AST_INDEX;
	struct name *name = check(c, keyed ? target->left : target)->aggregation;
	struct call *keys = NEW_TREE(c, struct call, .name = name->text);

	check_list(c, keyed ? target->list : NULL, keys);
	if (!name->type)
		name->type = keyed_type(c, c->aggregating_type, keys);
	match_keys(c, name->type, keys, false);

	struct aggregation_shape shape = {.function = find_function(c, assignment->right)};
	struct call *call = NEW_TREE(c, struct call, .name = functions[shape.function].name);
	const char *prototype = functions[shape.function].prototype;

	set_position(c, assignment->right);
	check_list(c, assignment->right->list, call);
	match_prototype(c, call, prototype);
	if (call->count && !is_scalar(call->arguments[0]->type))
		fail(c, "D_AGG_SCALAR", "%s() needs an integer, and this is %s", call->name,
		     call->arguments[0]->type->name);
	shape.words = functions[shape.function].words;
	if (shape.function == AGGREGATE_LQUANTIZE)
		shape_linear(c, call, &shape);
	else if (shape.function == AGGREGATE_LLQUANTIZE)
		shape_logarithmic(c, call, &shape);
	if (name->has_index)
		require_same_shape(c, name->text, &c->aggregations.items[name->index].shape,
		                   &shape);
	name->has_index = true;
	c->aggregations.items[name->index].shape = shape;
	note_effect(c, EFFECT_AGGREGATE, "an aggregation");

	struct expr **operands = tree_allocate(c, (keys->count + 2) * sizeof(*operands));
	bool weighted = aggregation_is_histogram(&shape) && call->count == strlen(prototype) - 1;

	memcpy(operands, keys->arguments, keys->count * sizeof(*operands));
	operands[keys->count] = call->count ? call->arguments[0] : number(c, 0);
	operands[keys->count + 1] = weighted ? call->arguments[call->count - 1] : number(c, 1);
	return instruction(c, c->void_type, OP(.op = VM_AGGREGATE, .b = name->index), operands,
	                   keys->count + 2);
}

static _Noreturn void fail_unassigned(struct compiler *c, const struct name *name)
{
	struct near_search near = {.wanted = name->text};

	vec_foreach (other, &c->aggregation_names)
		if ((*other)->has_index)
			near_offer(&near, (*other)->text);
	c->position = *name->first_use;
	fail(c, "D_AGG_UNDEF", "%s is never assigned a function%s", name->text,
	     suggestion(c, &near));
}

void describe_aggregations(struct compiler *c)
{
	vec_foreach (each, &c->aggregation_names) {
		const struct name *name = *each;
		struct vm_aggregation *compiled = &c->aggregations.items[name->index];
		struct script_aggregation described = {.name = name->text,
		                                       .shape = compiled->shape};
		uint32_t size;

		if (!name->has_index)
			fail_unassigned(c, name);
		described.keys = key_fields(c, name->type, &described.key_count);
		compiled->tuple = add_tuple(c, described.keys, described.key_count, &size);
		c->largest_key = MAX_OF(c->largest_key, size);
		vec_push(&c->script->aggregations, described);
	}
	vec_foreach (use, &c->printa_uses)
		check_printa(c, use);
}
