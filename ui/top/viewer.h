/* A view of a running trace: it keeps the figures up, and carries out the keys. */
#pragma once
#include <jansson.h>

#include "ui/top/view.h"

struct capture;
struct error;
struct trace;

struct viewer {
	struct view view;
	struct trace *trace;
	struct capture *capture; /* or NULL */
	struct canvas canvas;

	uint64_t began_ns, updated_ns, update_due_ns, offer_due_ns;
	uint64_t deadline_ns;  /* of -d, or 0 */
	VEC(uint64_t) removed; /* the rows that u brings back, the latest last */
	VEC(char *) warnings;  /* that were shown */
	bool has_opened_locks; /* their probes stay for as long as one such viewer does */
	bool quits;
};

void viewer_init(struct viewer *viewer);
void viewer_free(struct viewer *viewer); /* not the trace, nor the capture */

/* For trace_plan.on_event, with the viewer as its context. */
void viewer_on_event(void *viewer, const char *event, const json_t *fields,
                     const struct buffer *payload);

/* Each runs until the user or the trace ends it. With `choose`, no function was named. The first
 * needs the screen to be open. The second prints a table each interval, unless that is 0. */
bool viewer_run(struct viewer *viewer, bool choose, struct error *err);
bool viewer_run_plain(struct viewer *viewer, bool choose, uint64_t interval_ns, struct error *err);

/* ---- Between viewer.c and viewer_probes.c ---- */

/* Asks for the figures now, which ends a freeze. */
bool viewer_update(struct viewer *viewer, struct error *err);

/* Puts a remark on the screen at once, before something that may take a while. */
void viewer_announce(struct viewer *viewer, const char *text);

/* Carries out an action that needs the daemon. */
bool viewer_act(struct viewer *viewer, enum action action, struct error *err);

void viewer_open_picker(struct viewer *viewer);
bool viewer_refresh_picker(struct viewer *viewer, struct error *err); /* if that is due */

/* Takes out the probes of every drill. */
void viewer_close_drills(struct viewer *viewer);
