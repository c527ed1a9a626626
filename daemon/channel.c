#include "daemon/channel.h"

#include <endian.h>
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "base/macros.h"

enum {
	CHUNK_SIZE = 1 << 16
};

struct header {
	char magic[3];
	uint8_t version;
	uint32_t body_size, payload_size;
};

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(CHANNEL_DESCRIPTORS_MAX * sizeof(int))];
};

static const struct header blank = {{'S', 'N', 'D'}, CHANNEL_VERSION, 0, 0};

void channel_put(struct channel *channel, json_t *body, const void *payload, size_t size)
{
	struct buffer *out = &channel->out;
	struct header header = blank;
	size_t start = out->size;

	buffer_add(out, &header, sizeof(header));
	json_append(out, body);
	header.body_size = htole32((uint32_t)(out->size - start - sizeof(header)));
	header.payload_size = htole32((uint32_t)MIN_OF(size, UINT32_MAX));
	memcpy(out->data + start, &header, sizeof(header));
	if (size)
		buffer_add(out, payload, size);
}

size_t channel_unsent(const struct channel *channel)
{
	return channel->out.size - channel->sent;
}

/* Drops the bytes that have been used, but only once they are at least half of the buffer, so that
 * each byte is copied about once. */
static void compact(struct buffer *buffer, size_t *done)
{
	if (*done == 0 || *done < buffer->size - *done)
		return;
	struct buffer rest = {0};

	if (*done < buffer->size)
		buffer_add(&rest, buffer->data + *done, buffer->size - *done);
	buffer_free(buffer);
	*buffer = rest;
	*done = 0;
}

bool channel_flush(struct channel *channel)
{
	ssize_t sent = 0;

	while (channel_unsent(channel) && sent >= 0) {
		sent = send(channel->fd, channel->out.data + channel->sent, channel_unsent(channel),
		            MSG_DONTWAIT | MSG_NOSIGNAL);
		channel->sent += sent > 0 ? (size_t)sent : 0;
	}
	bool open = sent >= 0 || errno == EAGAIN || errno == EINTR;

	if (!open)
		channel->sent = channel->out.size;
	compact(&channel->out, &channel->sent);
	return open;
}

bool channel_send_descriptors(struct channel *channel, const int *fds, size_t count)
{
	union control control = {.bytes = {0}};
	struct msghdr message = {.msg_iov = &(struct iovec){channel->out.data + channel->sent, 1},
	                         .msg_iovlen = 1,
	                         .msg_control = &control,
	                         .msg_controllen = CMSG_SPACE(count * sizeof(int))};

	control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
	                                  .cmsg_level = SOL_SOCKET,
	                                  .cmsg_type = SCM_RIGHTS};
	memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
	if (sendmsg(channel->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) != 1)
		return false;
	channel->sent++;
	return true;
}

/* The kernel closes those that have no room. */
static ssize_t receive_with_descriptors(struct channel *channel, struct iovec data)
{
	union control control = {.bytes = {0}};
	struct msghdr message = {.msg_iov = &data,
	                         .msg_iovlen = 1,
	                         .msg_control = &control,
	                         .msg_controllen = CMSG_LEN(sizeof(channel->descriptors))};
	ssize_t got = recvmsg(channel->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (got > 0 && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
		size_t size = control.header.cmsg_len - CMSG_LEN(0);

		memcpy(channel->descriptors, control.bytes + CMSG_LEN(0), size);
		channel->descriptor_count = size / sizeof(int);
		channel->takes_descriptors = false;
	}
	return got;
}

bool channel_fill(struct channel *channel)
{
	char chunk[CHUNK_SIZE];
	ssize_t got =
	        channel->takes_descriptors
	                ? receive_with_descriptors(channel, (struct iovec){chunk, sizeof(chunk)})
	                : recv(channel->fd, chunk, sizeof(chunk), MSG_DONTWAIT);

	if (got > 0)
		buffer_add(&channel->in, chunk, (size_t)got);
	return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

static bool check_header(const struct header *header, size_t limit, struct error *err)
{
	if (memcmp(header->magic, blank.magic, sizeof(blank.magic)) != 0)
		return error_set(err, "the message is not one of sonde's");
	if (header->version != CHANNEL_VERSION)
		return error_set(err,
		                 "the other side speaks version %u of the protocol, and this sonde "
		                 "version %d; use the sonde that started the trace",
		                 header->version, CHANNEL_VERSION);
	if ((size_t)header->body_size + header->payload_size > limit)
		return error_set(err, "the message is longer than the limit of %zu bytes", limit);
	return true;
}

enum channel_result channel_take(struct channel *channel, struct message *message,
                                 struct error *err)
{
	size_t available = channel->in.size - channel->taken;
	struct header header;

	*message = (struct message){0};
	if (available < sizeof(header))
		return CHANNEL_EMPTY;
	const char *start = channel->in.data + channel->taken;

	memcpy(&header, start, sizeof(header));
	header.body_size = le32toh(header.body_size);
	header.payload_size = le32toh(header.payload_size);
	if (!check_header(&header, channel->limit, err))
		return CHANNEL_BAD;
	size_t size = sizeof(header) + header.body_size + header.payload_size;

	if (available < size)
		return CHANNEL_EMPTY;
	message->body = json_loadb(start + sizeof(header), header.body_size, 0, NULL);
	if (!json_is_object(message->body)) {
		message_free(message);
		error_set(err, "the message is not a JSON object");
		return CHANNEL_BAD;
	}
	if (header.payload_size)
		buffer_add(&message->payload, start + size - header.payload_size,
		           header.payload_size);
	channel->taken += size;
	compact(&channel->in, &channel->taken);
	return CHANNEL_MESSAGE;
}

void channel_close(struct channel *channel)
{
	if (channel->fd >= 0)
		close(channel->fd);
	while (channel->descriptor_count)
		close(channel->descriptors[--channel->descriptor_count]);
	buffer_free(&channel->in);
	buffer_free(&channel->out);
	*channel = (struct channel){.fd = -1};
}

void message_free(struct message *message)
{
	json_decref(message->body);
	buffer_free(&message->payload);
	message->body = NULL;
}

const char *message_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}
