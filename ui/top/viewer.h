/* The viewer of a running trace. It fetches the figures from the daemon, and acts on the user's
 * keys. */
#pragma once
#include <jansson.h>

#include "analyses/watch/batch.h"
#include "ui/top/state/view.h"

struct capture;
struct error;
struct trace;

struct viewer {
	struct view view;
	struct trace *trace;     /* NULL for a saved report */
	struct capture *capture; /* or NULL */
	struct canvas canvas;

	uint64_t began_ns, updated_ns, update_due_ns, offer_due_ns;
	uint64_t deadline_ns;        /* of -d, or 0 */
	VEC(uint64_t) removed;       /* the ids that the key u restores, the latest last */
	VEC(char *) warnings;        /* those already shown */
	bool has_opened[TAB_OUTPUT]; /* the tab's probes, which stay until it leaves */
	uint64_t prepared_ns; /* view.turned_ns, once that tab has been given what it needs */

	char *awaited;    /* the function that Enter has timed, until it has a row; or NULL */
	bool is_sampling; /* for the Overview, from when it is first shown */
	struct batch_reader batches;
	uint64_t unsampled; /* as the daemon last counted */
	bool quits;
};

void viewer_init(struct viewer *viewer);
void viewer_free(struct viewer *viewer); /* frees neither the trace nor the capture */

/* For trace_plan.on_event, with the viewer as its context. */
void viewer_on_event(void *viewer, const char *event, const json_t *fields,
                     const struct buffer *payload);

/* Both run until the user or the trace ends the viewer. `choose` says that no function was named.
 * viewer_run needs the screen to be open. viewer_run_plain prints a table at each interval, unless
 * the interval is 0. */
bool viewer_run(struct viewer *viewer, bool choose, struct error *err);
bool viewer_run_plain(struct viewer *viewer, bool choose, uint64_t interval_ns, struct error *err);

/* Takes over a saved report, and leaves it zeroed. Then viewer_browse shows it, on an open screen.
 */
void viewer_load(struct viewer *viewer, struct report *report);
void viewer_browse(struct viewer *viewer);

/* Adds the Overview's samples of the whole run, as a profile. That becomes the report's kind, if it
 * has no functions. */
void viewer_add_samples(const struct viewer *viewer, struct report *report);

/* ---- Between the viewer's own files ---- */

/* Fetches the figures now. If the display was frozen, this thaws it. */
bool viewer_update(struct viewer *viewer, struct error *err);

void viewer_update_saved(struct viewer *viewer);
void viewer_fetch_samples(struct viewer *viewer, uint32_t second);

/* Fills in what the open page takes from the Overview's samples, and reads its source. */
void viewer_fill_pages(struct viewer *viewer);

/* Writes all the figures so far to a new file in the working folder. */
bool viewer_save(struct viewer *viewer, struct error *err);

/* Adds the probes that the tab needs, or starts its sampling. */
bool viewer_prepare_tab(struct viewer *viewer, struct error *err);

/* Puts a remark on the screen at once, before something that may take a while. */
void viewer_announce(struct viewer *viewer, const char *text);

/* Carries out an action that needs the daemon. */
bool viewer_act(struct viewer *viewer, enum action action, struct error *err);

void viewer_open_picker(struct viewer *viewer);

/* Fetches the picker's list again, if that is due. */
bool viewer_refresh_picker(struct viewer *viewer, struct error *err);

void viewer_select_awaited(struct viewer *viewer); /* after an update */

/* Takes out the probes of every drill. */
void viewer_close_drills(struct viewer *viewer);
void viewer_grow_drills(struct viewer *viewer); /* between fetching an update and applying it */
