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
	bool drill_only;  /* only the drill times it, so it has no top-level line */
	uint64_t from_ns; /* its total when counting began */
};

struct drill {
	uint64_t line;    /* the key of the line whose callees these are */
	uint64_t above;   /* the key of that line's parent, or 0 */
	uint64_t id;      /* that line's function */
	uint64_t request; /* the daemon's number for it */
	bool grows;       /* its callees become known as they are called */
	VEC(struct drill_callee) callees;
	uint64_t from_ns, from_self_ns;
	uint64_t probes; /* a hash of the probes that were active when counting began */
};

typedef VEC(struct drill) drill_vec;

/* Percentages of the caller's time. Not known until the caller has returned once. */
struct time_share {
	bool known;
	double least, most;
};

/* Call this after each update. Counting restarts if a probe was added or removed, or if `restart`
 * is set. */
void drill_follow(struct drill *drill, const struct model *model, bool restart);

struct time_share drill_share(const struct drill *drill, const struct model *model,
                              uint64_t callee);

/* The share of the caller's time that is spent in none of the drill's callees. */
struct time_share drill_self_share(const struct drill *drill, const struct model *model);

bool share_is_exact(struct time_share share);

struct share_text {
	char text[40];
};

struct share_text share_text(struct time_share share); /* "42%", "≤42%", or "" */
