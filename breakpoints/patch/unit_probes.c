#include "breakpoints/patch/unit_probes.h"

#include "base/macros.h"
#include "breakpoints/patch/agent_mapping.h"
#include "breakpoints/plan/sites.h"

/* A hook whose site is yet to be made. */
struct draft {
	struct hook hook;
	const struct unit_exit *exit; /* that it is on, or NULL */
	const struct want *want;      /* on an edge, that it is for; or NULL */
};

typedef VEC(struct draft) draft_vec;

/* At one point, a function's entry comes first and its exit last. Between them regions are left,
 * the innermost first, and then entered or handed over, the outermost first. */
static int64_t turn_of(const struct draft *draft)
{
	if (!draft->want)
		return draft->exit ? INT64_MAX : INT64_MIN;
	const struct edge_probe *edge = &draft->want->edge;

	if (edge->action == REGION_LEAVE || edge->action == REGION_ABANDON)
		return edge->size;
	return (INT64_C(1) << 40) - edge->size;
}

static int by_place(const void *left, const void *right)
{
	const struct draft *a = left, *b = right;

	return COMPARE(a->hook.addr, b->hook.addr) ?: COMPARE(a->hook.point, b->hook.point)
	       ?: COMPARE(turn_of(a), turn_of(b)) ?: COMPARE((uintptr_t)a->want, (uintptr_t)b->want);
}

static bool share_hook(const struct draft *a, const struct draft *b)
{
	return !a->want && !b->want && a->hook.addr == b->hook.addr &&
	       a->hook.point == b->hook.point;
}

static draft_vec draft_hooks(const struct demand *demand)
{
	draft_vec drafts = {0};
	size_t kept = 0;

	if (demand->handler)
		vec_push(&drafts,
		         (struct draft){.hook = {demand->unit->addr, HOOK_BEFORE, 0, WAY_GENERAL}});
	vec_foreach (want, &demand->wants) {
		if (want_is_on_edge(want))
			vec_push(&drafts,
			         (struct draft){{want->addr, want_point(want), 0, WAY_GENERAL},
			                        .want = want});
		else if (want_needs_frame(demand->unit, want) || want->consumer.moment == ON_ENTRY)
			vec_push(&drafts,
			         (struct draft){.hook = {want->addr, HOOK_ENTRY, 0, WAY_GENERAL}});
		else if (want->consumer.moment == ON_INSTRUCTION)
			vec_push(&drafts, (struct draft){.hook = {want->addr, want_point(want), 0,
			                                          WAY_GENERAL}});
	}
	for (size_t i = 0; demand->exits && i < demand->unit->exit_count; i++) {
		const struct unit_exit *exit = &demand->unit->exits[i];
		enum hook_point point = exit->kind == EXIT_FALL ? HOOK_AFTER : HOOK_LEAVE;

		if (exit->kind != EXIT_PART)
			vec_push(&drafts,
			         (struct draft){{exit->addr, point, 0, WAY_GENERAL}, .exit = exit});
	}
	vec_sort(&drafts, by_place);
	vec_foreach (draft, &drafts)
		if (!kept || !share_hook(draft, &drafts.items[kept - 1]))
			drafts.items[kept++] = *draft;
	drafts.count = kept;
	return drafts;
}

static void make_plan(struct demands *demands, const struct unit *unit, const draft_vec *drafts,
                      const struct plan_limits *limits, struct claims *claims, struct plan *plan)
{
	VEC(struct plan_site) sites = {0};

	vec_foreach (draft, drafts)
		if (!sites.count || vec_last(&sites)->addr != draft->hook.addr)
			vec_push(&sites,
			         (struct plan_site){.addr = draft->hook.addr,
			                            .is_entry = draft->hook.point == HOOK_ENTRY});
	plan_unit(demands->code, unit, sites.items, sites.count, limits, claims, plan);
	vec_free(&sites);
}

static bool lacks_partner(const struct demand *demand, const struct plan *plan,
                          const struct hook *hook)
{
	if (!demand)
		return false;
	vec_foreach (want, &demand->wants)
		if (want->partner && want->addr == hook->addr && want_point(want) == hook->point &&
		    !window_at(&plan->windows, want->partner))
			return true;
	return false;
}

static void add_twins(const struct demand *demand, struct site *site,
                      struct agent_mapping *agent_mapping)
{
	struct site *twin;

	for (size_t number = 1; (twin = site_make_twin(demand, site, number)); number++) {
		twin->twin = site->twin;
		site->twin = agent_mapping_add_site(agent_mapping, twin);
		free(twin);
	}
}

struct trampoline *unit_probes_make(struct demands *demands, uint64_t unit,
                                    const struct plan_limits *limits, struct claims *claims,
                                    struct agent_mapping *agent_mapping)
{
	const struct demand *demand = map_get(&demands->units, unit);
	uint64_t key = demands_key(demands, unit);
	draft_vec drafts = key ? draft_hooks(demand) : (draft_vec){0};
	VEC(struct hook) hooks = {0};
	struct plan plan = {0};
	struct plan_limits own = *limits;
	bool is_handler = key && demand->handler;

	/* A signal handler is never preempted, and must not need a trap. */
	if (is_handler)
		own.single_instructions = false;
	make_plan(demands, code_unit_at(demands->code, unit), &drafts, &own, claims, &plan);
	vec_foreach (draft, &drafts) {
		const struct window *window = window_at(&plan.windows, draft->hook.addr);

		if (!window || lacks_partner(demand, &plan, &draft->hook))
			continue;
		bool trapped = window->diversion == DIVERT_TRAP;
		struct site *site =
		        draft->want
		                ? site_make_on_edge(demands, demand, draft->want, trapped)
		                : site_make(demands, demand, &draft->hook, draft->exit, trapped);

		add_twins(demand, site, agent_mapping);
		draft->hook.site = agent_mapping_add_site(agent_mapping, site);
		draft->hook.way = site_way(site);
		free(site);
		vec_push(&hooks, draft->hook);
	}
	struct trampoline *trampoline =
	        key ? trampoline_make(code_image(demands->code), &plan, hooks.items, hooks.count)
	            : NULL;

	if (trampoline)
		trampoline->key = key;
	if (trampoline && is_handler)
		trampoline_patch_early(trampoline);
	vec_free(&plan.windows);
	vec_free(&hooks);
	vec_free(&drafts);
	return trampoline;
}

static bool draft_may_trap(const struct demand *demand, const struct draft *draft)
{
	if (draft->exit)
		return demand->exits_may_trap;
	vec_foreach (want, &demand->wants)
		if (want->may_trap && want->addr == draft->hook.addr &&
		    want_needs_site(demand->unit, want))
			return true;
	return false;
}

/* The hooks that a trap is there for. It is on their own instruction, or else on a branch back to
 * an entry. */
static draft_vec drafts_served_by(const draft_vec *drafts, const struct window *window)
{
	draft_vec served = {0};

	vec_foreach (draft, drafts)
		if (draft->hook.addr == window->addr)
			vec_push(&served, *draft);
	if (!served.count)
		vec_foreach (draft, drafts)
			if (draft->hook.point == HOOK_ENTRY)
				vec_push(&served, *draft);
	return served;
}

/* Records the hooks as needing a trap, unless one of them may have it. Returns whether the demands
 * must now be made anew. */
static bool note_if_unwanted(struct demands *demands, struct demand *demand,
                             const draft_vec *served)
{
	struct known_traps *known = code_known_traps(demands->code);

	vec_foreach (draft, served)
		if (draft_may_trap(demand, draft))
			return false;
	vec_foreach (draft, served)
		if (draft->exit)
			map_put(&known->exits, demand->unit->addr, known);
		else
			map_put(&known->sites, draft->hook.addr, known);
	return demands_are_outdated(demands);
}

bool unit_probes_find_unwanted_trap(struct demands *demands, uint64_t unit,
                                    const struct trampoline *trampoline)
{
	struct demand *demand = map_get(&demands->units, unit);
	bool found = false;

	if (!demand || !trampoline || !(trampoline->verdict.engine & PROBE_TRAP))
		return false;
	draft_vec drafts = draft_hooks(demand);

	vec_foreach (window, &trampoline->windows) {
		if (window->diversion != DIVERT_TRAP)
			continue;
		draft_vec served = drafts_served_by(&drafts, window);

		found |= note_if_unwanted(demands, demand, &served);
		vec_free(&served);
	}
	vec_free(&drafts);
	return found;
}
