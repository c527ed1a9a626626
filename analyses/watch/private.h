/* What the files of the service "watch" share. */
#pragma once
#include "analyses/timing/service.h"
#include "analyses/watch/catalogue.h"

/* A function that was picked as one of "the busiest", but may be one that never returns. It is
 * hidden until it is called, and its probes are removed if that does not happen soon. */
struct trial {
	uint32_t id, request;
	uint64_t until_ns;
};

/* What one viewer has added to the trace. */
struct viewer_share {
	uint64_t client;
	timing_ids requests;
	/* A set of the rows that it has resumed, or has asked for the slow calls of. */
	struct map rows;
	uint32_t focus; /* the row whose page it has open, or 0 */
};

struct watcher {
	struct host *host;
	struct time_parts time;
	struct watch_overview *overview;
	struct watch_stacks *stacks;
	struct watch_sources *sources;
	struct catalogue catalogue;
	struct map locations; /* "file.c:12" or "", by row */
	VEC(struct trial) trials;
	VEC(struct viewer_share) viewers;
	uint64_t
	        cost_ns; /* of samples, and lock and heap probes, as last counted in the overhead */
};

static inline uint64_t request_number(const struct request *request, const char *key)
{
	json_int_t number = json_integer_value(json_object_get(request->params, key));

	return number > 0 ? (uint64_t)number : 0;
}

/* Returns 0, which is no row and no request, if the number is too large to be one. */
static inline uint32_t request_id(const struct request *request, const char *key)
{
	uint64_t number = request_number(request, key);

	return number <= UINT32_MAX ? (uint32_t)number : 0;
}

static inline bool request_flag(const struct request *request, const char *key)
{
	return json_is_true(json_object_get(request->params, key));
}

/* viewers.c */
void watch_note_request(struct watcher *watcher, const struct request *request, uint32_t number);
void watch_note_row(struct watcher *watcher, const struct request *request, uint32_t id);
void watch_note_focus(struct watcher *watcher, const struct request *request, uint32_t id);
void watch_client_left(void *self, uint64_t client);
void watch_free_viewers(struct watcher *watcher);

/* figures.c */
uint64_t watch_count_threads(const struct watcher *watcher);
bool watch_serve_update(struct watcher *watcher, struct request *request, struct error *err);
