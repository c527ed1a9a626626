/* A traced thread's file descriptors. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct injection;

/* Duplicates the thread's descriptor into sonde; the caller closes the copy. Returns a negated
 * errno on failure. */
int descriptor_copy(pid_t tid, int fd);

/* Describes how calls on a descriptor block. Without pidfd_getfd, sonde must ask the thread for
 * some of these facts, by an injection in a quiet stop. */
struct descriptor {
	int fd;
	bool may_ask;     /* the owner is prepared to call descriptor_ask */
	bool must_ask;    /* it must do so before the facts are complete */
	bool is_answered; /* the facts are reused until the owner clears this */

	mode_t type;       /* S_IFSOCK and so on; 0 if calls on it do not block */
	bool is_stream;    /* a pipe, a terminal or a stream socket */
	short poll_errors; /* POLLERR and POLLHUP */
	uint64_t receive_timeout_ns, send_timeout_ns;
};

/* Fills in the facts. False if it has set must_ask instead. */
bool descriptor_describe(struct descriptor *descriptor, pid_t tid, int fd);

/* Asks the thread for the other facts. If injection is NULL, they stay as /proc gave them. */
void descriptor_ask(struct descriptor *descriptor, struct injection *injection);
