/* Drilling down: the callees that are timed beneath a line, and their shares of its time.
 *
 * A callee's probe counts its calls from every caller, so its time alone does not give its share.
 * The caller's self time tells exactly how long it spent in timed callees, all together. If their
 * times add up to that, they had no other caller and the shares are exact. If they add up to more,
 * each share is only known to lie between two bounds; if to less, only the upper one is known. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct model;

struct drill_callee {
	uint64_t id;
	bool borrowed;    /* it is timed for the drill's sake, and has no line of its own */
	uint64_t from_ns; /* its total when counting began */
};

struct drill {
	uint64_t line;    /* the key of the line that it opens */
	uint64_t above;   /* the key of the line that that one hangs from, or 0 */
	uint64_t id;      /* that line's function */
	uint64_t request; /* the daemon's number for it */
	VEC(struct drill_callee) callees;
	uint64_t from_ns, from_self_ns;
	uint64_t probes; /* a digest of which probes were in when counting began */
};

typedef VEC(struct drill) drill_vec;

/* Percentages of the caller's time. Not known until the caller has returned once. */
struct share {
	bool known;
	double least, most;
};

/* Call it after each update. Counting starts afresh when a probe came or went, or on `restart`. */
void drill_follow(struct drill *drill, const struct model *model, bool restart);

struct share drill_share(const struct drill *drill, const struct model *model, uint64_t callee);

/* What none of the drill's callees accounts for. */
struct share drill_self_share(const struct drill *drill, const struct model *model);

bool share_is_exact(struct share share);

struct share_text {
	char text[40];
};

struct share_text share_text(struct share share); /* "42%", "≤42%", or "" */
