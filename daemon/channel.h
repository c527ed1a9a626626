/* Messages on a stream socket, without ever blocking. A message is twelve bytes (the letters "SND",
 * the protocol's version, and two little-endian sizes), a JSON object, and a payload of any bytes.
 * docs/background.md lists the objects. Use a channel from one thread at a time. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"

struct error;

enum {
	CHANNEL_VERSION = 1,
	CHANNEL_REQUEST_MAX = 1 << 20, /* bytes of a message to the daemon */
	CHANNEL_REPLY_MAX = 1 << 30,   /* bytes of a message from the daemon */
	CHANNEL_JOIN_MAX = 1 << 26,    /* bytes of a command's first, which may hold a script */
	CHANNEL_DESCRIPTORS_MAX = 3,
};

/* Set fd and limit, and zero the rest. */
struct channel {
	int fd;
	size_t limit; /* the most bytes in a message that it accepts */
	struct buffer in, out;
	size_t taken, sent; /* how much of `in` and of `out` has been used */

	/* If this is set, the first descriptors that come are kept, until channel_close closes them
	 * or their user zeroes the count. */
	bool takes_descriptors;
	int descriptors[CHANNEL_DESCRIPTORS_MAX];
	size_t descriptor_count;
};

struct message {
	json_t *body; /* an object */
	struct buffer payload;
};

/* Queues a message for channel_flush. Takes over the body. */
void channel_put(struct channel *channel, json_t *body, const void *payload, size_t size);
size_t channel_unsent(const struct channel *channel);

/* These send and receive as much as they can without blocking. They return false once the other
 * side has gone. */
bool channel_flush(struct channel *channel);
bool channel_fill(struct channel *channel);

/* Sends copies of the descriptors along with the first byte that is queued. It is for a new
 * connection, which has room for that. */
bool channel_send_descriptors(struct channel *channel, const int *fds, size_t count);

enum channel_result {
	CHANNEL_MESSAGE, /* the caller frees it */
	CHANNEL_EMPTY,   /* no whole message has come */
	CHANNEL_BAD,     /* err says why; nothing more can be taken */
};

/* Takes the next message out of what was received, which is untrusted. */
enum channel_result channel_take(struct channel *channel, struct message *message,
                                 struct error *err);

/* Closes the socket, and frees the buffers. Harmless the second time. */
void channel_close(struct channel *channel);

void message_free(struct message *message);

/* A string in an object, borrowed; "" if there is no such string or object. */
const char *message_text(const json_t *object, const char *key);
