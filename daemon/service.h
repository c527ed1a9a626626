/* How the daemon hosts a service: one analysis (time, locks, profile, script) with its figures.
 *
 * The daemon's event loop makes every call in `struct service`, on one thread, which is not the
 * ptrace thread: a slow call delays clients and never a target. Each may call the engine. Only
 * `open` and `close` are required. In order:
 *
 *     open, (attach), attached, (engine_arm), armed, { collect, tick, request, report },
 *     (engine_detach), collect, detached, { request, report }, (engine_destroy), close
 *
 * A service that a client opens on a running trace gets the same calls. When a trace fails to
 * start, or its command ends early, `detaching` and what follows come with no `armed` before them.
 */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "engine/engine.h"
#include "report/report.h"

struct buffer;
struct command;
struct host;

/* A client's request. docs/background.md lists the daemon's own operations. */
struct request {
	uint64_t client; /* which one asks; 0 is the command that started the trace */
	const char *op;
	const json_t *params;   /* an object; untrusted */
	json_t *result;         /* an empty object, to fill in */
	struct buffer *payload; /* empty; bytes to send with the result */
};

/* What a guardian has to work with once its daemon is dead. */
struct salvage {
	const void *config;         /* as for `open`, but the command's own copy */
	const struct buffer *notes; /* from the service's last `save` */
	const struct arena *arena;  /* a private copy, as the targets left it; untrusted */
	uint64_t age_ns;            /* from that `save` to the end of the trace */
};

struct service {
	const char *name;
	const struct command *command;  /* with the table of its config; NULL if it has none */
	const struct report_kind *kind; /* of its reports */

	/* Returns the service's state, or NULL and fills err. Call engine_add_analysis here.
	 * `config` is what the command put in its trace_plan: the daemon is a fork of the command,
	 * so it may point to anything. It is NULL when a client opens the service. */
	void *(*open)(struct host *host, const void *config, struct error *err);

	/* The processes are attached, and nothing is planted yet. False refuses the trace. */
	bool (*attached)(void *self, struct error *err);

	/* The probes are in. False ends the trace with that error: a pattern that matches nothing
	 * in a running process, say. `summary` completes "sonde: tracing ... in redis (pid 7)", as
	 * in "12 functions". */
	bool (*armed)(void *self, struct buffer *summary, struct error *err);

	/* One round of engine_each_block, which only the daemon calls: ten times a second, before
	 * each report, and after the detach. `tick` follows each round. */
	void (*collect)(void *self, const struct engine_block *block);
	void (*tick)(void *self);

	/* The targets are about to be let go: the last chance to look at them. */
	void (*detaching)(void *self);

	/* They have been, and the last `collect` is done. Clients hear of the end after this. */
	void (*detached)(void *self);

	/* Adds the figures so far. The daemon has filled in kind, run and the engine's warnings.
	 * Every open service adds to the same report. `params` is the client's object. */
	void (*report)(void *self, const json_t *params, struct report *report);

	/* Like `report`, for a checkpoint (daemon/checkpoint.h), so it stops no thread. It may add
	 * notes for `salvage`. Without it, `report` is called, with the parameter "brief". */
	void (*save)(void *self, struct report *report, struct buffer *notes);

	/* Runs in the guardian, with no engine: adds to the checkpoint's report what the arena has
	 * gained since. True if no count is then missing. Without it, checkpoints come more often.
	 */
	bool (*salvage)(const struct salvage *from, struct report *report);

	/* Serves an operation of its own. False sends err to the client. */
	bool (*request)(void *self, struct request *request, struct error *err);

	/* A client has hung up or died while the trace runs: takes out what it had added. */
	void (*client_left)(void *self, uint64_t client);

	/* Every client that opened the service has left: takes its probes out. It then gets no call
	 * but `close` until a client opens it again, which begins anew at `attached`. */
	void (*rest)(void *self);

	void (*close)(void *self);
};

/* The services that a client may open on a running trace; NULL if there is no such name. */
const struct service *service_find(const char *name);

/* ---- What a service may ask of the daemon, on the event loop's thread ---- */

struct engine *host_engine(const struct host *host);
bool host_launched(const struct host *host); /* a command, so more code may yet be loaded */
bool host_follows(const struct host *host);  /* children are traced too */
bool host_has_several_processes(const struct host *host); /* or may come to have */
bool host_tracing(const struct host *host);               /* false once detached */

/* The state of another open service, or NULL. */
void *host_service(const struct host *host, const char *name);

/* Runs a round of `collect` and `tick` now. Not from either of them. */
void host_collect(struct host *host);

/* Has the next checkpoint taken as soon as its cost allows, since `salvage` needs newer notes. */
void host_save_soon(struct host *host);

/* For a service that makes reports of its own: fills in kind, run and warnings; and, once the
 * figures are in, the names of the threads that they mention. */
void host_describe(struct host *host, struct report *report);
void host_name_threads(struct host *host, struct report *report);

/* Calls `ready` whenever fd is readable: a timerfd, or another thread's eventfd. */
void host_watch(struct host *host, int fd, void (*ready)(void *context), void *context);
void host_unwatch(struct host *host, int fd);

/* ---- The same, from any thread, the engine's callbacks included ---- */

/* Ends the trace soon, as if the user had interrupted it. */
void host_finish(struct host *host);

/* A sentence for the user: shown now, and kept in reports. Repeats are dropped. */
void host_warn(struct host *host, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same, for a remark that reports do not keep. */
void host_say(struct host *host, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sends an event to the command that started the trace, in order and without ever blocking.
 * Takes over `fields`, an object or NULL. */
void host_publish(struct host *host, const char *event, json_t *fields, const void *payload,
                  size_t size);

/* The bytes that the command has yet to read. A service that streams holds back while this is
 * large, since nothing published is ever dropped. */
size_t host_backlog(struct host *host);
