/* Arithmetic on whole reports. */
#pragma once
#include <stdbool.h>

struct error;
struct report;

/* Adds the figures of `from` to `into`, exactly. Fails, changing nothing, if they are of different
 * kinds or were sampled in different ways. */
bool report_merge(struct report *into, const struct report *from, struct error *err);

/* Leaves in `report` only what happened since `earlier`, a report of the same running trace. An
 * interval's minimum and maximum come from its histogram, unless they set a record. */
void report_subtract(struct report *report, const struct report *earlier);
