/* Every system call instruction of an image, and where hooks can stand on each side of it. The
 * instruction itself is never moved. The port supplies the search. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct code;

struct call_site {
	uint64_t after;      /* the address that follows the instruction */
	uint64_t unit;       /* the start of the code around it */
	long number;         /* of the call that it always makes, or -1 */
	bool may_hook_after; /* an instruction that can be moved follows, and it has a stack */
};

/* An instruction from which control goes straight to a site. */
struct call_way {
	uint64_t addr;
	size_t site;    /* its index */
	bool is_branch; /* it jumps there, and does not run on to it */
};

struct call_sites {
	VEC(struct call_site) sites;
	VEC(struct call_way) ways;

	/* Static: why a call could be made without passing any of those ways; else NULL. */
	const char *problem;
	uint64_t problem_at;
};

/* Fills a zeroed struct. It leaves out the instructions that only end a thread, which may have no
 * stack by then, and those that only return from a signal handler, whose bytes unwinders know. */
void call_sites_find(struct code *code, struct call_sites *out);

static inline void call_sites_free(struct call_sites *sites)
{
	vec_free(&sites->sites);
	vec_free(&sites->ways);
}
