/* A guest is a command that starts its trace in another command's daemon, since a process can have
 * only one tracer. It sends its plan in the request "join", and from then on is served as if the
 * daemon were its own. */
#pragma once
#include "daemon/channel.h"
#include "daemon/daemon.h"

struct guest {
	struct daemon_plan plan;
	json_t *params; /* which the config borrows its strings from */
};

/* For the command: queues the request on a new connection, and sends the plan's descriptors. False
 * if the daemon has gone. */
bool guest_ask_to_join(struct channel *channel, const struct daemon_plan *plan);

/* For the daemon: reads that request, and takes over the descriptors that the channel has got. It
 * refuses any other build of sonde. On failure returns NULL and fills err. */
struct guest *guest_read(const struct service *const *services, const struct message *request,
                         struct channel *channel, struct error *err);

/* Frees all but the plan's checkpoints and listener. Accepts NULL. */
void guest_free(struct guest *guest);
