/* Which instructions of a unit to move so that its probes fit, and how to divert control to them.
 * The port supplies the planner.
 *
 * A window is a run of whole instructions that is executed out of line, in a trampoline. A moved
 * jump or branch that leads to a moved instruction of the same unit goes straight to the copy. So
 * control must enter a window only at its first byte, or by moved branches. A pad is a jump in
 * spare bytes that a short jump leads to. A window with no site in it may lie in a neighbouring
 * unit, to make room for a pad. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "breakpoints/plan/claims.h"
#include "breakpoints/plan/verdict.h"

struct code;
struct image;
struct unit;

enum diversion {
	DIVERT_JUMP,  /* a jump at addr, which may run past the window into dead padding */
	DIVERT_SHORT, /* a short jump at addr, likewise, which leads to a jump at `pad` */
	DIVERT_TRAP,  /* a trap at addr */
	DIVERT_NONE,  /* nothing: only moved branches, or the window before, lead here */
};

size_t diversion_size(enum diversion diversion); /* of the patch at addr */

/* A window holds no INSTRUCTION_FIXED but a lone trap of the program's own. It holds a call only as
 * its last instruction, and never one whose operand uses the stack pointer. Dead padding includes
 * the rest of a segment's last page, and what a window's patch leaves of the window. */
struct window {
	uint64_t addr;
	uint32_t size;
	enum diversion diversion;
	uint64_t pad;
	bool only_by_patch; /* even moved code comes to it by way of its own address */
};

typedef VEC(struct window) window_vec; /* by address */

/* The window that holds addr, or NULL. */
static inline const struct window *window_at(const window_vec *windows, uint64_t addr)
{
	const struct window *window = vec_floor(windows, addr, addr);

	return window && addr < window->addr + window->size ? window : NULL;
}

struct plan_site {
	uint64_t addr;    /* an instruction that must be in a window */
	bool is_entry;    /* Control comes here from outside, so it starts a window, and the unit's
	                   * own jumps and branches to it are moved too: they are not calls. */
	const char *left; /* set to a static reason if the site could not be given any window */
};

struct plan_limits {
	bool trap_only;
	/* Threads may be parked at any instruction, where we cannot find them. So a patch lies over
	 * only one instruction, and the rest of its window still works where it is. */
	bool single_instructions;
};

/* Whether single_instructions is needed once the image's code has begun to run. */
bool plan_has_parked_threads(const struct image *img);

struct plan {
	window_vec windows;     /* neither they nor their patches overlap */
	struct verdict verdict; /* over all the sites, with the reason for a trap or a gap */
};

/* Fills a zeroed plan, whose windows the caller frees. The sites are sorted and distinct. It first
 * gives up the unit's earlier claims, so with no sites it does only that. */
void plan_unit(struct code *code, const struct unit *unit, struct plan_site *sites, size_t count,
               const struct plan_limits *limits, struct claims *claims, struct plan *plan);
