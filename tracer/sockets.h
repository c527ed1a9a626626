/* The addresses of a traced process's sockets, found without touching the sockets themselves.
 * Thread-safe. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

/* "TCP", "UDPv6" or "UNIX", which the caller frees; NULL if the descriptor has gone. */
char *socket_protocol(pid_t tid, int fd);

/* The peer's address or, if there is no peer, the socket's own: "127.0.0.1:5432", "[::1]:80",
 * "/run/x.sock". Otherwise only its protocol, as in "TCP socket". The caller frees it. The first
 * call for a socket may take milliseconds. */
char *socket_name(pid_t tid, const char *protocol, uint64_t inode);
