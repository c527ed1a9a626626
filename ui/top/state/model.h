/* What the viewer knows of a trace: a row for each function and lock, which the daemon's updates
 * keep current. A zeroed model is empty. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "analyses/watch/update.h"
#include "base/map.h"
#include "report/kinds/locks.h"
#include "report/kinds/time.h"
#include "ui/top/state/series.h"

/* A function, a thread's part in a function, or a lock. For a lock, calls are acquisitions,
 * returns are contentions, and the times are waits. */
struct row {
	uint64_t id;
	char *name;
	int name_width;
	struct series series;
	uint64_t seen_in; /* the number of the last update that had this row */

	char *object, *location, *reason, *note;
	enum report_engine engine;
	bool paused;
	bool is_approximate; /* its count may not be what the source would count */
	bool paused_here;    /* by this viewer's user */
	uint64_t paused_ns;
	struct watch_flight flight;
	struct map threads; /* rows, by tid */

	const struct report_lock *lock; /* in model.latest */
};

struct model {
	struct map functions, locks; /* rows, by id */
	struct watch_update latest;  /* its histograms have moved into the rows */
	struct map thread_names;     /* by tid; borrowed from it */
	uint64_t updates;
	uint32_t second; /* the heat-map column that is being filled */
	uint32_t first_second;
	uint64_t zeroed_ns;      /* how far into the run the figures were zeroed */
	uint64_t recent_from_ns; /* how far into the run the recent figures restarted, or 0 */
	uint64_t probes;         /* a hash of the ids of the probes that are active */

	/* The model keeps figures for each function's threads even while they are hidden, so that
	 * it has their history when the user splits by thread. */
	bool drops_threads;    /* they have become too many to keep while hidden */
	bool asks_for_threads; /* the next update is to include them */
	bool lacks_threads;    /* the last update had none */
};

/* Takes the update over, and leaves it zeroed. What the figures have gained since the last update
 * is credited to `second`, which counts from any start and never decreases. Rows may be freed. */
void model_apply(struct model *model, struct watch_update *update, uint32_t second);

void model_zero(struct model *model);

/* Call this before each update, to say whether threads are shown. Returns whether to ask the daemon
 * for them. If the model had dropped the threads, the recent figures of all rows restart when the
 * threads come back. */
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
