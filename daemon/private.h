/* What the files of the daemon's event loop share. */
#pragma once
#include <pthread.h>

#include "base/clock.h"
#include "base/map.h"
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
	uint64_t owner; /* an instance's handle */
	uint32_t offset;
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

/* What the traces of a daemon share. */
struct daemon {
	const struct daemon_plan *first_plan; /* of the command that forked it */
	struct engine *engine;   /* NULL until the first start, and for a trace of no process */
	struct rendezvous *door; /* where other commands come to join; or NULL */
	VEC(struct fd_watch) watches;
	pid_vec inherited; /* the first command's pipes, sockets and terminals */
	int wake_fd;

	bool is_detached; /* for good: no trace can start any more */
	bool lingers;     /* it outlasts its commands, for a thread that cannot be let go yet */
	bool has_stale_probes; /* those of a closed instance may still fire, and write to its blocks
	                        */

	/* Other threads read the rest. It is taken before a host's lock. */
	pthread_mutex_t lock;
	VEC(struct host *) hosts;
	report_strings warnings; /* about the processes' runtimes, for every trace */
};

/* One command's trace. */
struct host {
	struct daemon *daemon;
	const struct daemon_plan *plan; /* NULL until a command that came to the door has joined */
	struct guest *guest;            /* which then holds the plan */
	struct engine *engine; /* its view; NULL until the start, and in a trace of no process */
	struct kernel *kernel; /* NULL until a service asks for it */
	int first_target_fd;   /* a pidfd, in a trace on the kernel engine alone; else -1 */
	enum host_phase phase;
	bool is_idle;         /* the engine has said that no target is left */
	bool is_deserted;     /* its command has gone */
	bool has_left;        /* it has ended, and the engine has gone on for others */
	struct map processes; /* the set of the pids that it traces */
	struct thread_names *thread_names;
	int listener; /* the plan's, until `rendezvous` takes it over; or -1 */

	VEC(struct host_instance *) instances; /* the first is the command's own */
	uint64_t newest_handle;
	VEC(struct owned_block) blocks;

	struct report_run run; /* its duration is set at the end */
	char *summary;         /* of what is traced */
	uint64_t start_ns, deadline_ns, next_round_ns;

	struct saving saving;

	struct rendezvous *rendezvous; /* of a background trace */
	VEC(struct client *) clients;  /* other than the command */
	uint64_t newest_client;
	size_t remarks_relayed;

	/* Guards the rest, which other threads use too. */
	pthread_mutex_t lock;
	struct client command;
	report_strings remarks, warnings; /* everything that was said, and the part to keep */
	uint64_t progress_ns;
	bool finishing;
};

/* ---- What the traces share: daemon.c and sharing.c ---- */

void daemon_wake(const struct daemon *daemon); /* makes the loop take another turn; any thread */
void daemon_leave_first_command(struct daemon *daemon); /* lets go of its terminal and pipes */
void daemon_free(struct daemon *daemon);                /* once every host is closed */

/* Gives the host its view. The first call creates the engine and opens the door. */
bool daemon_open_view(struct host *host, struct error *err);

/* Takes out the host's probes. The last to leave detaches the engine and closes the door. */
void daemon_leave(struct host *host);

/* Hands the engine's events to the hosts that they concern. */
void daemon_take_events(struct daemon *daemon);

/* Takes out the probes that no analysis wants any more, and then frees the retired memory. */
bool daemon_remove_stale_probes(struct daemon *daemon, struct error *err);
void daemon_reuse_memory(struct daemon *daemon); /* the second step alone, if it is safe */

/* ---- A trace's life: host.c ---- */

/* Adds a host for the command at the other end of fd. The plan is NULL for one that has yet to
 * join. */
void host_open(struct daemon *daemon, const struct daemon_plan *plan, int fd);

/* Answers the first message of such a command. */
json_t *host_admit(struct host *host, const struct message *message);

bool host_start(struct host *host, struct error *err);
void host_handle_event(struct host *host, const struct engine_event *event);
void host_end(struct host *host, enum host_phase phase); /* harmless if it has ended */
void host_stop(struct host *host); /* ends it, and tells the command to hang up */
uint64_t host_duration_ns(const struct host *host);
void host_close(struct host *host); /* ends it, hangs up on its clients, and frees it */

/* ---- The kernel engine: kernel_traces.c ---- */

bool host_watch_targets(struct host *host, struct error *err); /* in place of attaching to them */
void host_look_at_kernel(struct host *host);                   /* once a round */
void host_close_kernel(struct host *host);                     /* after the instances */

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

void instances_free(struct host *host); /* after its view is closed */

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
void host_progress(struct host *host, size_t done, size_t total);

/* ---- Waits that hold up the event loop: long_waits.c ---- */

/* A view's `may_wait`, which tells the user of a stall, and the whole engine's, for taking probes
 * out. Any thread may call them. */
bool host_may_wait(void *host, const char *stall, uint64_t stalled_ns);
bool daemon_may_wait(void *daemon, const char *stall, uint64_t stalled_ns);

/* From here on, the end of a trace that is starting also ends a wait for a debug file. */
void daemon_limit_downloads(struct daemon *daemon);
void host_warn_of_downloads(struct host *host); /* of those that did not finish in time */
