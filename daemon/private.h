/* What the files of the daemon's event loop share. */
#pragma once
#include <pthread.h>

#include "base/clock.h"
#include "daemon/channel.h"
#include "daemon/daemon.h"
#include "daemon/rendezvous.h"
#include "daemon/service.h"
#include "daemon/thread_names.h"

#define ROUND_NS (100 * NS_PER_MS)

struct hosted {
	const struct service *service;
	void *state;
	bool failed; /* to start: it is only kept to be closed */

	/* The clients that opened it and are still there. 0, the command, never leaves. */
	VEC(uint64_t) openers;
	bool is_resting; /* they have all left: see `rest` in struct service */
};

static inline bool hosted_is_active(const struct hosted *hosted)
{
	return !hosted->failed && !hosted->is_resting;
}

struct client {
	uint64_t id;
	struct channel channel;
	bool has_spoken; /* it has sent a whole request */
	bool leaving;    /* close it once its replies are sent */
};

struct watch {
	int fd;
	void (*ready)(void *context);
	void *context;
};

enum host_phase {
	HOST_WAITING, /* for the command to say "start" */
	HOST_LOADING, /* for a launched command to load its libraries */
	HOST_TRACING,
	HOST_DETACHED,
	HOST_EXITED, /* no target is left */
};

struct saving {
	uint64_t due_ns, file_due_ns;
	uint64_t cost_ns, rested_ns; /* of the last checkpoint, and when that is made up for */
};

struct host {
	const struct daemon_plan *plan;
	struct engine *engine;
	enum host_phase phase;
	bool lingers; /* past the command's end, for a thread that cannot be let go yet */
	VEC(struct hosted) services;
	VEC(struct watch) watches;
	struct thread_names *thread_names;

	struct report_run run; /* its duration is set at the end */
	char *summary;         /* of what is traced */
	uint64_t start_ns, deadline_ns, next_round_ns;

	struct saving saving;

	struct rendezvous *rendezvous;
	VEC(struct client *) clients; /* other than the command */
	uint64_t last_client, asker;  /* ids: the newest, and the one that is being served */
	size_t remarks_relayed;

	int wake_fd;

	/* Guards the rest, which other threads use too. */
	pthread_mutex_t lock;
	struct client command;
	report_strings remarks, warnings; /* everything that was said, and the part to keep */
	uint64_t progress_ns;
	bool finishing;
};

/* ---- The trace's life: host.c ---- */

bool host_start(struct host *host, struct error *err);
bool host_open_service(struct host *host, const char *name, struct error *err);
void host_client_left(struct host *host, uint64_t client);
void host_handle_events(struct host *host);
void host_end(struct host *host, enum host_phase phase); /* harmless if it has ended */
void host_stop(struct host *host);                       /* ends it, and has the command close it */
void host_report(struct host *host, const json_t *params, struct report *report);
struct hosted *host_find(const struct host *host, const char *name);
uint64_t host_duration_ns(const struct host *host);
void host_close(struct host *host);

/* ---- Saving the figures: saving.c ---- */

void host_save(struct host *host); /* takes a checkpoint, if one is due */
void host_keep_last_report(struct host *host);

/* ---- Telling: events.c ---- */

/* Sends an event to the command and to every client. Takes over the fields. */
void host_broadcast(struct host *host, const char *event, json_t *fields);
void host_relay_remarks(struct host *host); /* to the clients */
void host_progress(void *context, size_t done, size_t total);

/* ---- Waiting: patience.c ---- */

/* Whether to go on waiting for what holds the event loop up. It tells the user of a stall, which
 * may be NULL. Any thread may call it. */
bool host_may_wait(void *context, const char *stall, uint64_t stalled_ns);

/* ---- Requests: requests.c ---- */

/* Returns the reply to an untrusted request, and appends its payload. */
json_t *host_serve(struct host *host, const json_t *body, struct buffer *payload);
json_t *host_refusal(const struct error *err);
