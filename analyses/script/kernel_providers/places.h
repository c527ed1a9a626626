/* Where the probes of SOURCE_KERNEL fire. A probe has one place or several, and many probes may
 * have a place at the same site.
 *
 * A place's routine is bytecode, like a clause's but with no records. It reads the site's arguments
 * (VM_SITE_ARGUMENT and VM_SITE_RESULT), may keep notes in variables, and may end by calling
 * VM_FIRE. When a site is reached, each different routine of its places runs once, in the order of
 * their numbers. If it has called VM_FIRE, then the probes that have a place with that site,
 * routine and key fire, with the errno and the arguments of that call, and 0 for the rest. A fault
 * ends a routine, and nothing fires or is reported. */
#pragma once
#include "analyses/script/probes.h"
#include "kernel/probes.h"

enum {
	NO_ROUTINE = -1, /* the probe always fires, with the site's own arguments */
	PLACE_KEY_LIMIT = 1024,
};

struct kernel_place {
	struct kernel_site site; /* only its kind, name, address and arguments are set */
	int routine;             /* an index into the script's routines */
	uint32_t key;            /* VM_FIRE may be given one over the limit, which matches none */

	/* The event may come while another task runs, so the routine runs for every task, and
	 * decides itself whether the event is the target's. */
	bool is_for_any_task;
};

typedef VEC(struct kernel_place) kernel_place_vec;

/* Appends the places of a probe. Their names live as long as the set. */
void probes_kernel_places(const struct script_probes *probes, const struct probe *probe,
                          kernel_place_vec *out);
