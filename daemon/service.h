/* A service is an analysis's side in the daemon. Each time that one is opened makes an instance,
 * with its own config, probes and report. The command that starts a trace opens one instance, and
 * clients may open and close more while the trace runs. Several commands may have traces in one
 * daemon. Each has its own `struct host` and its own view of the engine, so a service need only
 * keep all its state in its instance.
 *
 * The daemon's event loop makes every call in `struct service`, on one thread. That is not the
 * ptrace thread, so a slow call delays clients and never a target. Each call may use the engine.
 * Only `open` and `close` are required. The order is:
 *
 *     open, (attach), attached, (engine_arm), armed, { collect, tick, request, report },
 *     detaching, (engine_detach), collect, detached, { request, report }, close
 *
 * An instance that is closed while the trace goes on gets `detaching`, loses its probes, and gets
 * `close`. If it fails to start, `detaching` comes with no `armed` before it. One that is opened
 * after the trace has ended goes from `open` straight to `detached`. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "engine/engine.h"
#include "report/report.h"
#include "tracer/proc/files.h"

struct buffer;
struct command;
struct host;
struct kernel;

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
	const void *config;         /* the command's own copy; NULL for a client's instance */
	const struct buffer *notes; /* from the service's last `save` */
	const struct arena *arena;  /* a private copy, as the targets left it; untrusted */
	uint64_t age_ns;            /* from that `save` to the end of the trace */
};

/* For a config that no table of options describes: how it gets to another command's daemon, which
 * is the same build of sonde. `unpack` returns NULL and fills err on failure. */
struct config_transport {
	void (*pack)(const void *config, struct buffer *out);
	void *(*unpack)(const struct buffer *packed, struct error *err);
	void (*release)(void *unpacked);
};

struct service {
	const char *name;
	const struct command *command;            /* with the table of its options; may be NULL */
	const struct report_kind *kind;           /* of its reports; may be NULL */
	const struct config_transport *transport; /* or NULL; with one, no client can open it */

	/* The service that does this one's job on the kernel engine alone, or NULL. It has the same
	 * name, command and kind, and may be this one. It takes this one's place for the whole
	 * system, and for a config of which wants_kernel, if there is one, says so. A trace that is
	 * started with it attaches to no process: it has no `collect`, checkpoints or guests. */
	const struct service *in_kernel;
	bool (*wants_kernel)(const void *config);

	/* Whether something about the targets makes wants_kernel wrong. May be NULL. */
	bool (*overrules_config)(const pid_vec *pids, char *const *launch);

	/* Returns the instance's state, or NULL and fills err. Call engine_add_analysis here or in
	 * `attached`; the daemon removes those analyses before `close`. The config is as the
	 * command's table of options describes it, and lasts until `close`. */
	void *(*open)(struct host *host, const void *config, struct error *err);

	/* The processes are attached, and the instance has no probes yet. False refuses it. */
	bool (*attached)(void *self, struct error *err);

	/* The probes are in. False refuses the instance: for a pattern that matches nothing in a
	 * running process, say. `summary` completes "sonde: tracing ... in redis (pid 7)", as in
	 * "12 functions". */
	bool (*armed)(void *self, struct buffer *summary, struct error *err);

	/* Gets each block of a round of engine_each_block. There is a round ten times a second,
	 * before each report, and after the detach. `tick` follows each round. */
	void (*collect)(void *self, const struct engine_block *block);
	void (*tick)(void *self);
	bool ticks_seldom; /* for the whole system, two rounds a second are enough for it */

	/* The probes are about to be taken out: this is the last chance to look at the targets. */
	void (*detaching)(void *self);

	/* The targets have been let go, and the last `collect` is done. Clients hear of the end
	 * after this. */
	void (*detached)(void *self);

	/* Adds the figures so far. The daemon has filled in the kind, the run and the warnings. In
	 * the trace's own report, other services' figures may be there too. `params` is the
	 * client's object. */
	void (*report)(void *self, const json_t *params, struct report *report);

	/* Like `report`, but for a checkpoint (daemon/checkpoint.h), so it must stop no thread. It
	 * may add notes for `salvage`, with no pointers in them. If it is NULL, `report` is called
	 * with the parameter "brief". */
	void (*save)(void *self, struct report *report, struct buffer *notes);

	/* Runs in the guardian, with no engine. Adds to the checkpoint's report what the arena has
	 * gained since, and returns true if no count is then missing. If it is NULL, checkpoints
	 * are taken more often. */
	bool (*salvage)(const struct salvage *from, struct report *report);

	/* Serves one of the service's own operations. False sends err to the client. */
	bool (*request)(void *self, struct request *request, struct error *err);

	/* A client has hung up or died while the trace runs. Undoes that client's requests. */
	void (*client_left)(void *self, uint64_t client);

	/* Frees the state. It must not call the engine, which may be gone. */
	void (*close)(void *self);
};

/* The service of that name in a list that ends with NULL, or NULL. */
const struct service *service_find(const struct service *const *list, const char *name);

static inline bool service_is_in_kernel(const struct service *service, const void *config,
                                        bool is_system)
{
	return service->in_kernel &&
	       (is_system || (config && service->wants_kernel && service->wants_kernel(config)));
}

/* ---- What a service may ask of the daemon, on the event loop's thread ---- */

struct engine *host_engine(const struct host *host); /* NULL if no process is attached to */
bool host_is_system(const struct host *host);        /* the target is the whole system */
bool host_launched(const struct host *host);        /* the target is a command that sonde started */
char *const *host_command(const struct host *host); /* its words, or NULL */
bool host_follows(const struct host *host);         /* children are traced too */
bool host_has_several_processes(const struct host *host); /* or may come to have */
bool host_is_under_way(const struct host *host); /* the command's own instance has been armed */
bool host_tracing(const struct host *host);      /* false once detached */
bool host_is_shared(const struct host *host);    /* another command is tracing in this daemon */

/* The trace's kernel engine (kernel/kernel.h), which the first call opens. Any trace may have one.
 * NULL if it cannot be used. */
struct kernel *host_kernel(struct host *host, struct error *err);

/* The service that the trace was started with. Its instance is never closed before the others. */
const struct service *host_own_service(const struct host *host);

/* The state of a service's shared instance, or NULL. It may be closed between two calls. */
void *host_shared_state(const struct host *host, const struct service *service);

/* Has that instance, or the one on the kernel engine in its place, add its figures with the
 * parameter "brief". False if neither is open. */
bool host_add_brief_report(const struct host *host, const struct service *service,
                           struct report *report);

/* For `open`: the offset of zeroed memory in the arena, or 0 if there is no room. Unlike memory
 * from arena_allocate, it is used again once the instance has been closed. */
uint32_t host_allocate(struct host *host, size_t size);

/* Runs a round of `collect` and `tick` now. Neither of those may call this. */
void host_collect(struct host *host);

/* Has the next checkpoint taken as soon as its cost allows, since `salvage` needs newer notes. */
void host_save_soon(struct host *host);

/* These are for a service that makes reports of its own. The first fills in the run and the
 * warnings. The second names the threads that the figures mention. */
void host_describe(struct host *host, struct report *report);
void host_name_threads(struct host *host, struct report *report);

/* Calls `ready` whenever fd is readable: a timerfd, or another thread's eventfd. */
void host_watch(struct host *host, int fd, void (*ready)(void *context), void *context);
void host_unwatch(struct host *host, int fd);

/* ---- What it may ask from any thread, even in the engine's callbacks ---- */

/* Ends the trace soon, as if the user had interrupted it. */
void host_finish(struct host *host);

/* Shows the user a sentence now, and keeps it for reports. Repeats are dropped. */
void host_warn(struct host *host, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Like host_warn, for a remark that reports do not keep. */
void host_say(struct host *host, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sends an event to the command that started the trace, in order and without ever blocking.
 * Takes over `fields`, an object or NULL. */
void host_publish(struct host *host, const char *event, json_t *fields, const void *payload,
                  size_t size);

/* The bytes that the command has yet to read. Nothing that is published is ever dropped, so a
 * service that streams should hold back while this is large. */
size_t host_backlog(struct host *host);
