/* Where commands find daemons and traces: a folder that only its user can enter. Each daemon has a
 * socket there under its own pid, its door. Each background trace has one too, with a name for each
 * of its targets' pids. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "tracer/proc/process.h"

enum {
	SYSTEM_TRACE_PID = 1 /* a background trace of the whole system goes by it */
};

struct error;
struct rendezvous;

/* A process has at most one background trace for each analysis. */
struct rendezvous_name {
	pid_t pid;
	char analysis[16];
};

typedef VEC(struct rendezvous_name) rendezvous_name_vec;

/* A socket for rendezvous_listen, or -1. Clients can connect for as long as any process has it. */
int rendezvous_socket(void);

/* For a background trace: listens under these pids, replacing any stale socket. Fails if one of
 * them has a background trace of that analysis already. Takes over the socket. */
struct rendezvous *rendezvous_listen(int fd, const pid_vec *pids, const char *analysis,
                                     struct error *err);

/* For a daemon: listens for other commands. NULL if that cannot be done. */
struct rendezvous *rendezvous_open_door(void);

int rendezvous_fd(const struct rendezvous *place);

/* The next connection, or -1 if there is none or it is another user's. */
int rendezvous_accept(struct rendezvous *place);

/* Removes the names. Accepts NULL. */
void rendezvous_close(struct rendezvous *place);

/* Returns a connection to that background trace of pid, or -1; err->code is ENOENT if there is
 * none. */
int rendezvous_connect(pid_t pid, const char *analysis, struct error *err);

/* Returns a connection to the door of that very daemon, or -1. */
int rendezvous_knock(pid_t daemon);

pid_t rendezvous_peer(int fd); /* the process at the other end of a connection, or 0 */

/* Returns a descriptor of the folder, or -1. */
int rendezvous_open_folder(bool create, struct error *err);

/* Appends the names of the background traces' sockets, live or stale, in order. */
bool rendezvous_list(rendezvous_name_vec *names, struct error *err);

/* Removes the doors that killed daemons have left. rendezvous_list does that too. */
void rendezvous_remove_stale_doors(void);
