/* Where clients find daemons: a folder that only its user can enter. Each trace has one socket
 * there, with a name for each of its targets' pids. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "tracer/proc/process.h"

struct error;
struct rendezvous;

/* A socket for rendezvous_listen, or -1. Clients can connect for as long as any process has it. */
int rendezvous_socket(void);

/* For a background trace: listens under these pids, replacing any stale socket. Fails if one of
 * them has a background trace already. Takes over the socket. */
struct rendezvous *rendezvous_listen(int fd, const pid_vec *pids, struct error *err);

/* The same for a foreground trace, under names of another form. NULL if that cannot be done. */
struct rendezvous *rendezvous_listen_in_foreground(const pid_vec *pids);

int rendezvous_fd(const struct rendezvous *place);

/* The next connection, or -1 if there is none or it is another user's. */
int rendezvous_accept(struct rendezvous *place);

/* Removes the names. Accepts NULL. */
void rendezvous_close(struct rendezvous *place);

/* Returns a connection to the background trace of pid, or -1; err->code is ENOENT if there is
 * none. */
int rendezvous_connect(pid_t pid, struct error *err);

/* Returns a descriptor of the folder, or -1. */
int rendezvous_open_folder(bool create, struct error *err);

/* Appends the pids that have a background trace's socket, live or stale, in order. */
bool rendezvous_list(pid_vec *pids, struct error *err);

/* Removes the sockets that killed foreground daemons have left. rendezvous_list does that too. */
void rendezvous_remove_stale_foreground(void);
