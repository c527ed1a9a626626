/* Adding reports together, and taking an earlier one from a later. */
#pragma once
#include <stdbool.h>

struct error;
struct report;

/* Adds the figures of `from` to `into`, exactly. Fails, changing nothing, if they are of different
 * kinds or were sampled in different ways. */
bool report_merge(struct report *into, const struct report *from, struct error *err);

/* Leaves in `report` only what happened since `earlier`, a report of the same running trace. The
 * interval's minimum and maximum are estimated from its histogram, unless they are new records. */
void report_subtract(struct report *report, const struct report *earlier);
