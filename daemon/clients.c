/* The connections to a trace: its command's, and those that come through its socket. */
#include <poll.h>

#include "base/error.h"
#include "base/mem.h"
#include "daemon/private.h"

enum {
	CLIENTS_MAX = 64,
	REQUESTS_AT_ONCE = 16, /* of one client, before the others have their turn */
};

/* Returns the bytes that are still unsent. */
static size_t flush(struct host *host, struct client *client)
{
	pthread_mutex_lock(&host->lock);
	client->leaving |= !channel_flush(&client->channel);
	size_t unsent = channel_unsent(&client->channel);

	pthread_mutex_unlock(&host->lock);
	return unsent;
}

/* Answers one request. Returns false if none is waiting. */
static bool answer(struct host *host, struct client *client)
{
	struct buffer payload = {0};
	struct message message;
	struct error err;
	enum channel_result result = channel_take(&client->channel, &message, &err);

	if (result == CHANNEL_EMPTY)
		return false;
	client->leaving = result == CHANNEL_BAD;
	client->has_spoken = true;
	json_t *reply = client->leaving ? host_refusal(&err)
	                : !host->plan   ? host_admit(host, &message)
	                                : host_serve(host, client->id, message.body, &payload);

	pthread_mutex_lock(&host->lock);
	channel_put(&client->channel, reply, payload.data, payload.size);
	pthread_mutex_unlock(&host->lock);
	buffer_free(&payload);
	message_free(&message);
	return true;
}

/* A client's next request is answered only once it has read the earlier replies, and its socket is
 * read only when no request is waiting. That bounds the memory it can take. The command's requests
 * are always answered, since events may keep its queue from ever being empty. */
bool client_serve(struct host *host, struct client *client, short revents)
{
	bool is_command = client == &host->command, may_read = revents & ~POLLOUT;

	for (int turn = 0; turn < REQUESTS_AT_ONCE; turn++) {
		size_t unsent = flush(host, client);

		if (client->leaving || (unsent && !is_command))
			return unsent > 0;
		if (answer(host, client))
			continue;
		if (!may_read)
			return true;
		if (!channel_fill(&client->channel))
			return false;
		may_read = false;
	}
	daemon_wake(host->daemon);
	return true;
}

void client_drop(struct host *host, size_t index)
{
	struct client **items = host->clients.items;

	instances_release_all(host, items[index]->id);
	channel_close(&items[index]->channel);
	free(items[index]);
	host->clients.count--;
	for (size_t i = index; i < host->clients.count; i++)
		items[i] = items[i + 1];
}

/* If there are too many clients, the oldest that has sent nothing is dropped, or else the oldest.
 * That way idle connections cannot keep `sonde stop` out. */
void clients_accept(struct host *host)
{
	int fd = rendezvous_accept(host->rendezvous);
	size_t silent = 0;

	if (fd < 0)
		return;
	while (silent < host->clients.count && host->clients.items[silent]->has_spoken)
		silent++;
	if (host->clients.count == CLIENTS_MAX)
		client_drop(host, silent % CLIENTS_MAX);
	struct client *client = mem_zalloc(sizeof(*client));

	client->id = ++host->newest_client;
	client->channel = (struct channel){.fd = fd, .limit = CHANNEL_REQUEST_MAX};
	vec_push(&host->clients, client);
}

void clients_close(struct host *host)
{
	vec_foreach (client, &host->clients)
		flush(host, *client);
	while (host->clients.count)
		client_drop(host, host->clients.count - 1);
	vec_free(&host->clients);
	channel_close(&host->command.channel);
}
