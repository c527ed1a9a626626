/* The events that the daemon sends, unasked, to its command and its clients. */
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "daemon/private.h"

#define PROGRESS_PERIOD_NS (50 * NS_PER_MS)

enum {
	REMARKS_MAX = 100
};

static json_t *event_body(const char *event, json_t *fields)
{
	return json_pack("{ssso}", "event", event, "fields", fields ? fields : json_object());
}

/* The caller holds the lock. The event is sent at once, since the event loop may be busy waiting
 * for the engine. */
static void publish_locked(struct host *host, const char *event, json_t *fields,
                           const void *payload, size_t size)
{
	struct channel *channel = &host->command.channel;

	channel_put(channel, event_body(event, fields), payload, size);
	channel_flush(channel);
	if (channel_unsent(channel))
		daemon_wake(host->daemon);
}

void host_publish(struct host *host, const char *event, json_t *fields, const void *payload,
                  size_t size)
{
	pthread_mutex_lock(&host->lock);
	publish_locked(host, event, fields, payload, size);
	pthread_mutex_unlock(&host->lock);
}

size_t host_backlog(struct host *host)
{
	pthread_mutex_lock(&host->lock);
	size_t unsent = channel_unsent(&host->command.channel);

	pthread_mutex_unlock(&host->lock);
	return unsent;
}

static void tell_clients(struct host *host, const char *event, json_t *fields)
{
	vec_foreach (client, &host->clients)
		channel_put(&(*client)->channel, event_body(event, json_incref(fields)), NULL, 0);
}

void host_broadcast(struct host *host, const char *event, json_t *fields)
{
	tell_clients(host, event, fields);
	host_publish(host, event, fields, NULL, 0);
}

void host_finish(struct host *host)
{
	pthread_mutex_lock(&host->lock);
	host->finishing = true;
	pthread_mutex_unlock(&host->lock);
	daemon_wake(host->daemon);
}

void host_progress(struct host *host, size_t done, size_t total)
{
	uint64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&host->lock);
	if (now_ns >= host->progress_ns && !channel_unsent(&host->command.channel)) {
		host->progress_ns = now_ns + PROGRESS_PERIOD_NS;
		publish_locked(
		        host, "progress",
		        json_pack("{sIsI}", "done", (json_int_t)done, "total", (json_int_t)total),
		        NULL, 0);
	}
	pthread_mutex_unlock(&host->lock);
}

static void remark(struct host *host, bool keep, const char *format, va_list args)
{
	struct buffer text = {0};

	buffer_vprintf(&text, format, args);
	pthread_mutex_lock(&host->lock);
	size_t before = host->remarks.count;
	const char *said = before < REMARKS_MAX ? buffer_text(&text)
	                                        : "there were more warnings, which are left out";

	report_add_string(&host->remarks, "%s", said);
	if (keep)
		report_add_string(&host->warnings, "%s", said);
	if (host->remarks.count > before)
		publish_locked(host, "warning", json_pack("{so}", "text", json_text(said)), NULL,
		               0);
	pthread_mutex_unlock(&host->lock);
	buffer_free(&text);
}

void host_warn(struct host *host, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	remark(host, true, format, args);
	va_end(args);
}

void host_say(struct host *host, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	remark(host, false, format, args);
	va_end(args);
}

void host_relay_remarks(struct host *host)
{
	pthread_mutex_lock(&host->lock);
	for (; host->remarks_relayed < host->remarks.count; host->remarks_relayed++) {
		const char *text = host->remarks.items[host->remarks_relayed];
		json_t *fields = json_pack("{so}", "text", json_text(text));

		tell_clients(host, "warning", fields);
		json_decref(fields);
	}
	pthread_mutex_unlock(&host->lock);
}
