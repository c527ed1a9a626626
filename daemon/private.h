/* What the files of the daemon's event loop share. */
#pragma once
#include <pthread.h>

#include "base/clock.h"
#include "daemon/channel.h"
#include "daemon/daemon.h"
#include "daemon/rendezvous.h"
#include "daemon/service.h"
#include "daemon/thread_names.h"

#define ROUND_NS (100 * NS_PER_MS) /* between two rounds of `collect` and `tick` */

/* The id of the command is 0. This one holds the instances that last as long as the trace. */
#define CLIENT_DAEMON UINT64_MAX

/* One opening of an analysis. */
struct host_instance {
	uint64_t handle; /* never 0, and never used again */
	const struct service *service;
	void *state;
	VEC(uint64_t) clients; /* that hold it open */

	/* A shared instance is found by its service's name, and adds to the trace's report. Any
	 * other belongs to the one client that gave its config. */
	bool is_shared;

	/* The rest is zero unless a client opened it. */
	void *config;
	json_t *config_json;            /* which the config borrows its strings from */
	uint64_t opened_ns;             /* how far into the trace */
	struct analysis_range analyses; /* what it has added to the engine */
};

/* Makes one of the calls in struct service, on each instance that has it. */
#define TELL_INSTANCES(host, call, ...)                                                            \
	vec_foreach (told, &(host)->instances)                                                     \
		if ((*told)->service->call)                                                        \
	(*told)->service->call((*told)->state, ##__VA_ARGS__)

/* Memory from host_allocate. */
struct owned_block {
	uint64_t owner; /* an instance's handle, or 0 if the block is free and zeroed */
	uint32_t offset;
	size_t size;
};

struct client {
	uint64_t id;
	struct channel channel;
	bool has_spoken; /* it has sent a whole request */
	bool leaving;    /* it is to be hung up on once its replies are sent */
};

struct fd_watch {
	int fd;
	void (*ready)(void *context);
	void *context;
};

enum host_phase {
	HOST_WAITING, /* for the command to say "start" */
	HOST_LOADING, /* attaching, or waiting for a launched command to load its libraries */
	HOST_TRACING,
	HOST_DETACHED,
	HOST_EXITED, /* no target is left */
};

struct saving {
	uint64_t due_ns, file_due_ns; /* of the next checkpoint, and of the next kept report */
	uint64_t cost_ns;             /* the CPU time that the last checkpoint took */
	uint64_t earliest_ns;         /* because of that cost, none is taken before this time */
};

/* The daemon's state. */
struct host {
	const struct daemon_plan *plan;
	struct engine *engine; /* NULL until the start, and in a trace of no process */
	enum host_phase phase;
	bool lingers; /* the daemon outlasts its command, for a thread that cannot be let go yet */
	VEC(struct fd_watch) watches;
	struct thread_names *thread_names;

	VEC(struct host_instance *) instances; /* the first is the command's own */
	uint64_t newest_handle;
	VEC(struct owned_block) blocks;
	bool has_stale_probes; /* those of a closed instance may still fire, and write to its blocks
	                        */
	VEC(const struct service *) spent; /* has each `opens_once` service that was ever open */

	struct report_run run; /* its duration is set at the end */
	char *summary;         /* of what is traced */
	uint64_t start_ns, deadline_ns, next_round_ns;

	struct saving saving;

	struct rendezvous *rendezvous;
	VEC(struct client *) clients; /* other than the command */
	uint64_t newest_client;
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
void host_handle_events(struct host *host);
void host_end(struct host *host, enum host_phase phase); /* harmless if it has ended */
void host_stop(struct host *host); /* ends it, and tells the command to hang up */
uint64_t host_duration_ns(const struct host *host);
void host_close(struct host *host);

/* ---- Instances: instances.c ---- */

/* Opens an instance that lasts as long as the trace, and makes no further call to it. */
struct host_instance *instance_open_own(struct host *host, const struct service *service,
                                        const void *config, struct error *err);
bool instance_attached(const struct host_instance *instance, struct error *err);
bool instance_armed(const struct host_instance *instance, struct buffer *summary,
                    struct error *err);

/* Opens and arms an instance for a client. If config is NULL, it is the shared one, which may be
 * open already. On failure nothing is left of it. */
struct host_instance *instance_open(struct host *host, const char *name, json_t *config,
                                    uint64_t client, struct error *err);

/* An instance that the client may use, or NULL. */
struct host_instance *instance_by_name(const struct host *host, const char *name, uint64_t client);
struct host_instance *instance_by_handle(const struct host *host, uint64_t handle, uint64_t client);

/* These close an instance when the client was the last to hold it. */
void instance_release(struct host *host, struct host_instance *instance, uint64_t client);
void instances_release_all(struct host *host, uint64_t client);

void instances_free(struct host *host); /* after the engine is destroyed */

/* ---- Reports and checkpoints: reporting.c ---- */

/* The report of one instance or, if that is NULL, of the trace: that of the command's own
 * instance, with the figures of the other shared ones added. */
void host_report(struct host *host, const struct host_instance *instance, const json_t *params,
                 struct report *report);

void host_save(struct host *host); /* takes a checkpoint, if one is due */
void host_keep_last_report(struct host *host);

/* ---- Clients: clients.c ---- */

void clients_accept(struct host *host);

/* Answers a client's requests. Returns false once it has gone. */
bool client_serve(struct host *host, struct client *client, short revents);
void client_drop(struct host *host, size_t index);
void clients_close(struct host *host);

/* ---- Requests: requests.c ---- */

/* Returns the reply to an untrusted request, and appends its payload. */
json_t *host_serve(struct host *host, uint64_t client, const json_t *body, struct buffer *payload);
json_t *host_refusal(const struct error *err);

/* ---- Events for the command and the clients: events.c ---- */

/* Sends an event to the command and to every client. Takes over the fields. */
void host_broadcast(struct host *host, const char *event, json_t *fields);
void host_relay_remarks(struct host *host); /* to the clients */
void host_progress(void *context, size_t done, size_t total);

/* ---- Waits that hold up the event loop: long_waits.c ---- */

/* The engine's `may_wait`. It tells the user of a stall. Any thread may call it. */
bool host_may_wait(void *context, const char *stall, uint64_t stalled_ns);

/* From here on, the end of the trace also ends a wait for a debug file's download. */
void host_limit_downloads(struct host *host);
void host_warn_of_downloads(struct host *host); /* of those that did not finish in time */
