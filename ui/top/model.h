/* What the viewer knows of a trace: a row for each function and lock, kept up by the daemon's
 * updates. A zeroed model is empty. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "analyses/watch/update.h"
#include "base/map.h"
#include "report/kinds/locks.h"
#include "report/kinds/time.h"
#include "ui/top/series.h"

/* A function, a thread's part in a function, or a lock. For a lock, calls are acquisitions,
 * returns are contentions, and the times are waits. */
struct row {
	uint64_t id;
	char *name;
	int name_width;
	struct series series;
	uint64_t seen_in; /* the last update that had it */

	char *object, *location, *reason, *note;
	enum report_engine engine;
	bool paused;
	bool paused_here; /* by this viewer's user */
	uint64_t paused_ns;
	struct watch_flight flight;
	struct map threads; /* rows, by tid */

	const struct report_lock *lock; /* in model.latest */
};

struct model {
	struct map functions, locks; /* rows, by id */
	struct watch_update latest;  /* its rows have taken its histograms */
	struct map thread_names;     /* by tid; borrowed from it */
	uint64_t updates;
	uint32_t second; /* the heat-map column that is being filled */
	uint32_t first_second;
	uint64_t zeroed_ns;      /* how far into the run the figures were zeroed */
	uint64_t recent_from_ns; /* how far into it the recent figures began afresh, or 0 */
	uint64_t probes;         /* a digest of which are in */

	/* Each function's threads are followed unseen, so that a split by thread has their past. */
	bool drops_threads;    /* not any more: they were too many */
	bool asks_for_threads; /* in the next update */
	bool lacks_threads;    /* the last update had none */
};

/* Takes the update over, and leaves it zeroed. What it gained belongs to `second`, which counts
 * from any start and never falls. Rows may be freed. */
void model_apply(struct model *model, struct watch_update *update, uint32_t second);

void model_zero(struct model *model);

/* Says before each update whether threads are shown, and returns whether to ask for them. If they
 * have not been followed, the recent figures of all rows begin afresh with them. */
bool model_wants_threads(struct model *model, bool shown);

/* How far back the recent figures reach. */
unsigned model_recent_seconds(const struct model *model);

void model_free(struct model *model);

/* "worker/4127", or the number alone. */
struct thread_label {
	char text[80];
};

struct thread_label model_thread_label(const struct model *model, int tid);

static inline uint64_t model_elapsed_ns(const struct model *model)
{
	return model->latest.report.run.duration_ns;
}
