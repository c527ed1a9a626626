#include "breakpoints/plan/demand_private.h"

#include "base/mem.h"

typedef VEC(struct demand *) demand_vec;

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

/* The demand of the unit at addr, ready to be changed. NULL if that code cannot be probed. */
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

static bool wants_return(const struct want *want)
{
	return want_is_timing(want) || want->consumer.moment == ON_RETURN;
}

static bool wants_exits(const struct want *want)
{
	return wants_return(want) ||
	       (want->consumer.kind == CONSUMER_TIMING && want->edge.action == REGION_HAND_OVER);
}

bool want_needs_frame(const struct unit *unit, const struct want *want)
{
	if (!wants_return(want))
		return false;
	for (size_t i = 0; i < unit->exit_count && !want->at_indirect_jumps; i++)
		if (want->at_tail_callee_returns ? unit->exits[i].kind == EXIT_INDIRECT
		                                 : unit->exits[i].kind != EXIT_RETURN)
			return true;
	return want_is_timing(want) || want->paired;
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

static void copy_to_tail_callees(struct demands *demands, struct demand *first, struct want want)
{
	demand_vec found = reachable(demands, first);

	for (size_t i = 1; i < found.count; i++) {
		want.addr = found.items[i]->unit->addr;
		vec_push(&found.items[i]->wants, want);
		vec_push(&demands->dirty, want.addr);
	}
	vec_free(&found);
}

bool want_needs_site(const struct unit *unit, const struct want *want)
{
	return want_needs_frame(unit, want) || !wants_return(want);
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
	return ((want->all_or_none || want_needs_site(demand->unit, want)) &&
	        site_needs_trap(demands, want->addr)) ||
	       ((want->all_or_none || wants_exits(want)) && exits_need_trap(demands, demand));
}

bool demands_add(struct demands *demands, const struct want *want)
{
	struct demand *demand = demand_for(demands, want);

	if (!demand || demands_leave_out(demands, want))
		return false;
	vec_push(&demand->wants, *want);
	vec_push(&demands->dirty, demand->unit->addr);
	if (wants_exits(want))
		want_exits(demands, demand, want->may_trap);
	if (want->at_tail_callee_returns)
		copy_to_tail_callees(demands, demand, *want);
	return true;
}

enum following demands_follow(struct demands *demands, uint64_t addr, bool may_trap)
{
	const struct demand *known = find(demands, addr);

	/* A forked child meets many tail calls that need no change. For those it goes on sharing
	 * its parent's demands. */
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
			if (want->addr == entry && (want->edge.action == REGION_ENTER ||
			                            want_needs_frame(demand->unit, want)))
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
		const uint64_t fields[] = {
		        want->addr,        want->instance, want->consumer.moment,
		        want->consumer.id, want->paired,   want->edge.point,
		        want->edge.action, want->is_part,  (uintptr_t)want->python};

		key = map_hash(fields, sizeof(fields), key);
	}
	return key << 1 | 1;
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

	if (want_needs_site(unit, want) &&
	    !trampoline_copy_of(trampoline, want->addr + demands->bias, false))
		verdict.engine = PROBE_NONE;
	else if (wants_exits(want))
		add_verdicts(demands, trampolines, demand, &verdict);
	return verdict;
}
