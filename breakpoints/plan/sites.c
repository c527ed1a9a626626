#include "breakpoints/plan/sites.h"

#include <string.h>

#include "agent/system_calls.h"
#include "base/mem.h"
#include "symbols/parts.h"
#include "symbols/registers.h"

enum {
	TAG_STRIDE =
	        4951, /* between the slots of a region, so that those of two hardly ever meet */
	LANE_TAG_STRIDE = 1061, /* likewise, between the lanes */
};

static void add_consumer(struct site *site, const struct want *want, bool fires_here)
{
	site->consumers[site->consumer_count++] =
	        (struct site_consumer){want->consumer, want->instance};
	if (fires_here)
		site->flags |= SITE_GENERAL;
}

static bool times_entry(const struct want *want, uint64_t addr)
{
	return want->addr == addr && want_is_timing(want);
}

/* The wants that time the function at addr, by number; NULL past the last. Only an instance's last
 * one counts. Those for Python come first, since the hook looks for that flag in the first site. */
static const struct want *timing_want(const struct demand *demand, uint64_t addr, size_t number)
{
	const struct want *end = demand->wants.items + demand->wants.count;

	for (int is_python = 1; is_python >= 0; is_python--) {
		vec_foreach (want, &demand->wants) {
			bool counts =
			        times_entry(want, addr) && (want->python != NULL) == is_python;

			for (const struct want *later = want + 1; counts && later < end; later++)
				counts = !times_entry(later, addr) ||
				         later->instance != want->instance;
			if (counts && !number--)
				return want;
		}
	}
	return NULL;
}

/* The site has all its consumers by now. */
static void describe_timing(const struct want *want, struct site *site)
{
	site->function = want->consumer.id;
	site->flags |= SITE_FRAME | (want->paired ? SITE_ARGUMENTS : 0);
	if (want->python) {
		site->flags |= SITE_PYTHON;
		memcpy(&site->consumers[site->consumer_count], want->python, sizeof(*want->python));
	}
}

static void describe_entry(const struct demand *demand, uint64_t addr, struct site *site)
{
	const struct want *timing = timing_want(demand, addr, 0);

	site->kind = SITE_ENTRY;
	site->twin = 0;
	vec_foreach (want, &demand->wants) {
		if (want->addr != addr || want_is_on_edge(want) || want_is_timing(want))
			continue;
		if (want_needs_frame(demand->unit, want))
			site->flags |= SITE_FRAME | (want->paired ? SITE_ARGUMENTS : 0);
		if (want->consumer.moment != ON_INSTRUCTION)
			add_consumer(site, want, want->consumer.moment == ON_ENTRY);
	}
	if (timing)
		describe_timing(timing, site);
	if (timing && timing->python && timing_want(demand, addr, 1))
		site->flags |= SITE_GENERAL;
}

struct site *site_make_twin(const struct demand *demand, const struct site *entry, size_t number)
{
	uint64_t addr = demand->unit->addr + (entry->address - entry->start);
	const struct want *want =
	        entry->kind == SITE_ENTRY ? timing_want(demand, addr, number) : NULL;

	if (!want)
		return NULL;
	struct site *site = mem_zalloc(sizeof(*site) + sizeof(struct python_probe));

	site->kind = SITE_ENTRY;
	site->flags = SITE_TWIN | (entry->flags & SITE_GOROUTINE);
	site->start = entry->start;
	site->address = entry->address;
	describe_timing(want, site);
	return site;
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

static bool is_frameless(const struct site *site)
{
	const struct site_consumer *first = site->consumers;

	for (unsigned i = 1; i < site->consumer_count; i++)
		if (site->consumers[i].instance != first->instance)
			return false;
	return site->consumer_count && consumer_can_be_frameless(first->wanted.kind) &&
	       !(site->flags & (SITE_FRAME | SITE_GOROUTINE | SITE_PART)) &&
	       (site->kind == SITE_RETURN ||
	        (site->kind == SITE_ENTRY && first->wanted.moment == ON_ENTRY));
}

enum hook_way site_way(const struct site *site)
{
	if (site_is_plain_entry(site))
		return WAY_ENTRY;
	if ((site->flags & SITE_FRAMELESS) && (site->consumers[0].wanted.kind == CONSUMER_HEAP ||
	                                       site->consumers[0].wanted.kind == CONSUMER_LOCKS))
		return site->kind == SITE_RETURN ? WAY_PLAIN_RETURN : WAY_PLAIN_ENTRY;
	return site->kind == SITE_RETURN && !(site->flags & ~SITE_FRAGMENT) && !site->consumer_count
	               ? WAY_RETURN
	               : WAY_GENERAL;
}

_Static_assert((int)SITE_HEADS == (int)PART_HEADS_MOST, "a site has room for every head");

static void describe_part(const struct demands *demands, const struct demand *demand,
                          struct site *site)
{
	struct part_heads heads;
	bool is_part = false;

	vec_foreach (want, &demand->wants)
		is_part |= want->is_part && want->addr == demand->unit->addr;
	if (!is_part || !part_find_heads(code_image(demands->code), demand->unit->addr, &heads) ||
	    !heads.ranges[0].size)
		return;
	if (site->kind == SITE_RETURN && site->consumer_count)
		site->flags |= SITE_PART;
	if (site->kind != SITE_ENTRY)
		return;
	site->flags |= SITE_PART | SITE_GENERAL;
	for (size_t i = 0; i < SITE_HEADS; i++)
		site->heads[i] = (struct site_head){heads.ranges[i].offset, heads.ranges[i].size};
}

struct site *site_make(const struct demands *demands, const struct demand *demand,
                       const struct hook *hook, const struct unit_exit *exit, bool trapped)
{
	const struct unit *unit = demand->unit;
	struct site *site =
	        mem_zalloc(sizeof(*site) + demand->wants.count * sizeof(site->consumers[0]) +
	                   sizeof(struct python_probe));

	site->start = unit->addr + demands->bias;
	site->end = site->start + unit->size;
	site->address = hook->addr + demands->bias;
	site->flags =
	        (trapped ? SITE_GENERAL : 0) | (exit && demand->fragment ? SITE_FRAGMENT : 0) |
	        (unit->on_goroutine && hook->point != HOOK_BEFORE ? SITE_GENERAL | SITE_GOROUTINE
	                                                          : 0);
	if (hook->point == HOOK_ENTRY) {
		describe_entry(demand, hook->addr, site);
	} else if (exit && exit->kind != EXIT_RETURN) {
		describe_tail(demands, exit, site);
		vec_foreach (want, &demand->wants)
			if (want->at_indirect_jumps && exit->kind == EXIT_INDIRECT)
				add_consumer(site, want, true);
	} else {
		site->kind = exit ? SITE_RETURN : SITE_INSTRUCTION;
		if (demand->handler && !exit && hook->addr == unit->addr)
			site->flags |= SITE_HANDLER;
		vec_foreach (want, &demand->wants)
			if (!want_is_timing(want) && !want_is_on_edge(want) &&
			    (exit ? want->consumer.moment == ON_RETURN
			          : want->consumer.moment == ON_INSTRUCTION &&
			                     want->addr == hook->addr &&
			                     want_point(want) == hook->point))
				add_consumer(site, want, true);
	}
	describe_part(demands, demand, site);
	if (!trapped && is_frameless(site))
		site->flags |= SITE_FRAMELESS;
	return site;
}

static void describe_region(const struct unit *unit, const struct want *want, struct site *site)
{
	const struct edge_probe *edge = &want->edge;

	site->kind = SITE_REGION_COUNT + edge->action - REGION_COUNT;
	site->function = want->consumer.id;
	site->tag = site->function + (uint64_t)edge->slot * TAG_STRIDE +
	            (uint64_t)lane_slot(site->function) * LANE_TAG_STRIDE;
	site->operand = (struct site_operand){(uint64_t)(int64_t)edge->offset, edge->base,
	                                      NO_REGISTER, 0, edge->is_indirect};
	if (edge->action == REGION_ENTER && want->paired)
		site->flags |= SITE_ARGUMENTS;
	if (edge->action != REGION_COUNT && edge->base != register_from_dwarf(REGISTER_SP))
		site->flags |= SITE_GENERAL;
	if (unit->on_goroutine)
		site->flags |= SITE_GENERAL | SITE_GOROUTINE;
}

struct site *site_make_on_edge(const struct demands *demands, const struct demand *demand,
                               const struct want *want, bool trapped)
{
	struct site *site = mem_zalloc(sizeof(*site) + sizeof(site->consumers[0]));

	site->kind = SITE_INSTRUCTION;
	site->start = demand->unit->addr + demands->bias;
	site->end = site->start + demand->unit->size;
	site->address = want->addr + demands->bias;
	site->flags = trapped ? SITE_GENERAL : 0;
	if (want->consumer.kind == CONSUMER_TIMING)
		describe_region(demand->unit, want, site);
	else
		add_consumer(site, want, true);
	if (!trapped && consumer_is_call_hook(&want->consumer))
		site->flags |= SITE_CALL_HOOK;
	return site;
}
