#include "breakpoints/plan/demand.h"

#include <string.h>

#include "agent/arena.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/code/code.h"
#include "breakpoints/patch/agent_mapping.h"
#include "breakpoints/plan/trampoline.h"

struct demand {
	const struct unit *unit;
	VEC(struct want) wants;
	bool exits, exits_may_trap, fragment, handler;
	unsigned visit;
};

typedef VEC(struct demand *) demand_vec;

/* A hook, before its site is written down. */
struct draft {
	struct hook hook;
	const struct unit_exit *exit;
};

typedef VEC(struct draft) draft_vec;

static struct demand *find(const struct demands *demands, uint64_t addr)
{
	const struct unit *unit = demands->code ? code_unit_at(demands->code, addr) : NULL;

	return unit ? map_get(&demands->units, unit->addr) : NULL;
}

static void free_units(struct map *units, struct share *share)
{
	if (share_leave(share)) {
		map_foreach (entry, units) {
			struct demand *demand = entry->value;

			vec_free(&demand->wants);
			free(demand);
		}
		map_free(units);
	}
	*units = (struct map){0};
}

static void make_own(struct demands *demands)
{
	if (!share_has_others(&demands->share))
		return;
	struct map common = demands->units;

	map_unshare(&demands->units);
	map_foreach (entry, &demands->units) {
		struct demand *demand = mem_dup(entry->value, sizeof(*demand));

		vec_unshare(&demand->wants);
		entry->value = demand;
	}
	free_units(&common, &demands->share);
}

/* The way to a demand that is to be changed. */
static struct demand *demand_at(struct demands *demands, uint64_t addr)
{
	make_own(demands);
	const struct unit *unit = demands->code ? code_unit_at(demands->code, addr) : NULL;

	if (!unit || unit->problem)
		return NULL;
	struct demand *demand = map_get(&demands->units, unit->addr);

	if (!demands->units.count)
		demands->revision = code_revision(demands->code);
	if (!demand) {
		demand = mem_zalloc(sizeof(*demand));
		demand->unit = unit;
		map_put(&demands->units, unit->addr, demand);
	}
	return demand;
}

static struct demand *demand_for(struct demands *demands, const struct want *want)
{
	if (want->code_start && demands->code)
		code_unit_at(demands->code, want->code_start);
	return demand_at(demands, want->addr);
}

static enum hook_point point_of(const struct want *want)
{
	return want->fires_after ? HOOK_AFTER : HOOK_BEFORE;
}

void demands_clear(struct demands *demands)
{
	map_foreach (entry, &demands->units)
		vec_push(&demands->dirty, entry->key);
	free_units(&demands->units, &demands->share);
}

void demands_free(struct demands *demands)
{
	free_units(&demands->units, &demands->share);
	vec_free(&demands->dirty);
}

void demands_share(struct demands *copy, struct demands *demands)
{
	*copy = (struct demands){.code = demands->code,
	                         .bias = demands->bias,
	                         .units = demands->units,
	                         .share = share_extend(&demands->share),
	                         .revision = demands->revision};
}

bool demands_are_outdated(const struct demands *demands)
{
	return demands->units.count && demands->revision != code_revision(demands->code);
}

static bool leads_to_unit(const struct unit_exit *exit)
{
	return exit->kind != EXIT_RETURN && exit->kind != EXIT_INDIRECT;
}

static void want_exits(struct demands *demands, struct demand *first, bool may_trap)
{
	demand_vec pending = {0};

	vec_push(&pending, first);
	while (pending.count) {
		struct demand *demand = pending.items[--pending.count];

		if (demand->exits && (demand->exits_may_trap || !may_trap))
			continue;
		demand->exits = true;
		demand->exits_may_trap = may_trap;
		vec_push(&demands->dirty, demand->unit->addr);
		for (size_t i = 0; i < demand->unit->exit_count; i++) {
			const struct unit_exit *exit = &demand->unit->exits[i];
			struct demand *next =
			        leads_to_unit(exit) ? demand_at(demands, exit->target) : NULL;

			if (!next)
				continue;
			if (exit->kind == EXIT_PART && !next->fragment) {
				next->fragment = true;
				vec_push(&demands->dirty, next->unit->addr);
			}
			vec_push(&pending, next);
		}
	}
	vec_free(&pending);
}

static bool is_timing(const struct want *want)
{
	return want->consumer.kind == CONSUMER_TIMING;
}

static bool wants_return(const struct want *want)
{
	return is_timing(want) || want->consumer.moment == ON_RETURN;
}

/* A return needs no frame unless it is paired with its entry, or may happen in another unit. */
static bool wants_frame(const struct unit *unit, const struct want *want)
{
	if (!wants_return(want))
		return false;
	for (size_t i = 0; i < unit->exit_count; i++)
		if (want->at_tail_callee_returns ? unit->exits[i].kind == EXIT_INDIRECT
		                                 : unit->exits[i].kind != EXIT_RETURN)
			return true;
	return is_timing(want) || want->paired;
}

/* `first`, and then the demands that its exits lead to, however far. The caller frees the list. */
static demand_vec reachable(struct demands *demands, struct demand *first)
{
	static __thread unsigned visits;
	demand_vec found = {0};

	first->visit = ++visits;
	vec_push(&found, first);
	for (size_t done = 0; done < found.count; done++) {
		const struct unit *unit = found.items[done]->unit;

		for (size_t i = 0; i < unit->exit_count; i++) {
			const struct unit_exit *exit = &unit->exits[i];
			struct demand *next =
			        leads_to_unit(exit) ? demand_at(demands, exit->target) : NULL;

			if (next && next->visit != visits) {
				next->visit = visits;
				vec_push(&found, next);
			}
		}
	}
	return found;
}

static void spread(struct demands *demands, struct demand *first, struct want want)
{
	demand_vec found = reachable(demands, first);

	for (size_t i = 1; i < found.count; i++) {
		want.addr = found.items[i]->unit->addr;
		vec_push(&found.items[i]->wants, want);
		vec_push(&demands->dirty, want.addr);
	}
	vec_free(&found);
}

static bool wants_site(const struct unit *unit, const struct want *want)
{
	return wants_frame(unit, want) || !wants_return(want);
}

static bool site_needs_trap(const struct demands *demands, uint64_t addr)
{
	return map_get(&code_known_traps(demands->code)->sites, addr);
}

static bool exits_need_trap(struct demands *demands, struct demand *first)
{
	const struct map *known = &code_known_traps(demands->code)->exits;
	demand_vec found = known->count ? reachable(demands, first) : (demand_vec){0};
	bool needs_trap = false;

	vec_foreach (demand, &found)
		needs_trap |= map_get(known, (*demand)->unit->addr) != NULL;
	vec_free(&found);
	return needs_trap;
}

bool demands_leave_out(struct demands *demands, const struct want *want)
{
	struct demand *demand = want->may_trap ? NULL : demand_for(demands, want);

	if (!demand)
		return false;
	if (want->partner && site_needs_trap(demands, want->partner))
		return true;
	return ((want->all_or_none || wants_site(demand->unit, want)) &&
	        site_needs_trap(demands, want->addr)) ||
	       ((want->all_or_none || wants_return(want)) && exits_need_trap(demands, demand));
}

bool demands_add(struct demands *demands, const struct want *want)
{
	struct demand *demand = demand_for(demands, want);

	if (!demand || demands_leave_out(demands, want))
		return false;
	vec_push(&demand->wants, *want);
	vec_push(&demands->dirty, demand->unit->addr);
	if (wants_return(want))
		want_exits(demands, demand, want->may_trap);
	if (want->at_tail_callee_returns)
		spread(demands, demand, *want);
	return true;
}

enum following demands_follow(struct demands *demands, uint64_t addr, bool may_trap)
{
	const struct demand *known = find(demands, addr);

	/* A forked child meets many tail calls that need no change, and so no copy of its own. */
	if (known && known->exits && known->exits_may_trap == may_trap)
		return FOLLOW_DONE;
	struct demand *demand = demand_at(demands, addr);

	if (!demand)
		return FOLLOW_IMPOSSIBLE;
	if (!may_trap && exits_need_trap(demands, demand))
		return FOLLOW_NEEDS_TRAP;
	want_exits(demands, demand, may_trap);
	return FOLLOW_DONE;
}

void demands_mind_handler(struct demands *demands, uint64_t addr)
{
	const struct demand *known = find(demands, addr);

	if (known && known->handler)
		return;
	struct demand *demand = demand_at(demands, addr);

	if (!demand || demand->unit->addr != addr || site_needs_trap(demands, addr))
		return;
	demand->handler = true;
	vec_push(&demands->dirty, addr);
}

bool demands_has_exits(const struct demands *demands, uint64_t addr)
{
	const struct demand *demand = find(demands, addr);

	return demand && demand->exits;
}

bool demands_exits_may_trap(const struct demands *demands, uint64_t addr)
{
	const struct demand *demand = find(demands, addr);

	return demand && demand->exits_may_trap;
}

bool demands_has_frame(const struct demands *demands, uint64_t unit, uint64_t entry)
{
	const struct demand *demand = map_get(&demands->units, unit);

	if (demand)
		vec_foreach (want, &demand->wants)
			if (want->addr == entry && wants_frame(demand->unit, want))
				return true;
	return false;
}

static bool is_wanted(const struct demand *demand)
{
	return demand && (demand->exits || demand->handler || demand->wants.count);
}

enum demand_turn demands_turn(const struct demands *demands, uint64_t unit)
{
	const struct demand *demand = map_get(&demands->units, unit);

	if (!is_wanted(demand))
		return TURN_UNWANTED;
	vec_foreach (want, &demand->wants)
		if (want->may_trap)
			return TURN_MAY_TRAP;
	return demand->exits_may_trap ? TURN_MAY_TRAP : TURN_OTHER;
}

uint64_t demands_key(const struct demands *demands, uint64_t unit)
{
	const struct demand *demand = map_get(&demands->units, unit);

	if (!is_wanted(demand))
		return 0;
	uint64_t key = 4U * demand->handler + 2U * demand->fragment + demand->exits;

	vec_foreach (want, &demand->wants) {
		const uint64_t fields[] = {want->addr, want->consumer.kind, want->consumer.moment,
		                           want->consumer.id, want->paired};

		key = map_hash(fields, sizeof(fields), key);
	}
	return key << 1 | 1;
}

static int by_place(const void *left, const void *right)
{
	const struct hook *a = left, *b = right;

	return a->addr != b->addr ? COMPARE(a->addr, b->addr) : COMPARE(a->point, b->point);
}

static draft_vec draft_hooks(const struct demand *demand)
{
	draft_vec drafts = {0};
	size_t kept = 0;

	if (demand->handler)
		vec_push(&drafts,
		         (struct draft){.hook = {demand->unit->addr, HOOK_BEFORE, 0, WAY_GENERAL}});
	vec_foreach (want, &demand->wants) {
		if (wants_frame(demand->unit, want) || want->consumer.moment == ON_ENTRY)
			vec_push(&drafts,
			         (struct draft){.hook = {want->addr, HOOK_ENTRY, 0, WAY_GENERAL}});
		else if (want->consumer.moment == ON_INSTRUCTION)
			vec_push(&drafts, (struct draft){.hook = {want->addr, point_of(want), 0,
			                                          WAY_GENERAL}});
	}
	for (size_t i = 0; demand->exits && i < demand->unit->exit_count; i++) {
		const struct unit_exit *exit = &demand->unit->exits[i];
		enum hook_point point = exit->kind == EXIT_FALL ? HOOK_AFTER : HOOK_LEAVE;

		if (exit->kind != EXIT_PART)
			vec_push(&drafts,
			         (struct draft){{exit->addr, point, 0, WAY_GENERAL}, exit});
	}
	vec_sort(&drafts, by_place);
	vec_foreach (draft, &drafts)
		if (!kept || by_place(draft, &drafts.items[kept - 1]))
			drafts.items[kept++] = *draft;
	drafts.count = kept;
	return drafts;
}

static void add_consumer(struct site *site, const struct want *want, bool fires_here)
{
	if (site->consumer_count < UINT16_MAX)
		site->consumers[site->consumer_count++] = want->consumer;
	if (fires_here)
		site->flags |= SITE_GENERAL;
}

static void describe_entry(const struct demand *demand, uint64_t addr, struct site *site)
{
	site->kind = SITE_ENTRY;
	vec_foreach (want, &demand->wants) {
		if (want->addr != addr)
			continue;
		if (wants_frame(demand->unit, want))
			site->flags |= SITE_FRAME | (want->paired ? SITE_ARGUMENTS : 0);
		if (is_timing(want))
			site->function = want->consumer.id < FUNCTION_LIMIT ? want->consumer.id : 0;
		else if (want->consumer.moment != ON_INSTRUCTION)
			add_consumer(site, want, want->consumer.moment == ON_ENTRY);
	}
}

static void describe_tail(const struct demands *demands, const struct unit_exit *exit,
                          struct site *site)
{
	site->kind = SITE_TAIL;
	if (exit->kind == EXIT_INDIRECT) {
		site->operand.displacement =
		        exit->operand.displacement + (exit->operand_in_image ? demands->bias : 0);
		site->operand.base = exit->operand.base;
		site->operand.index = exit->operand.index;
		site->operand.shift = exit->operand.shift;
		site->operand.load = exit->operand.load;
	} else {
		site->operand.displacement = exit->target + demands->bias;
		site->operand.base = site->operand.index = NO_REGISTER;
	}
	/* The daemon is asked about a target with no probes, and the call then ends at the jump. */
	if (exit->kind == EXIT_INDIRECT || !demands_has_exits(demands, exit->target))
		site->flags |= SITE_INDIRECT;
}

static bool serves_only_locks(const struct site *site)
{
	for (unsigned i = 0; i < site->consumer_count; i++)
		if (site->consumers[i].kind != CONSUMER_LOCKS)
			return false;
	return site->consumer_count && !(site->flags & (SITE_FRAME | SITE_GOROUTINE)) &&
	       (site->kind == SITE_RETURN ||
	        (site->kind == SITE_ENTRY && site->consumers[0].moment == ON_ENTRY));
}

static enum hook_way way_for(const struct site *site)
{
	if (site_is_plain_entry(site))
		return WAY_ENTRY;
	return site->kind == SITE_RETURN && !(site->flags & ~SITE_FRAGMENT) && !site->consumer_count
	               ? WAY_RETURN
	               : WAY_GENERAL;
}

/* Fills in the hook's site and way. */
static void write_site(const struct demands *demands, const struct demand *demand,
                       struct draft *draft, bool trapped, struct agent_mapping *agent_mapping)
{
	const struct unit *unit = demand->unit;
	struct site *site =
	        mem_zalloc(sizeof(*site) + demand->wants.count * sizeof(site->consumers[0]));

	site->start = unit->addr + demands->bias;
	site->end = site->start + unit->size;
	site->address = draft->hook.addr + demands->bias;
	site->flags = (trapped ? SITE_GENERAL : 0) |
	              (draft->exit && demand->fragment ? SITE_FRAGMENT : 0) |
	              (unit->on_goroutine && draft->hook.point != HOOK_BEFORE
	                       ? SITE_GENERAL | SITE_GOROUTINE
	                       : 0);
	if (draft->hook.point == HOOK_ENTRY) {
		describe_entry(demand, draft->hook.addr, site);
	} else if (draft->exit && draft->exit->kind != EXIT_RETURN) {
		describe_tail(demands, draft->exit, site);
	} else {
		site->kind = draft->exit ? SITE_RETURN : SITE_INSTRUCTION;
		if (demand->handler && !draft->exit && draft->hook.addr == unit->addr)
			site->flags |= SITE_HANDLER;
		vec_foreach (want, &demand->wants)
			if (!is_timing(want) &&
			    (draft->exit ? want->consumer.moment == ON_RETURN
			                 : want->consumer.moment == ON_INSTRUCTION &&
			                           want->addr == draft->hook.addr &&
			                           point_of(want) == draft->hook.point))
				add_consumer(site, want, true);
	}
	if (!trapped && serves_only_locks(site))
		site->flags |= SITE_LOCKS;
	draft->hook.site = agent_mapping_add_site(agent_mapping, site);
	draft->hook.way = way_for(site);
	free(site);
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

static const struct window *window_over(const struct plan *plan, uint64_t addr)
{
	const struct window *window = vec_floor(&plan->windows, addr, addr);

	return window && addr < window->addr + window->size ? window : NULL;
}

static bool lacks_partner(const struct demand *demand, const struct plan *plan,
                          const struct hook *hook)
{
	if (!demand)
		return false;
	vec_foreach (want, &demand->wants)
		if (want->partner && want->addr == hook->addr && point_of(want) == hook->point &&
		    !window_over(plan, want->partner))
			return true;
	return false;
}

struct trampoline *demands_make(struct demands *demands, uint64_t unit,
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

	if (is_handler) /* it is never preempted, and must not need an int3 */
		own.single_instructions = false;
	make_plan(demands, code_unit_at(demands->code, unit), &drafts, &own, claims, &plan);
	vec_foreach (draft, &drafts) {
		const struct window *window = window_over(&plan, draft->hook.addr);

		if (!window || lacks_partner(demand, &plan, &draft->hook))
			continue;
		write_site(demands, demand, draft, window->diversion == DIVERT_TRAP, agent_mapping);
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
		    wants_site(demand->unit, want))
			return true;
	return false;
}

/* An int3 is on a hook's own instruction, or else on a branch back to an entry. */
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

bool demands_find_unwanted_trap(struct demands *demands, uint64_t unit,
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

static bool jumps_to_unprobed_code(const struct demands *demands, const struct unit *unit)
{
	for (size_t i = 0; i < unit->exit_count; i++) {
		const struct unit *next =
		        leads_to_unit(&unit->exits[i])
		                ? code_unit_at(demands->code, unit->exits[i].target)
		                : NULL;

		if (next && next->problem)
			return true;
	}
	return false;
}

static const char *why_left_out(const struct unit *unit)
{
	return unit->has_newer ? "it needs a trap beside an instruction that the decoder does not "
	                         "know, so it is probed only if named exactly"
	                       : "it needs a trap, so it is probed only if named exactly";
}

static void add_verdicts(struct demands *demands, const struct map *trampolines,
                         struct demand *first, struct verdict *sum)
{
	demand_vec found = reachable(demands, first);

	vec_foreach (demand, &found) {
		const struct trampoline *trampoline = map_get(trampolines, (*demand)->unit->addr);

		if (trampoline)
			verdict_add(sum, trampoline->verdict);
		if (!sum->reason && jumps_to_unprobed_code(demands, (*demand)->unit))
			sum->reason =
			        "it jumps to code that cannot be decoded or probed, and such a "
			        "call ends at the jump or shows no return";
	}
	vec_free(&found);
}

struct verdict demands_verdict(struct demands *demands, const struct map *trampolines,
                               const struct want *want)
{
	const struct unit *unit = demands->code ? code_unit_at(demands->code, want->addr) : NULL;

	if (!unit || unit->problem)
		return (struct verdict){PROBE_NONE,
		                        unit ? unit->problem : "there is no code there"};
	if (demands_leave_out(demands, want))
		return (struct verdict){PROBE_NONE, why_left_out(unit)};
	struct demand *demand = map_get(&demands->units, unit->addr);
	const struct trampoline *trampoline = map_get(trampolines, unit->addr);

	if (!demand || !trampoline)
		return (struct verdict){PROBE_NONE, "its probes could not be planted"};
	struct verdict verdict = trampoline->verdict;

	if (wants_site(unit, want) &&
	    !trampoline_copy_of(trampoline, want->addr + demands->bias, false))
		verdict.engine = PROBE_NONE;
	else if (wants_return(want))
		add_verdicts(demands, trampolines, demand, &verdict);
	return verdict;
}
