/* A reference count for copy-on-write data. The data must not change while it has several holders.
 * A zeroed share has one holder. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/mem.h"

struct share {
	atomic_uint *holders;
};

/* Adds a holder, and returns the share for it to keep. */
static inline struct share share_extend(struct share *share)
{
	if (!share->holders) {
		share->holders = mem_zalloc(sizeof(*share->holders));
		*share->holders = 1;
	}
	++*share->holders;
	return *share;
}

static inline bool share_has_others(const struct share *share)
{
	return share->holders && *share->holders > 1;
}

/* True if this was the last holder, which must then free the data. Any thread may call it. */
static inline bool share_leave(struct share *share)
{
	bool was_last = !share->holders || !--*share->holders;

	if (was_last)
		free(share->holders);
	share->holders = NULL;
	return was_last;
}
