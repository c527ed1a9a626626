#include "breakpoints/plan/survey.h"

#include "base/mem.h"
#include "breakpoints/code/code_private.h"
#include "breakpoints/plan/plan.h"
#include "breakpoints/plan/want.h"

struct survey {
	struct code *code;
	struct plan_limits limits;
	struct claims *claims; /* empty between plans, so that no answer depends on another */
	struct map verdicts;   /* a unit's address -> the verdict on its exits alone */
	struct map slots;      /* relocations by address */
};

typedef VEC(const struct unit *) unit_vec;

struct survey *survey_open(struct image *img)
{
	struct survey *survey = mem_zalloc(sizeof(*survey));

	survey->code = code_open(img);
	survey->claims = claims_create();
	return survey;
}

void survey_as_running(struct survey *survey)
{
	survey->limits.single_instructions = plan_has_parked_threads(survey->code->img);
}

void survey_close(struct survey *survey)
{
	if (!survey)
		return;
	map_free_with_values(&survey->verdicts);
	map_free(&survey->slots);
	claims_destroy(survey->claims);
	code_close(survey->code);
	free(survey);
}

static struct verdict try_sites(struct survey *survey, const struct unit *unit,
                                struct plan_site *sites, size_t count)
{
	struct plan plan = {0}, nothing = {0};

	plan_unit(survey->code, unit, sites, count, &survey->limits, survey->claims, &plan);
	plan_unit(survey->code, unit, NULL, 0, &survey->limits, survey->claims, &nothing);
	vec_free(&plan.windows);
	return plan.verdict;
}

/* The verdict on the unit's exits and, unless it is 0, on the entry. */
static struct verdict plan_exits(struct survey *survey, const struct unit *unit, uint64_t entry)
{
	VEC(struct plan_site) sites = {0};

	if (entry)
		vec_push(&sites, (struct plan_site){.addr = entry, .is_entry = true});
	vec_foreach (exit, &body_of(unit)->exits)
		if (exit->kind != EXIT_PART && exit->addr != entry &&
		    (!sites.count || vec_last(&sites)->addr != exit->addr))
			vec_push(&sites, (struct plan_site){.addr = exit->addr});
	vec_sort(&sites, address_compare);
	struct verdict verdict = try_sites(survey, unit, sites.items, sites.count);

	vec_foreach (site, &sites)
		if (site->is_entry && site->left)
			verdict = (struct verdict){PROBE_NONE, site->left};
	vec_free(&sites);
	return verdict;
}

static struct verdict exits_verdict(struct survey *survey, const struct unit *unit)
{
	struct verdict *known = map_get(&survey->verdicts, unit->addr);

	if (!known) {
		struct verdict verdict = plan_exits(survey, unit, 0);

		known = mem_dup(&verdict, sizeof(verdict));
		map_put(&survey->verdicts, unit->addr, known);
	}
	return *known;
}

/* The unit at addr first, then its parts and, if asked for, the functions that those jump to. */
static unit_vec gather_units(struct survey *survey, uint64_t addr, bool with_tail_calls)
{
	const struct unit *first = code_unit_at(survey->code, addr);
	struct map seen = {0};
	unit_vec units = {0};

	if (first) {
		vec_push(&units, first);
		map_put(&seen, first->addr, survey);
	}
	for (size_t i = 0; i < units.count; i++) {
		const struct unit *unit = units.items[i];

		for (size_t n = 0; n < unit->exit_count; n++) {
			const struct unit_exit *exit = &unit->exits[n];
			bool is_tail_call = exit->kind == EXIT_JUMP || exit->kind == EXIT_FALL;

			if (exit->kind != EXIT_PART && !(is_tail_call && with_tail_calls))
				continue;
			const struct unit *next = code_unit_at(survey->code, exit->target);

			if (next && !map_get(&seen, next->addr)) {
				map_put(&seen, next->addr, survey);
				vec_push(&units, next);
			}
		}
	}
	map_free(&seen);
	return units;
}

struct verdict survey_function(struct survey *survey, uint64_t addr)
{
	unit_vec units = gather_units(survey, addr, true);
	struct verdict verdict = {PROBE_NONE, "the address is not in a function's code"};

	if (units.count)
		verdict = plan_exits(survey, units.items[0], addr);
	for (size_t i = 1; i < units.count && verdict.engine != PROBE_NONE; i++)
		verdict_add(&verdict, exits_verdict(survey, units.items[i]));
	vec_free(&units);
	return verdict;
}

struct verdict survey_edges(struct survey *survey, const struct edge_probe *probes, size_t count)
{
	VEC(struct plan_site) sites = {0};
	struct verdict verdict = {PROBE_NONE, NULL};
	const char *left = NULL;
	size_t kept = 0;

	for (size_t i = 0; i < count; i++)
		vec_push(&sites, (struct plan_site){probes[i].addr,
		                                    probes[i].point == POINT_ARRIVAL, NULL});
	vec_sort(&sites, address_compare);
	vec_foreach (site, &sites) {
		if (kept && sites.items[kept - 1].addr == site->addr)
			sites.items[kept - 1].is_entry |= site->is_entry;
		else
			sites.items[kept++] = *site;
	}
	for (size_t first = 0, end; first < kept; first = end) {
		const struct unit *unit = code_unit_at(survey->code, sites.items[first].addr);

		for (end = first + 1;
		     end < kept && unit && body_holds(body_of(unit), sites.items[end].addr);)
			end++;
		if (unit)
			verdict_add(&verdict,
			            try_sites(survey, unit, sites.items + first, end - first));
	}
	for (size_t i = 0; i < kept; i++)
		left = left ?: sites.items[i].left;
	vec_free(&sites);
	return left ? (struct verdict){PROBE_NONE, left} : verdict;
}

struct code *survey_code(struct survey *survey)
{
	return survey->code;
}

static const struct relocation *slot_relocation(struct survey *survey, uint64_t slot)
{
	if (!survey->slots.count) {
		size_t count;
		const struct relocation *all = image_relocations(survey->code->img, &count);

		for (size_t i = 0; i < count; i++)
			if (references_is_slot(&all[i]))
				map_put(&survey->slots, all[i].addr, (void *)&all[i]);
	}
	return map_get(&survey->slots, slot);
}

static bool is_tail_call(const struct body *body, const struct step *step)
{
	vec_foreach (exit, &body->exits)
		if (exit->addr == step_addr(body, step) && exit->kind != EXIT_PART &&
		    exit->kind != EXIT_FALL)
			return true;
	return false;
}

static bool find_callee(struct survey *survey, const struct body *body, const struct step *step,
                        struct callee *callee)
{
	struct code *code = survey->code;
	bool is_direct = step->kind == INSTRUCTION_CALL || kind_is_branch(step->kind);
	struct site_operand operand;

	if (!step_is_reached(step) || !step->target ||
	    (body_holds(body, step->target) && step->target != body->unit.addr) ||
	    !(kind_is_call(step->kind) ||
	      (step->kind != INSTRUCTION_PLAIN && is_tail_call(body, step))))
		return false;
	*callee = (struct callee){.slot = step->target};
	if (is_direct && !exits_plt_slot(code, step->target, &callee->slot)) {
		const struct code_range *range = image_range_at(code->img, step->target);

		*callee = (struct callee){.addr = step->target};
		return image_is_code(code->img, step->target) &&
		       !idioms_is_thunk(code, step->target, &operand) &&
		       (!range || range->addr == step->target || kind_is_call(step->kind));
	}
	const struct relocation *relocation = slot_relocation(survey, callee->slot);

	if (relocation)
		callee->symbol = relocation->symbol;
	return relocation || is_direct;
}

void survey_callees(struct survey *survey, uint64_t addr, callee_vec *out)
{
	unit_vec units = gather_units(survey, addr, false);
	struct map seen = {0};

	vec_foreach (unit, &units)
		vec_foreach (step, &body_of(*unit)->steps) {
			struct callee callee;

			if (find_callee(survey, body_of(*unit), step, &callee) &&
			    !map_get(&seen, callee.addr | callee.slot)) {
				map_put(&seen, callee.addr | callee.slot, survey);
				vec_push(out, callee);
			}
		}
	map_free(&seen);
	vec_free(&units);
}

const char *survey_callee_name(struct survey *survey, uint64_t addr)
{
	const struct unit *unit = code_unit_at(survey->code, addr);
	const struct step *step = unit ? listing_step_at(body_of(unit), addr) : NULL;
	struct callee callee;

	if (!step || !find_callee(survey, body_of(unit), step, &callee))
		return NULL;
	const struct code_range *range = image_range_at(survey->code->img, callee.addr);

	return range && range->symbol ? range->symbol->name : callee.symbol;
}

void survey_instructions(struct survey *survey, uint64_t addr, survey_instruction_vec *out)
{
	const struct unit *unit = code_unit_at(survey->code, addr);

	if (!unit)
		return;
	const struct body *body = body_of(unit);

	vec_foreach (step, &body->steps)
		if (step_is_reached(step))
			vec_push(out, (struct survey_instruction){
			                      step_addr(body, step),
			                      !unit->problem && !plan_why_fixed(body, step) &&
			                              !(step->flags & STEP_NEWER)});
}
