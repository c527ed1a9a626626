/* What each viewer has added to a trace, so that it can leave with that viewer. */
#include "analyses/watch/private.h"
#include "base/error.h"

static struct viewer_share *share_of(struct watcher *watcher, const struct request *request)
{
	vec_foreach (share, &watcher->viewers)
		if (share->client == request->client)
			return share;
	vec_push(&watcher->viewers, (struct viewer_share){.client = request->client});
	return vec_last(&watcher->viewers);
}

void watch_note_request(struct watcher *watcher, const struct request *request, uint32_t number)
{
	struct viewer_share *share = share_of(watcher, request);

	vec_push(&share->requests, number);
}

void watch_note_row(struct watcher *watcher, const struct request *request, uint32_t id)
{
	map_put(&share_of(watcher, request)->rows, id, watcher);
}

/* Explaining calls keeps the daemon busy, so it lasts only while some viewer has the page open. */
static void close_page(struct watcher *watcher, uint32_t id)
{
	vec_foreach (share, &watcher->viewers)
		if (share->focus == id)
			return;
	if (id && host_tracing(watcher->host))
		time_explain(&watcher->time, id, 0);
}

void watch_note_focus(struct watcher *watcher, const struct request *request, uint32_t id)
{
	struct viewer_share *share = share_of(watcher, request);
	uint32_t before = share->focus;

	share->focus = id;
	close_page(watcher, before);
}

static bool is_wanted(const struct watcher *watcher, uint64_t id)
{
	vec_foreach (share, &watcher->viewers)
		if (map_get(&share->rows, id))
			return true;
	return false;
}

static void undo(struct watcher *watcher, const struct viewer_share *share)
{
	struct error err;

	close_page(watcher, share->focus);
	vec_foreach (number, &share->requests)
		time_withdraw(&watcher->time, *number);
	map_foreach (entry, &share->rows)
		if (!is_wanted(watcher, entry->key))
			time_reset_row(&watcher->time, (uint32_t)entry->key);
	if (!share->requests.count && !share->rows.count)
		return;
	host_save_soon(watcher->host);
	if (!time_arm(&watcher->time, &err))
		host_warn(watcher->host, "cannot remove a viewer's probes: %s", err.message);
}

static void free_share(struct viewer_share *share)
{
	vec_free(&share->requests);
	map_free(&share->rows);
}

void watch_client_left(void *self, uint64_t client)
{
	struct watcher *watcher = self;

	for (size_t i = 0; i < watcher->viewers.count; i++) {
		struct viewer_share share = watcher->viewers.items[i];

		if (share.client != client)
			continue;
		vec_swap_remove(&watcher->viewers, i);
		undo(watcher, &share);
		free_share(&share);
		return;
	}
}

void watch_free_viewers(struct watcher *watcher)
{
	vec_foreach (share, &watcher->viewers)
		free_share(share);
	vec_free(&watcher->viewers);
}
