/* What each viewer has added to a trace, so that it can leave with that viewer. */
#include "analyses/watch/private.h"
#include "base/error.h"

static struct visitor *visitor_of(struct watcher *watcher, const struct request *request)
{
	vec_foreach (visitor, &watcher->visitors)
		if (visitor->client == request->client)
			return visitor;
	vec_push(&watcher->visitors, (struct visitor){.client = request->client});
	return vec_last(&watcher->visitors);
}

void watch_note_request(struct watcher *watcher, const struct request *request, uint32_t number)
{
	struct visitor *visitor = visitor_of(watcher, request);

	vec_push(&visitor->requests, number);
}

void watch_note_row(struct watcher *watcher, const struct request *request, uint32_t id)
{
	map_put(&visitor_of(watcher, request)->rows, id, watcher);
}

static bool is_wanted(const struct watcher *watcher, uint64_t id)
{
	vec_foreach (visitor, &watcher->visitors)
		if (map_get(&visitor->rows, id))
			return true;
	return false;
}

static void undo(struct watcher *watcher, const struct visitor *visitor)
{
	struct timing *timing = watcher->time.timing;
	struct error err;

	vec_foreach (number, &visitor->requests)
		timing_withdraw(timing, *number);
	map_foreach (entry, &visitor->rows)
		if (!is_wanted(watcher, entry->key))
			timing_reset_row(timing, (uint32_t)entry->key);
	host_save_soon(watcher->host);
	if (!engine_arm(host_engine(watcher->host), &err))
		host_warn(watcher->host, "cannot remove a viewer's probes: %s", err.message);
}

static void free_visitor(struct visitor *visitor)
{
	vec_free(&visitor->requests);
	map_free(&visitor->rows);
}

void watch_client_left(void *self, uint64_t client)
{
	struct watcher *watcher = self;

	for (size_t i = 0; i < watcher->visitors.count; i++) {
		struct visitor visitor = watcher->visitors.items[i];

		if (visitor.client != client)
			continue;
		vec_swap_remove(&watcher->visitors, i);
		undo(watcher, &visitor);
		free_visitor(&visitor);
		return;
	}
}

void watch_free_visitors(struct watcher *watcher)
{
	vec_foreach (visitor, &watcher->visitors)
		free_visitor(visitor);
	vec_free(&watcher->visitors);
}
