/* The stack samples that the viewer has been sent: those of each recent second, and those of the
 * whole run. Its memory is bounded. It starts zeroed. */
#pragma once
#include "analyses/watch/vitals.h"
#include "ui/top/state/columns.h"
#include "ui/top/state/doing.h"

/* What is worked out once for each row. */
struct sample_facts {
	enum doing doing;
	uint64_t place; /* the same for waits under the same functions, and for runs in the same one
	                 */
};

struct sample_set {
	report_samples rows;
	VEC(struct sample_facts) facts; /* one for each row */
	struct map index;
};

struct samples {
	struct sample_set seconds[RECENT_SECONDS], whole;
	uint32_t second;
};

/* Both take the rows over, and leave `rows` empty. The first credits them to `second`, which never
 * decreases, and `vitals` tell it which threads still live. The second is for a saved report, and
 * keeps every row as it is. */
void samples_add(struct samples *samples, report_samples *rows, uint32_t second,
                 const struct vitals *vitals);
void samples_load(struct samples *samples, report_samples *rows);

void samples_free(struct samples *samples); /* leaves it empty */

typedef void sample_visitor(const struct report_sample *sample, const struct sample_facts *facts,
                            void *context);

void samples_visit(const struct samples *samples, enum window window, sample_visitor *visit,
                   void *context);

/* Adds to a profile the callers of the function of that name, as samples, and its own lines. */
void samples_describe(const struct samples *samples, enum window window, const char *name,
                      struct report_profile *profile);
