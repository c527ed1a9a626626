/* Whatever bytes a client sends, in whatever pieces, the daemon answers each message with one that
 * a client can read. The trace has no target. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "daemon/host/private.h"
#include "daemon/timing/service.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_readable(json_t *reply, const struct buffer *payload)
{
	struct channel channel = {.fd = -1, .limit = CHANNEL_REPLY_MAX};
	struct message message;

	channel_put(&channel, reply, payload->data, payload->size);
	buffer_add(&channel.in, channel.out.data, channel.out.size);
	if (channel_take(&channel, &message, NULL) != CHANNEL_MESSAGE ||
	    message.payload.size != payload->size ||
	    !json_object_get(message.body, "result") == !*message_text(message.body, "error"))
		abort();
	message_free(&message);
	channel_close(&channel);
}

static void serve(struct host *host, const json_t *body)
{
	struct buffer payload = {0};

	if (host->phase == HOST_WAITING && !host_start(host, &(struct error){0}))
		abort();
	check_readable(host_serve(host, body, &payload), &payload);
	buffer_free(&payload);
}

static void serve_stream(struct host *host, const uint8_t *data, size_t size)
{
	struct channel channel = {.fd = -1, .limit = CHANNEL_REQUEST_MAX};
	enum channel_result result = CHANNEL_EMPTY;
	size_t piece = 1 + size % 40;
	struct message message;

	for (size_t at = 0; at < size && result != CHANNEL_BAD; at += piece) {
		buffer_add(&channel.in, data + at, MIN_OF(piece, size - at));
		while ((result = channel_take(&channel, &message, NULL)) == CHANNEL_MESSAGE) {
			serve(host, message.body);
			message_free(&message);
		}
	}
	channel_close(&channel);
}

/* A mutation seldom keeps a header's sizes true, so a JSON list of requests is served too. */
static void serve_list(struct host *host, const uint8_t *data, size_t size)
{
	json_t *list = json_loadb((const char *)data, size, 0, NULL), *body;
	size_t i;

	json_array_foreach (list, i, body)
		serve(host, body);
	json_decref(list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct daemon_plan plan = {.service = &time_service};
	struct host host = {.plan = &plan,
	                    .lock = PTHREAD_MUTEX_INITIALIZER,
	                    .command.channel.fd = -1,
	                    .wake_fd = eventfd(0, EFD_NONBLOCK)};

	serve_stream(&host, data, size);
	serve_list(&host, data, size);
	host_close(&host);
	channel_close(&host.command.channel);
	close(host.wake_fd);
	return 0;
}
