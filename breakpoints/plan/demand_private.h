/* The inside of a demand, for the files that turn it into hooks and sites. */
#pragma once
#include "agent/arena.h"
#include "breakpoints/code/code.h"
#include "breakpoints/plan/demand.h"
#include "breakpoints/plan/trampoline.h"

/* All that is wanted of one unit. */
struct demand {
	const struct unit *unit;
	VEC(struct want) wants;
	bool exits;          /* its exits are to be probed */
	bool exits_may_trap; /* with traps, if need be */
	bool fragment;       /* another unit jumps to it as to a part of itself */
	bool handler;        /* it is a signal handler: see demands_mind_handler */
	unsigned visit;      /* the last search that came here */
};

/* Such a want has a hook and a site to itself. */
static inline bool want_is_on_edge(const struct want *want)
{
	return want->edge.action != REGION_NONE;
}

/* Whether it times a whole function. */
static inline bool want_is_timing(const struct want *want)
{
	return want->consumer.kind == CONSUMER_TIMING && !want_is_on_edge(want);
}

static inline enum hook_point want_point(const struct want *want)
{
	static const enum hook_point points[] = {[POINT_ARRIVAL] = HOOK_ENTRY,
	                                         [POINT_BEFORE] = HOOK_BEFORE,
	                                         [POINT_TAKEN] = HOOK_LEAVE,
	                                         [POINT_AFTER] = HOOK_AFTER};

	if (want_is_on_edge(want))
		return points[want->edge.point];
	return want->fires_after ? HOOK_AFTER : HOOK_BEFORE;
}

/* A return needs no frame unless it is paired with its entry, or may happen in another unit. */
bool want_needs_frame(const struct unit *unit, const struct want *want);

/* Whether the want needs a hook at its own address, and not only at the unit's exits. */
bool want_needs_site(const struct unit *unit, const struct want *want);
